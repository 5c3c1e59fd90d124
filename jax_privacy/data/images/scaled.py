"""Large images are decoded and scaled once, and then read from a small copy."""

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from jax_privacy.data.images.indexed import Images, read_each
from jax_privacy.data.images.picture import Geometry, Picture

# With at most this share of an image's pixels, the copy is about as small as a JPEG of it.
_LARGEST_SHARE_KEPT = 1 / 8
# Checkpoints matter more, so this much of the disk is left to them.
_BYTES_LEFT_FREE = 4 << 30


class ScaledOnce:
    """The same images. The copies are in a file with no name, which ends with the process.

    So they are never stale, and never left behind. With no `folder`, none is kept.
    """

    def __init__(self, images: Images, folder: Path | None) -> None:
        self._images, self._folder = images, folder
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._end = 0
        self._starts = np.full(len(images), -1, np.int64)

    def __len__(self) -> int:
        return len(self._images)

    @property
    def channels(self) -> int:
        return self._images.channels

    def name(self, index: int) -> str:
        return self._images.name(index)

    def picture(self, index: int, geometry: Geometry) -> Picture:
        """`geometry` must be the same at every call."""
        assert geometry.size
        shape = (max(geometry.slices, 1) * geometry.size[0], geometry.size[1], geometry.channels)
        if (start := int(self._starts[index])) >= 0 and self._descriptor is not None:
            content = os.pread(self._descriptor, int(np.prod(shape)), start)
            return Picture(np.frombuffer(content, np.uint8).reshape(shape))
        found = self._images.picture(index, geometry)
        if shape[0] * shape[1] <= _LARGEST_SHARE_KEPT * found.decoded:
            # Without the copy, the image is only slower to read.
            with self._lock, contextlib.suppress(OSError):
                self._keep(index, found.pixels.tobytes())
        return found

    def read(self, indices: np.ndarray, geometry: Geometry) -> np.ndarray:
        return read_each(self, indices, geometry)

    def _keep(self, index: int, content: bytes) -> None:
        folder = self._folder
        if folder is None or shutil.disk_usage(folder).free < _BYTES_LEFT_FREE:
            return
        if self._descriptor is None:
            with tempfile.TemporaryFile(dir=folder) as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        if os.pwrite(self._descriptor, content, self._end) == len(content):
            self._starts[index], self._end = self._end, self._end + len(content)
