"""NumPy archives, with MedMNIST's key names or Keras's."""

from pathlib import Path

import numpy as np

from jax_privacy.data.images.indexed import ArrayImages
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.source import Part, Reader, Source, numbered_classes, part_by_hash
from jax_privacy.errors import UserError

_KEYS = [("{}_images", "{}_labels"), ("x_{}", "y_{}")]


def read(settings: DataSettings) -> Source:
    path = settings.existing_path("an .npz file with train_images and train_labels")
    parts = read_parts(path)
    if is_held_out := list(parts) == ["train"]:
        parts = _hold_out(parts["train"], settings.holdout)
    classes = numbered_classes(parts, settings.classes, (), str(path))
    return Source(parts, classes, is_held_out=is_held_out)


def read_parts(path: Path) -> dict[str, Part]:
    names = {
        key.format(part) for keys in _KEYS for key in keys for part in ("train", "val", "test")
    }
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            present = list(archive.files)
            arrays = {key: np.asarray(archive[key]) for key in present if key in names}
    except Exception as error:  # zipfile, zlib and NumPy each have their own for a damaged file.
        raise UserError(f"{path} is not a readable .npz file of plain arrays: {error}") from None
    parts = {}
    for part in ("train", "val", "test"):
        for keys in _KEYS:
            images, labels = (key.format(part) for key in keys)
            if (images in arrays) != (labels in arrays):
                raise UserError(f"{path} needs both {images} and {labels}, but has only one.")
            if images in arrays:
                parts[part] = array_part(arrays[images], arrays[labels], f"{path}: {images}")
    if not parts:
        raise UserError(
            f"{path} holds {', '.join(present) or 'nothing'}. It needs train_images and "
            "train_labels, or x_train and y_train."
        )
    return parts


def array_part(images: np.ndarray, labels: np.ndarray, origin: str) -> Part:
    if images.dtype != np.uint8:
        raise UserError(f"{origin} is {images.dtype}. Store images as uint8, from 0 to 255.")
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3) or 0 in images.shape:
        raise UserError(
            f"{origin} has the shape {images.shape}. It must be (images, height, width), "
            "or that with 1 or 3 channels last."
        )
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise UserError(
            f"{origin} has {len(images):,} images, but labels of shape {labels.shape}. "
            "Give one class number for each image."
        )
    whole = labels.dtype.kind in "biu" or (
        labels.dtype.kind == "f" and (np.abs(labels) < 2**31).all() and (labels % 1 == 0).all()
    )
    if not whole:
        raise UserError(f"The labels of {origin} must be whole numbers, counting from 0.")
    return Part(ArrayImages(np.ascontiguousarray(images), origin), labels.ravel().astype(np.int64))


def _hold_out(everything: Part, share: float) -> dict[str, Part]:
    images = everything.images
    assert isinstance(images, ArrayImages)
    homes = np.array([part_by_hash(pixels.tobytes(), share) for pixels in images.pixels])
    return {
        str(name): Part(
            ArrayImages(images.pixels[homes == name], f"{images.origin} ({name} share)"),
            everything.labels[homes == name],
        )
        for name in np.unique(homes)
    }


READER = Reader(read)
