"""The limit on how far a compressed file may unpack."""

import zipfile
from pathlib import Path

import psutil

from jax_privacy.errors import UserError

_ALWAYS_ALLOWED = 1 << 29
_LARGEST_RATIO = 100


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
