"""What won a timing on this kind of device, kept in the cache folder for later runs."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import jax_privacy
from jax_privacy import console, files
from jax_privacy.errors import UserError
from jax_privacy.runtime import devices, hosts

_VERSION = 1


@dataclasses.dataclass
class Memo:
    """A winner is filed under `facts`: JSON values for all that its timing depended on."""

    _unsaved: dict[Path, str] = dataclasses.field(default_factory=dict)
    _recalled: set[Path] = dataclasses.field(default_factory=set)

    def recall(self, facts: list[Any]) -> Any:
        self._recalled.add(path := _file(facts))
        try:
            return files.read_json(path, _VERSION).get("winner")
        except UserError:
            return None

    def note(self, facts: list[Any], winner: str) -> None:
        """It is kept only once `save` is called."""
        self._unsaved[_file(facts)] = winner

    def forget(self) -> None:
        """Drops the winners that were recalled, so that the next run times them again."""
        for path in self._recalled:
            with contextlib.suppress(OSError):
                path.unlink()

    def save(self) -> None:
        try:
            for path, winner in self._unsaved.items() if hosts.is_leader() else ():
                path.parent.mkdir(parents=True, exist_ok=True)
                files.write_json(path, {"winner": winner}, _VERSION)
        except OSError as error:
            console.say(f"The timings could not be kept, so the next run repeats them: {error}")


def _file(facts: list[Any]) -> Path:
    device = [devices.local()[0].device_kind, jax_privacy.__version__, *devices.library_versions()]
    digest = files.json_sha256({"device": device, "facts": facts})
    return files.cache_folder() / "paths" / f"{digest[:32]}.json"
