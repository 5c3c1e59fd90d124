"""A folder of features, by the digest of each image, in pieces that are each written whole.

A piece holds its float32 rows and then their images' digests. It is named by its own SHA-256.
"""

import contextlib
import dataclasses
import hashlib
import math
import mmap
import os
from pathlib import Path

import numpy as np

from jax_privacy import console, files
from jax_privacy.errors import UserError

_DIGEST, _ENDING = np.dtype("S16"), ".features"
# A mapped file stays open, and a cache may have thousands of small ones.
_MOST_BYTES_LOADED = 1 << 20
_MOST_BYTES_HELD = 1 << 32


class _Piece:
    """It stays on disk, and so can be written to under a run."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self._path, self._opened = path, path.stat()
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        rows = np.frombuffer(mapped, "<f4", math.prod(shape)).reshape(shape)
        is_small = rows.nbytes < _MOST_BYTES_LOADED
        self._rows = rows.copy() if is_small else rows
        self._mapped: mmap.mmap | None = None if is_small else mapped

    def let_go(self) -> None:
        """Leaves what was read to the system's file cache, so that it is not the process's."""
        if self._mapped:
            self._mapped.madvise(mmap.MADV_DONTNEED)

    @property
    def rows(self) -> np.ndarray:
        # If the file was deleted or replaced, the one that is mapped here is still whole.
        with contextlib.suppress(FileNotFoundError):
            now = self._path.stat()
            if os.path.samestat(now, self._opened) and now.st_mtime_ns != self._opened.st_mtime_ns:
                raise UserError(f"{self._path} was written to. Run the same command again.")
        return self._rows


class Stored:
    """The features of a list of images, as far as the folder has them."""

    def __init__(self, store: "FeatureStore", digests: np.ndarray) -> None:
        self._store, self._pieces, self._seen = store, list[_Piece](), set[tuple[Path, int]]()
        self._distinct, self._firsts, self._of_image = np.unique(digests, True, True)
        # For each distinct image, its piece or -1, and its row there.
        self._homes, self._rows = np.full((2, len(self._distinct)), -1)

    def missing(self) -> np.ndarray:
        """Takes in any new pieces, and gives a position for each image that is in none."""
        for path in sorted(self._store.folder.glob(f"*{_ENDING}")):
            with contextlib.suppress(FileNotFoundError):
                # A damaged piece is written again under the same name.
                if (version := (path, path.stat().st_ino)) not in self._seen:
                    self._take_in(path)
                    self._seen |= {version} if path.exists() else set()
        return np.sort(self._firsts[self._homes < 0])

    def read(self, positions: np.ndarray) -> np.ndarray:
        wanted = self._of_image[positions]
        homes, rows = self._homes[wanted], self._rows[wanted]
        found = np.empty((len(positions), *self._store.shape), np.float32)
        for home in np.unique(homes):
            at, own = np.flatnonzero(homes == home), self._pieces[home].rows
            if at[-1] - at[0] < len(at):  # They are together, so one copy is enough.
                own.take(rows[at], axis=0, out=found[at[0] : at[-1] + 1], mode="clip")
            else:
                found[at] = own[rows[at]]
            if len(self._distinct) * self._store.row_bytes > _MOST_BYTES_HELD:
                self._pieces[home].let_go()
        return found

    def _take_in(self, path: Path) -> None:
        count = path.stat().st_size // (self._store.row_bytes + _DIGEST.itemsize)
        digests = np.fromfile(path, _DIGEST, count, offset=count * self._store.row_bytes)
        places = np.searchsorted(self._distinct, digests).clip(max=len(self._distinct) - 1)
        is_wanted = (self._distinct[places] == digests) & (self._homes[places] < 0)
        is_cut = path.stat().st_size != count * (self._store.row_bytes + _DIGEST.itemsize)
        if is_cut or (is_wanted.any() and files.sha256(path) != path.stem):
            console.warn(f"The cached features in {path} are damaged, and so are computed again.")
            path.unlink()
            return
        if is_wanted.any():
            self._homes[places[is_wanted]] = len(self._pieces)
            self._rows[places[is_wanted]] = np.flatnonzero(is_wanted)
            self._pieces.append(_Piece(path, (count, *self._store.shape)))


@dataclasses.dataclass(frozen=True)
class FeatureStore:
    """For one network and one preprocessing. Hold its `lock` to look for features or add any."""

    folder: Path
    # Of one image's features.
    shape: tuple[int, ...]

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    @property
    def row_bytes(self) -> int:
        return 4 * math.prod(self.shape)

    def add(self, digests: np.ndarray, rows: list[np.ndarray]) -> None:
        for leftover in self.folder.glob(f"*{files.PARTIAL_SUFFIX}"):
            leftover.unlink()
        content = b"".join(
            [*(np.ascontiguousarray(x, "<f4").data for x in rows), digests.tobytes()]
        )
        name = hashlib.sha256(content).hexdigest() + _ENDING
        files.write_atomically(self.folder / name, content, files.OWNER_ONLY)
