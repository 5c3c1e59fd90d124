"""Collections of images that are read by index."""

import concurrent.futures
import dataclasses
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from PIL import Image

from jax_privacy.data.images import decoding, volumes
from jax_privacy.data.images.picture import (
    Geometry,
    Picture,
    UnreadableImage,
    Window,
    applies_to_eight_bits,
    eight_bits,
    resized,
)
from jax_privacy.data.images.volumes import Content, Series
from jax_privacy.errors import UserError

Result = TypeVar("Result")
_BLOCK = 256
_LOADING = threading.Lock()


def digest(pixels: np.ndarray) -> bytes:
    """128 bits, which are held in arrays of dtype S16."""
    return hashlib.sha256(pixels.tobytes()).digest()[:16]


class Images(Protocol):
    def __len__(self) -> int: ...

    def name(self, index: int) -> str:
        """What to call one image in a message."""

    def picture(self, index: int, geometry: Geometry) -> Picture:
        """One image, or an `UnreadableImage` error."""

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray: ...

    @property
    def channels(self) -> int: ...


@dataclasses.dataclass(frozen=True)
class ArrayImages:
    """Images held in memory, as uint8 NHWC. Any window has been applied to them already."""

    pixels: np.ndarray
    origin: str
    # The values before that window, which are what an image is known by in other runs.
    stored: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[3])

    def name(self, index: int) -> str:
        return f"{self.origin}[{index}]"

    def picture(self, index: int, geometry: Geometry) -> Picture:
        pixels = self.pixels[index]
        if geometry.fits(pixels.shape):
            return Picture(pixels)
        image = Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels)
        return Picture(resized(image, geometry))

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
        if geometry.fits(self.pixels.shape[1:]):
            return self.pixels[indices]
        return np.stack([self.picture(index, geometry).pixels for index in indices])


@dataclasses.dataclass(frozen=True)
class FeatureVectors(ArrayImages):
    """Rows of float32 that stand for images. No geometry applies to them."""

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[1])

    def picture(self, index: int, geometry: Geometry) -> Picture:
        return Picture(self.pixels[index])

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
        return np.asarray(self.pixels[indices])


@dataclasses.dataclass(frozen=True)
class EncodedImages:
    """Images that stay on disk until they are wanted, so that memory does not grow with them."""

    count: int
    name: Callable[[int], str]
    content: Callable[[int], Content]
    # Always colour: were it grey for grey files, one record could change the model's shape.
    channels: int = 3

    @classmethod
    def from_files(cls, root: str, examples: Sequence[Sequence[str]]) -> "EncodedImages":
        """Each example is one file, or the files of a series, and is named by its first."""

        def name(index: int) -> str:
            return os.path.join(root, examples[index][0])

        return cls(len(examples), name, lambda index: stored_in(root, examples[index]))

    def __len__(self) -> int:
        return self.count

    def picture(self, index: int, geometry: Geometry) -> Picture:
        return volumes.picture(lambda: self.content(index), geometry)

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
        return read_each(self, indices, geometry)


@dataclasses.dataclass(frozen=True)
class ListedImages:
    """A Python list of paths, Pillow images and arrays, in any mix and of any sizes."""

    items: Sequence[Any] | np.ndarray
    origin: str
    # Always colour, as files are.
    channels: int = 3
    # Whether a deep array is stretched over its own range, and so needs no window.
    stretches: bool = False

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        item = self.items[index]
        if isinstance(item, Series):
            return item.paths[0]
        return os.fspath(item) if isinstance(item, str | os.PathLike) else f"{self.origin}[{index}]"

    def picture(self, index: int, geometry: Geometry) -> Picture:
        item = self.items[index]
        if isinstance(item, Series):
            return volumes.picture(lambda: item, geometry)
        if isinstance(item, str | os.PathLike):
            return volumes.picture(lambda: decoding.read_file(os.fspath(item)), geometry)
        if geometry.slices:
            is_volume = np.ndim(item) == 4 or (np.ndim(item) == 3 and np.shape(item)[2] > 4)
            planes = dataclasses.replace(self, items=np.asarray(item) if is_volume else [item])
            one = dataclasses.replace(geometry, slices=0)
            return volumes.stacked(lambda at: planes.picture(at, one), len(planes), geometry)
        if isinstance(item, Image.Image):
            with _LOADING:  # Pillow loads lazily, and the list may hold one image twice.
                return decoding.from_pillow(item, geometry)
        if not hasattr(item, "__array__"):
            raise UnreadableImage(
                f"a {type(item).__name__}, not a path, an array or a Pillow image"
            )
        pixels = np.asarray(item)
        if not pixels.size or not (pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,))):
            raise UnreadableImage(f"has the shape {pixels.shape}, not (height, width[, channels])")
        if self.stretches and pixels.dtype != np.uint8:
            pixels = eight_bits(pixels, float(np.nanmin(pixels)), float(np.nanmax(pixels)))
        pixels = windowed(pixels, geometry.window)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        return decoding.from_pillow(image, dataclasses.replace(geometry, window=None))

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
        return read_each(self, indices, geometry)


def stored_in(root: str, paths: Sequence[str]) -> Content:
    whole = tuple(os.path.join(root, path) for path in paths)
    return Series(whole) if len(whole) > 1 else decoding.read_file(whole[0])


def taking(images: Images, indices: np.ndarray, called: str) -> Images:
    """Only those at these indices. `called` tells them from the rest, where they have no names."""
    if isinstance(images, EncodedImages):
        name, read = images.name, images.content
        return EncodedImages(
            len(indices),
            lambda at: name(indices[at]),
            lambda at: read(indices[at]),
            images.channels,
        )
    assert isinstance(images, ArrayImages | ListedImages)
    origin = f"{images.origin} ({called})"
    if isinstance(images, ListedImages):
        return ListedImages([images.items[index] for index in indices.tolist()], origin)
    stored = None if images.stored is None else images.stored[indices]
    return type(images)(images.pixels[indices], origin, stored)


def content(images: Images, index: int) -> bytes:
    """An image as it is stored, whatever the settings."""
    try:
        if isinstance(images, EncodedImages):
            found = images.content(index)
            return found if isinstance(found, bytes) else decoding.read_file(found.paths[0])
        if isinstance(images, ArrayImages):
            return bytes(
                (images.pixels if images.stored is None else images.stored)[index].tobytes()
            )
        assert isinstance(images, ListedImages)
        if isinstance(item := images.items[index], str | os.PathLike):
            return decoding.read_file(os.fspath(item))
        return np.asarray(item).tobytes()
    except (OSError, ValueError):  # It is missing or damaged, which is reported when it is read.
        return b""


def without_window(images: Images) -> Images:
    """The same images as any run would read them, whatever its data.window."""
    if isinstance(images, ArrayImages) and images.stored is not None:
        images = ListedImages(images.stored, images.origin)
    return (
        dataclasses.replace(images, stretches=True) if isinstance(images, ListedImages) else images
    )


def windowed(values: np.ndarray, window: Window | None) -> np.ndarray:
    """An array's values as uint8. Other types say nothing of black and white, so need a window."""
    if values.dtype == np.uint8 and not applies_to_eight_bits(window):
        return values
    if window is None or values.dtype.kind not in "iuf":
        example = "0,4095" if values.dtype.kind in "iu" and values.dtype.itemsize == 2 else "0,1"
        raise UnreadableImage(
            f"is {values.dtype}. Store images as uint8, from 0 to 255, or set data.window to the "
            f"values that are black and white, such as {example}"
        )
    pixels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), _BLOCK):  # A float copy of them all might not fit.
        pixels[start : start + _BLOCK] = eight_bits(values[start : start + _BLOCK], *window)
    return pixels


def read_each(images: Images, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
    def pixels(index: int) -> np.ndarray:
        try:
            return images.picture(index, geometry).pixels
        except UnreadableImage as error:
            raise UserError(f"{images.name(index)}: {error}") from None

    return np.stack(list(in_parallel(pixels, indices)))


@functools.cache
def _pool() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "decode")


def in_parallel(function: Callable[[int], Result], indices: np.ndarray) -> Iterator[Result]:
    """In order, with a bounded number of results waiting."""
    for start in range(0, len(indices), _BLOCK):
        block = indices[start : start + _BLOCK]
        shares = np.array_split(block, min(len(block), os.cpu_count() or 1))
        for results in _pool().map(lambda share: [function(index) for index in share], shares):
            yield from results
