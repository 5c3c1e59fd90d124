"""The benchmarks' official file formats. Each reader raises ValueError for a damaged file."""

import gzip
import io
import math
import struct
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jax_privacy import safe_pickle

Labelled = tuple[np.ndarray, np.ndarray]

_CIFAR_PIXELS = 3 * 32 * 32
_MOST_UNPACKED_BYTES = 1 << 28
_UNPACKING_ERRORS = (OSError, EOFError, zlib.error, tarfile.TarError)


def read_idx(path: Path) -> np.ndarray:
    """An idx file of unsigned bytes, gzipped or not."""
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = _at_most_the_limit(gzip.GzipFile(fileobj=io.BytesIO(content)))
    except _UNPACKING_ERRORS as error:
        raise ValueError(error) from None
    if len(content) < 4 or content[:3] != b"\0\0\x08" or len(content) < 4 + 4 * content[3]:
        raise ValueError("it is not in the idx format")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * content[3])
    if values.size != math.prod(shape):
        raise ValueError(f"it has {values.size:,} values, where its header promises {shape}")
    return values.reshape(shape)


def read_cifar(
    path: Path, batches: dict[str, Sequence[str]], label_bytes: int
) -> dict[str, Labelled]:
    """From the binary or the Python version, as an archive or as the folder that it unpacks to."""
    wanted = [name for names in batches.values() for name in names]
    found: dict[str, Labelled] = {}

    def take(name: str, content: bytes) -> None:
        is_binary = name.endswith(".bin")
        batch = _binary_batch(content, label_bytes) if is_binary else _python_batch(content)
        found[name.removesuffix(".bin")] = batch

    try:
        if path.is_dir():
            for file in path.iterdir():
                if file.is_file() and file.name.removesuffix(".bin") in wanted:
                    take(file.name, file.read_bytes())
        else:
            with tarfile.open(path) as archive:
                for member in archive:
                    name = member.name.rpartition("/")[2]
                    if member.isfile() and name.removesuffix(".bin") in wanted:
                        take(name, _at_most_the_limit(archive.extractfile(member)))
    except _UNPACKING_ERRORS as error:
        raise ValueError(str(error).splitlines()[0]) from None
    if missing := [name for name in wanted if name not in found]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    parts = {}
    for part, names in batches.items():
        planes, labels = (np.concatenate(each) for each in zip(*map(found.pop, names), strict=True))
        parts[part] = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels
    return parts


def _at_most_the_limit(packed: Any) -> bytes:
    content: bytes = packed.read(_MOST_UNPACKED_BYTES + 1)
    if len(content) > _MOST_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to over the limit of {_MOST_UNPACKED_BYTES >> 20} MiB")
    return content


def _binary_batch(content: bytes, label_bytes: int) -> Labelled:
    if not content or len(content) % (label_bytes + _CIFAR_PIXELS):
        raise ValueError("a batch does not hold a whole number of images")
    rows = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _CIFAR_PIXELS)
    return rows[:, label_bytes:], rows[:, label_bytes - 1]  # CIFAR-100's fine label comes second.


def _python_batch(content: bytes) -> Labelled:
    batch = safe_pickle.load(io.BytesIO(content))
    try:
        batch = {key.decode() if isinstance(key, bytes) else key: x for key, x in batch.items()}
        labels = np.asarray(batch.get("fine_labels", batch.get("labels")), np.int64)
        return batch["data"].reshape(len(labels), _CIFAR_PIXELS), labels
    except (AttributeError, KeyError, TypeError, OverflowError):
        raise ValueError("a batch lacks its data or labels") from None


def read_svhn(path: Path) -> Labelled:
    import scipy.io

    try:
        variables = scipy.io.loadmat(path, variable_names=["X", "y"])
        # The digit 0 is stored as 10.
        return variables["X"].transpose(3, 0, 1, 2), variables["y"].ravel() % 10
    except Exception as error:  # SciPy raises many kinds of error for a damaged file.
        raise ValueError(f"it is not a MATLAB file with X and y ({error})") from None
