"""A run's folder: who may use it, what makes it the same run, and the secret's life."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jax_privacy import files
from jax_privacy.errors import RunError, UserError
from jax_privacy.privacy.secret import SECRET_BYTES, Secret
from jax_privacy.runs.folder.checkpoint import Checkpoints

FORMAT_VERSION = 2
_LOCK = "lock"


@contextlib.contextmanager
def claim(path: Path, marker: str) -> Iterator[None]:
    """Locks a folder that is new, empty, or ours by its `marker` file in private/."""
    private = path / "private"
    try:
        if not (private / marker).exists():
            _require_unused(path, private)
        made = [folder for folder in (private, *private.parents) if not folder.exists()]
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
        private.chmod(0o700)
        lock = filelock.FileLock(private / _LOCK)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(
            f"Another process is using {path}. Wait, or use another --workdir."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot use {path} as --workdir: {error.strerror}.") from None
    try:
        for folder in (path, private, path / "release"):
            for leftover in folder.glob(f"*{files.PARTIAL_SUFFIX}"):
                leftover.unlink()
        yield
    finally:
        if not (private / marker).exists():  # Refused before it began, so it leaves nothing.
            with contextlib.suppress(OSError):
                (private / _LOCK).unlink()
                for folder in made:
                    folder.rmdir()
        lock.release()


def _require_unused(path: Path, private: Path) -> None:
    found = [each for each in path.iterdir() if each != private] if path.exists() else []
    if private.exists():
        ours = (_LOCK, "features")
        found += [
            each
            for each in private.iterdir()
            if each.name not in ours and not each.name.endswith(files.PARTIAL_SUFFIX)
        ]
    if found:
        raise UserError(
            f"{path} holds something else, such as {found[0].relative_to(path)}. "
            "Give a new or empty folder as --workdir."
        )


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def private(self) -> Path:
        return self.path / "private"

    @property
    def release(self) -> Path:
        return self.path / "release"

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.private / "checkpoints")

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return claim(self.path, "run.json")

    def begun(self) -> dict[str, Any] | None:
        """What `begin` recorded, if it has been called, with its format's `version`."""
        file = self.private / "run.json"
        if not file.exists():
            return None
        version, record = files.read_versioned(file, FORMAT_VERSION)
        return {**record, "version": version}

    def begin(self, record: dict[str, Any]) -> None:
        files.write_json(self.private / "run.json", record, FORMAT_VERSION)

    def secret(self, seed: int | None) -> Secret:
        if seed is not None:
            return Secret.from_seed(seed)
        file = self.private / "secret"
        if not file.exists() and not self.checkpoints.folder.exists():
            files.write_atomically(file, Secret.fresh().key, mode=0o600)
        if not file.exists() or file.stat().st_size != SECRET_BYTES:
            raise RunError(
                f"{file} is missing or damaged, so the run cannot go on exactly. Restore it from "
                "a backup, or start a new run with another --workdir."
            )
        return Secret(file.read_bytes())

    def result(self) -> dict[str, Any] | None:
        file = self.path / "result.json"
        return files.read_json(file) if file.exists() else None

    def finish(self, result: dict[str, Any]) -> None:
        """The result marks the run as finished, so it goes after all else but the secret."""
        if self.result() is None:
            files.write_json(self.path / "result.json", result)
        (self.private / "secret").unlink(missing_ok=True)
