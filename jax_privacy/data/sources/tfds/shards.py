"""Random access to the two kinds of file that TensorFlow Datasets writes."""

import functools
import os
import struct
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from jax_privacy.errors import UserError


class Shard(Protocol):
    path: Path

    def read(self, index: int) -> bytes: ...


def open_shard(path: Path, length: int) -> Shard:
    kinds: dict[str, Any] = {".tfrecord": _TFRecords, ".array_record": _ArrayRecords}
    kind = kinds.get(path.suffix.partition("-")[0])
    if kind is None:
        raise UserError(f"{path} is neither TFRecord nor ArrayRecord. Prepare the data as either.")
    try:
        shard: Shard = kind(path, length)
    except (OSError, RuntimeError, ValueError, struct.error) as error:
        raise UserError(f"{path} is cut off or damaged ({error}). Prepare it again.") from None
    return shard


class _TFRecords:
    """A record is its length (8 bytes), a checksum (4), the content and another checksum (4)."""

    def __init__(self, path: Path, length: int) -> None:
        self.path = path
        size = path.stat().st_size
        starts = [0]
        with path.open("rb", buffering=0) as file:
            while starts[-1] < size:
                (content,) = struct.unpack("<Q", os.pread(file.fileno(), 8, starts[-1]))
                starts.append(starts[-1] + 16 + content)
        if starts[-1] != size or len(starts) != length + 1:
            raise ValueError(f"it should hold {length:,} whole records")
        self._starts = np.array(starts)

    def read(self, index: int) -> bytes:
        start, stop = self._starts[index : index + 2].tolist()
        with self.path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), stop - start - 16, start + 12)


class _ArrayRecords:
    def __init__(self, path: Path, length: int) -> None:
        self.path = path
        reader = _array_record_reader(path, path.stat().st_mtime_ns)
        if not reader.ok() or reader.num_records() != length:
            raise ValueError(f"it should hold {length:,} whole records")

    def read(self, index: int) -> bytes:
        reader = _array_record_reader(self.path, self.path.stat().st_mtime_ns)
        return bytes(reader.read([index])[0])


# Bounded, since ImageNet has more files than a process may usually keep open.
@functools.lru_cache(maxsize=256)
def _array_record_reader(path: Path, _version: int) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(os.fspath(path), options="readahead_buffer_size:0")
