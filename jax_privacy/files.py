"""Writing files so that a crash leaves the old content or the new, and reading them back."""

import contextlib
import csv
import datetime
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jax_privacy.errors import UserError

PARTIAL_SUFFIX = ".partial"
# Modes for a new file. The first is for whatever comes from private data with no noise.
OWNER_ONLY, ANYONE = 0o600, 0o666
# What Markdown could read as markup in the middle of a line. An underscore inside a word is not.
_MARKUP = re.compile(r"[\\*`\[\]~&$]|(?<![^\W_])_|_(?![^\W_])")


def as_bytes(text: str) -> bytes:
    """UTF-8, with an escape for each byte of a file's name that is not."""
    return text.encode(errors="backslashreplace")


def write_atomically(path: Path, content: bytes | str, mode: int = ANYONE) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(as_bytes(content) if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    flush(path.parent)


def close_to_others(path: Path) -> None:
    """Leaves a file or a folder, if it is there, to its owner alone."""
    with contextlib.suppress(FileNotFoundError):
        path.chmod(path.stat().st_mode & 0o700)


def flush(path: Path) -> None:
    """Makes a file's content, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def to_json(record: Mapping[str, Any], version: int) -> str:
    versioned = {"format_version": version, **record}
    return json.dumps(versioned, indent=2, allow_nan=False, ensure_ascii=False) + "\n"


def write_json(path: Path, record: Mapping[str, Any], version: int, mode: int = ANYONE) -> None:
    """Each kind of file has a `version` of its own."""
    write_atomically(path, to_json(record, version), mode)


def read_json(path: Path, newest: int) -> Any:
    """Reads what `write_json` wrote, less the version."""
    return read_versioned(path, newest)[1]


def read_versioned(path: Path, newest: int) -> tuple[int, Any]:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    version = record.pop("format_version", None) if isinstance(record, dict) else None
    if type(version) is not int or version < 1:
        raise UserError(f"{path} has no format_version, so jax-privacy did not write it.")
    if version > newest:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{newest}. Upgrade jax-privacy-images."
        )
    return version, dict(record)


def csv_line(cells: Iterable[Any]) -> str:
    """One row, whose text cells a spreadsheet will neither split nor run as formulas."""
    # Only the usual line ending makes the writer quote a cell that holds a carriage return.
    csv.writer(line := io.StringIO()).writerow(
        _inert(x) if isinstance(x, str) else x for x in cells
    )
    return line.getvalue().removesuffix("\r\n") + "\n"


def _inert(text: str) -> str:
    text = as_bytes(text).decode()
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"[+-]?[\d.]*", text) else text


def markdown_text(line: str) -> str:
    """Column names and the like stay text, on one line."""
    line = " ".join(as_bytes(line).decode().split())
    return _MARKUP.sub(r"\\\g<0>", line).replace("<", "&lt;")


def json_sha256(record: Mapping[str, Any]) -> str:
    """A hash of the content, which ignores indentation and the order of keys."""
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def today() -> str:
    return datetime.date.today().isoformat()


def cache_folder() -> Path:
    """Where downloads and compiled programs are kept. Nothing private goes here."""
    if chosen := os.environ.get("JAX_PRIVACY_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jax_privacy"
