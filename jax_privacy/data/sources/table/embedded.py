"""Images that a Parquet file holds itself, as Hugging Face's do, read by their row."""

import array
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jax_privacy.data.images import decoding
from jax_privacy.data.images.picture import UnreadableImage
from jax_privacy.errors import UserError

# An image's content; or else the path of its file, or None.
Cell = bytes | str | None


class Embedded:
    """One column's images.

    Parquet can be read only a page at a time, and a page may hold a thousand images. So at the
    first reading the column is copied, as it is encoded, to a file with no name that ends with the
    process. `folder` says where, and None is the system's folder for such files.
    """

    def __init__(
        self, path: Path, cells: Callable[[], Iterator[Cell]], folder: Path | None
    ) -> None:
        self.path, self._cells, self._folder = path, cells, folder
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._starts = array.array("q")
        self._files: dict[int, str] = {}

    def content(self, row: int) -> bytes:
        """Rows count from 0."""
        with self._lock:
            if self._descriptor is None:
                self._descriptor = self._copied()
        if row in self._files:
            return decoding.read_file(os.path.join(self.path.parent, self._files[row]))
        start, stop = self._starts[row : row + 2]
        if start == stop:
            raise UnreadableImage("has no image")
        return os.pread(self._descriptor, stop - start, start)

    def _copied(self) -> int:
        folder = self._folder
        folder = folder if folder and folder.is_dir() else Path(tempfile.gettempdir())
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                self._write(file)
                descriptor = os.dup(file.fileno())
        except OSError as error:
            raise UserError(
                f"The images of {self.path} are read from a temporary copy, which cannot be "
                f"written in {folder}: {error.strerror}."
            ) from None
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _write(self, file: Any) -> None:
        self._starts = array.array("q", [0])
        for row, cell in enumerate(self._cells()):
            if isinstance(cell, str):
                self._files[row] = cell
            written = file.write(cell) if isinstance(cell, bytes) else 0
            self._starts.append(self._starts[-1] + written)
        file.flush()
