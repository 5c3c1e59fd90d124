"""Collections of images that are read by index."""

import concurrent.futures
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np
from PIL import Image

from jax_privacy.data.images import decoding
from jax_privacy.data.images.decoding import Geometry
from jax_privacy.errors import UserError

Result = TypeVar("Result")
_BLOCK = 256


def digest(pixels: np.ndarray) -> bytes:
    """128 bits, which are held in arrays of dtype S16."""
    return hashlib.sha256(pixels.tobytes()).digest()[:16]


class Images(Protocol):
    def __len__(self) -> int: ...

    def name(self, index: int) -> str:
        """What to call one image in a message."""

    def picture(self, index: int, geometry: Geometry) -> np.ndarray:
        """One uint8 image, or an `UnreadableImage` error."""

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray: ...

    @property
    def channels(self) -> int: ...


@dataclasses.dataclass(frozen=True)
class ArrayImages:
    """Images held in memory, as uint8 NHWC."""

    pixels: np.ndarray
    origin: str

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[3])

    def name(self, index: int) -> str:
        return f"{self.origin}[{index}]"

    def picture(self, index: int, geometry: Geometry) -> np.ndarray:
        pixels = self.pixels[index]
        if geometry.fits(pixels.shape):
            return pixels
        return decoding.resized(
            Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels), geometry
        )

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
        if geometry.fits(self.pixels.shape[1:]):
            return self.pixels[indices]
        return np.stack([self.picture(index, geometry) for index in indices])


@dataclasses.dataclass(frozen=True)
class EncodedImages:
    """Images that stay on disk until they are wanted, so that memory does not grow with them."""

    count: int
    name: Callable[[int], str]
    content: Callable[[int], bytes]
    # Always colour: were it grey for grey files, one record could change the model's shape.
    channels: int = 3

    @classmethod
    def from_files(cls, root: str, paths: Sequence[str]) -> "EncodedImages":
        def name(index: int) -> str:
            return os.path.join(root, paths[index])

        return cls(len(paths), name, lambda index: decoding.read_file(name(index)))

    def __len__(self) -> int:
        return self.count

    def picture(self, index: int, geometry: Geometry) -> np.ndarray:
        return decoding.decode(self.content(index), geometry)

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
        def picture(index: int) -> np.ndarray:
            try:
                return self.picture(index, geometry)
            except decoding.UnreadableImage as error:
                raise UserError(f"{self.name(index)}: {error}") from None

        return np.stack(list(in_parallel(picture, indices)))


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
