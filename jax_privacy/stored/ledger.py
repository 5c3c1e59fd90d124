"""A ledger: an account in a file, which is replaced whole and under a lock."""

import contextlib
import dataclasses
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

from jax_privacy import files, locks
from jax_privacy.core import accounting
from jax_privacy.core.account import Account, Entry
from jax_privacy.core.limit import Limit
from jax_privacy.errors import UserError

_VERSION = 2
_FOLDER = "automatic-ledgers"


class Entered(TypedDict):
    """How ledgers know a job, and the paths of those that it is in."""

    # "" if it has yet to get one.
    id: str
    ledger: str | None
    automatic_ledger: str | None


@dataclasses.dataclass(frozen=True)
class Ledger:
    path: Path

    @classmethod
    def at(cls, path: str | Path) -> "Ledger":
        # Resolved, so that all the links to one ledger share its lock and are not replaced.
        return cls(Path(path).expanduser().resolve())

    @classmethod
    def automatic(cls, source: str, path: str) -> "Ledger":
        """For the data at that path; or with none, for that source as used from this folder.

        It goes by a setting, since a total that followed the images would show which are shared.
        """
        place = Path(path).expanduser().resolve()
        digest = hashlib.sha256(os.fsencode(place) + (b"" if path else source.encode()))
        name = re.sub(r"\W+", "_", place.name if path else source, flags=re.ASCII)[:40]
        home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        return cls.at(home / "jax_privacy" / _FOLDER / f"{name}-{digest.hexdigest()[:12]}.ledger")

    @property
    def is_automatic(self) -> bool:
        return self.path.parent.name == _FOLDER

    @property
    def exists(self) -> bool:
        return os.path.exists(self.path)

    def read(self) -> Account:
        """A ledger that does not exist yet is empty."""
        stored = self._stored()
        entries = tuple(map(Entry.from_json, stored["entries"]))
        return Account(entries, stored["limit"] and Limit(**stored["limit"]), self.is_automatic)

    def named(self) -> "Ledger | None":
        """Of an automatic ledger: the one that a run on its data named last."""
        path = self._stored()["named"]
        return Ledger.at(path) if path else None

    def write(self, account: Account, named: "Ledger | None" = None) -> None:
        """Call it while the ledger is `locked`, with an account that was read under that lock."""
        named = named or self.named()
        if self.exists and (account, named) == (self.read(), self.named()):
            return
        stored = {
            "limit": dataclasses.asdict(account.limit) if account.limit else None,
            "named": str(named.path) if named else None,
            "entries": [each.as_json() for each in account.entries],
        }
        mode = files.OWNER_ONLY if self.is_automatic else files.ANYONE
        files.write_json(self.path, {**stored, "sha256": files.json_sha256(stored)}, _VERSION, mode)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = locks.held(self.path.with_name(f"{self.path.name}.lock"), str(self.path))
        with contextlib.ExitStack() as stack:
            try:
                if self.is_automatic:
                    self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(lock)
            except OSError as error:
                fix = " Set XDG_DATA_HOME to a folder that can be written to." * self.is_automatic
                raise UserError(
                    f"Cannot use {self.path} as privacy.ledger: {error.strerror}.{fix}"
                ) from None
            yield

    def _stored(self) -> Any:
        if not self.exists:
            return {"limit": None, "named": None, "entries": []}
        try:
            version, stored = files.read_versioned(self.path, _VERSION)
            if stored.pop("sha256", None) != files.json_sha256(stored):
                raise UserError(f"{self.path} does not match its own hash.")
        except UserError as error:
            raise UserError(
                f"{error} If it is the ledger, restore it from a backup: a new one would forget "
                "what was spent."
            ) from None
        return stored if version == _VERSION else _from_format_1(stored)


def _from_format_1(stored: Any) -> Any:
    """It admitted runs by no proven filter, and kept neither their parents nor their own ε."""
    entries = []
    for fields in stored["entries"]:
        events = tuple(map(accounting.spend_from_json, fields.pop("events")))
        alone = accounting.account(events, fields.pop("delta"), "pld")
        caveats = ("It has privacy.seed set, or is a TAN trial.",) * fields.pop("has_caveats")
        entries.append(Entry(events=events, guarantee=alone, caveats=caveats, **fields))
    limit = None
    if stored["total_epsilon"] is not None:
        delta = min(each.guarantee.delta for each in entries)
        limit = dataclasses.asdict(Limit(stored["total_epsilon"], delta, is_proven=False))
    return {"limit": limit, "named": None, "entries": [each.as_json() for each in entries]}
