"""Compressed files, and the limit on how far one may unpack."""

import bz2
import functools
import gzip
import lzma
import zipfile
from pathlib import Path
from typing import Any

import psutil

from jax_privacy.errors import UserError, first_line

_ALWAYS_ALLOWED = 1 << 29
_LARGEST_RATIO = 100
_COMPRESSIONS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1A" % level: bz2.open for level in range(1, 10)},
}


def require_modest(path: Path, unpacked: int, held: int | None = None) -> None:
    """Checked before unpacking, since a small file can hold gigabytes of zeros.

    `held` is how many of those bytes will be in memory at once, if not all.
    """
    size = f"{path} unpacks to {unpacked / 2**30:,.1f} GiB"
    if unpacked > max(_ALWAYS_ALLOWED, _LARGEST_RATIO * path.stat().st_size):
        raise UserError(
            f"{size}. Past {_ALWAYS_ALLOWED >> 20} MiB, the limit is {_LARGEST_RATIO} times the "
            "file's size. If it is sound, save it without compression."
        )
    held = unpacked if held is None else held
    if held > max(_ALWAYS_ALLOWED, psutil.virtual_memory().available):
        raise UserError(
            f"{size}, which is more than the memory that is free. Images in files of their own "
            "are read as they are needed."
        )


def require_modest_zip(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        require_modest(path, sum(member.file_size for member in archive.infolist()))


def unpacked(path: Path, most: int) -> bytes | None:
    """The content of a compressed file, or of a zip that holds just one; else None."""
    with path.open("rb") as file:
        start = file.read(6)
    opener = next((x for mark, x in _COMPRESSIONS.items() if start.startswith(mark)), None)
    try:
        if start.startswith(b"PK\x03\x04") and (only := _only_file_in(path)):
            opener = only.open
        elif opener:
            opener = functools.partial(opener, path)
        else:
            return None
        with opener("rb") as inner:
            content: bytes = inner.read(most + 1)
    except Exception as error:  # Each library has its own for a damaged file.
        raise UserError(f"{path} cannot be unpacked: {first_line(error)}.") from None
    if len(content) > most:
        raise UserError(f"{path} unpacks to more than the limit of {most >> 20:,} MiB.")
    return content


def _only_file_in(path: Path) -> zipfile.Path | None:
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not (x.endswith("/") or "__MACOSX" in x)]
    return zipfile.Path(path, names[0]) if len(names) == 1 else None
