"""From the data settings to checked training and evaluation splits."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable

import numpy as np

from jax_privacy import console
from jax_privacy.data import benchmarks, folder, npz, splits, spreadsheet, tfds
from jax_privacy.data.decoding import Geometry
from jax_privacy.data.images import ArrayImages, Images, Inspection
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.source import Source
from jax_privacy.errors import UserError, listing


@dataclasses.dataclass(frozen=True)
class Split:
    """Examples by position. `read` gives uint8 images, or features that stand in for them."""

    read: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    groups: np.ndarray | None = None
    digests: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "S16"))

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, label or grouping. It depends on the data, so it is private."""
        digest = hashlib.sha256(self.digests.tobytes() + self.labels.astype("<i4").tobytes())
        if self.groups is not None:
            digest.update(np.unique(self.groups, return_inverse=True)[1].astype("<i8").tobytes())
        return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Dataset:
    train: Split
    evaluation: Split | None
    classes: tuple[str, ...]
    image_shape: tuple[int, ...]
    public: bool


def open_source(settings: DataSettings) -> Source:
    if settings.name in benchmarks.BENCHMARKS:
        return benchmarks.read(settings)
    if tfds.name_of(settings.name):
        return tfds.read(settings)
    readers = {"npz": npz.read, "folder": folder.read, "csv": spreadsheet.read}
    return readers[settings.name](settings)


def count_records(settings: DataSettings) -> int:
    """How many records training samples from, reading as little as will tell."""
    sizes = benchmarks.known_sizes(settings) or tfds.known_sizes(settings)
    if sizes:
        return splits.count(splits.select(settings.train_split, sizes, "data.train_split"))
    source = open_source(settings)
    selection = _training_selection(source, settings)
    groups = _groups(source, selection)
    return splits.count(selection) if groups is None else len(np.unique(groups))


def load(settings: DataSettings) -> Dataset:
    """Reads every image once, so that nothing wrong with them can surface in mid-run."""
    source = open_source(settings)
    training = _training_selection(source, settings)
    scoring = _evaluation_selection(source, settings)
    public = _is_public(source, settings)
    inspection = _inspection(source, settings)
    train = _split(source, training, inspection)
    evaluation = _split(source, scoring, inspection) if scoring else None
    image_shape = inspection.conclude()
    if len(source.classes) < 2:
        raise UserError(f"The data has the classes {list(source.classes)}; it needs two or more.")
    if evaluation is not None and not public:
        _refuse_shared_groups(train, evaluation)
        _refuse_shared_images(train, evaluation, source, scoring)
    return Dataset(train, evaluation, source.classes, image_shape, public)


def load_evaluation(settings: DataSettings) -> tuple[Split, tuple[str, ...]]:
    """The evaluation split alone, and the classes that its labels count."""
    source = open_source(settings)
    selection = _evaluation_selection(source, settings)
    if not selection:
        raise UserError("There is nothing to score. Name a split in data.eval_split.")
    inspection = _inspection(source, settings)
    split = _split(source, selection, inspection)
    inspection.conclude()
    if len(split) < (total := sum(_sizes(source).values())):
        console.say(
            f"Scoring {len(split):,} of the data's {total:,} images, as data.eval_split says. If "
            "it has no splits and was not trained on, data.holdout=1 scores them all."
        )
    return split, source.classes


def _is_public(source: Source, settings: DataSettings) -> bool:
    return source.is_benchmark if settings.public is None else settings.public


def _sizes(source: Source) -> dict[str, int]:
    return {name: len(part.labels) for name, part in source.parts.items()}


def _training_selection(source: Source, settings: DataSettings) -> splits.Selection:
    if "train" not in source.parts and source.problems:
        Inspection(Geometry(None, 3), list(source.problems)).conclude()
    return splits.select(settings.train_split, _sizes(source), "data.train_split")


def _evaluation_selection(source: Source, settings: DataSettings) -> splits.Selection:
    expression = settings.eval_split
    if expression == "auto":
        expression = next((name for name in ("test", "val") if name in source.parts), "none")
    if expression == "none":
        return []
    selection = splits.select(expression, _sizes(source), "data.eval_split")
    can_overlap = "train" in source.parts and not _is_public(source, settings)
    if can_overlap and splits.overlap(_training_selection(source, settings), selection):
        raise _overlap_error(f"data.eval_split is {expression!r}, which overlaps it.")
    return selection


def _inspection(source: Source, settings: DataSettings) -> Inspection:
    native = next(iter(source.parts.values())).images.channels
    return Inspection(Geometry(settings.size, settings.channels or native), list(source.problems))


def _groups(source: Source, selection: splits.Selection) -> np.ndarray | None:
    taken = [(source.parts[name].groups, indices) for name, indices in selection]
    found = [groups[indices] for groups, indices in taken if groups is not None]
    return np.concatenate(found) if found else None


def _split(source: Source, selection: splits.Selection, inspection: Inspection) -> Split:
    geometry = inspection.geometry
    pieces = [_shrunk(source.parts[name].images, indices, geometry) for name, indices in selection]
    starts = np.cumsum([0] + [len(indices) for _, indices in pieces])

    def read(positions: np.ndarray) -> np.ndarray:
        owners = np.searchsorted(starts, positions, side="right") - 1
        found = [
            images.read(indices[positions[owners == owner] - starts[owner]], geometry)
            for owner, (images, indices) in enumerate(pieces)
            if (owners == owner).any()
        ]
        if len(found) == 1:
            return found[0]
        return np.concatenate(found)[np.argsort(np.argsort(owners, kind="stable"))]

    labels = np.concatenate([source.parts[name].labels[indices] for name, indices in selection])
    digests = np.concatenate([inspection.digests(images, indices) for images, indices in pieces])
    return Split(read, labels.astype(np.int32), _groups(source, selection), digests)


def _shrunk(images: Images, indices: np.ndarray, geometry: Geometry) -> tuple[Images, np.ndarray]:
    """Arrays that are to be made smaller are resized once, not at every visit."""
    if isinstance(images, ArrayImages) and geometry.size and len(indices):
        shape = (*geometry.size, geometry.channels)
        if np.prod(shape) < np.prod(images.pixels.shape[1:]):
            pixels = np.zeros((len(images), *shape), np.uint8)
            pixels[indices] = images.read(indices, geometry)
            return ArrayImages(pixels, images.origin), indices
    return images, indices


def _refuse_shared_groups(train: Split, evaluation: Split) -> None:
    if train.groups is None or evaluation.groups is None:
        return
    if shared := sorted({*train.groups} & {*evaluation.groups}):
        raise _overlap_error(f"These groups are in both; keep each in one:{listing(shared)}")


def _refuse_shared_images(
    train: Split, evaluation: Split, source: Source, scoring: splits.Selection
) -> None:
    copied = np.isin(evaluation.digests, train.digests)
    if copied.any():
        places = [(name, index) for name, indices in scoring for index in indices]
        names = [
            source.parts[name].images.name(index)
            for (name, index), is_copy in zip(places, copied, strict=True)
            if is_copy
        ]
        raise _overlap_error(f"Remove these copies of training images:{listing(names)}")


def _overlap_error(detail: str) -> UserError:
    return UserError(
        "Evaluation data gets no privacy guarantee, so it must be apart from the training "
        f"split, unless data.public is true. {detail}"
    )
