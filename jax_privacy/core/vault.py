"""Where a job keeps its secret, and each noisy answer that was drawn with it."""

import dataclasses
import functools
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jax_privacy import files
from jax_privacy.core.secret import SECRET_BYTES, Secret
from jax_privacy.errors import RunError
from jax_privacy.runtime import hosts

SECRET_FILE = "secret"


@dataclasses.dataclass(frozen=True)
class Vault:
    """With no `folder`, both last as long as this object. Only the leading host needs the disk."""

    seed: int | None = None
    folder: Path | None = None
    # Updates have been saved, so no other secret can take the place of a lost one.
    is_in_use: bool = False
    # An audit must not share the noise of a training run with the same seed.
    is_for_an_audit: bool = False
    _answers: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    @functools.cached_property
    def secret(self) -> Secret:
        if self.seed is None:
            if self.folder is None:
                return Secret.fresh()
            return Secret(bytes.fromhex(hosts.from_leader(self._stored_key)))
        found = Secret.from_seed(self.seed)
        return Secret(found.generator("audit", 0).bytes(32)) if self.is_for_an_audit else found

    def holds(self, name: str) -> bool:
        path = self._path(name)
        return name in self._answers or bool(path and hosts.from_leader(path.exists))

    def once(self, name: str, draw: Callable[[], np.ndarray]) -> np.ndarray:
        """The stored answer; or else a new one, which is stored before anyone sees it.

        Drawn again, the same noise could meet a slightly different sum, and give that away.
        """
        path = self._path(name)
        if not self.holds(name):
            answer = draw()
            if path:
                hosts.from_leader(lambda: _save(path, answer))
            else:
                self._answers[name] = answer
        if path and name not in self._answers:
            self._answers[name] = np.array(hosts.from_leader(lambda: _load(path).tolist()))
        return self._answers[name].copy()

    def _path(self, name: str) -> Path | None:
        return self.folder and self.folder / "answers" / f"{name.replace(' ', '_')}.npz"

    def _stored_key(self) -> str:
        assert self.folder
        file = self.folder / SECRET_FILE
        if not (file.exists() or self.is_in_use):
            files.write_atomically(file, Secret.fresh().key, files.OWNER_ONLY)
        if not file.exists() or file.stat().st_size != SECRET_BYTES:
            raise _lost(file)
        return file.read_bytes().hex()


def _save(path: Path, answer: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    np.savez(content := io.BytesIO(), answer=answer)
    files.write_atomically(path, content.getvalue(), files.OWNER_ONLY)


def _load(path: Path) -> np.ndarray:
    try:
        with np.load(io.BytesIO(path.read_bytes())) as stored:
            return np.asarray(stored["answer"])
    except Exception:  # A damaged archive raises many kinds.
        raise _lost(path) from None


def _lost(file: Path) -> RunError:
    return RunError(
        f"{file} is missing or damaged, so the run cannot go on exactly. Restore it from a backup, "
        "or start a new run with another --workdir."
    )
