"""A ledger: one file that lists all that has been spent on a data set, and the most that may be."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jax_privacy import console, files, locks
from jax_privacy.errors import UserError
from jax_privacy.core.accounting import Guarantee, Spend, account, pooled, spend_as_json, spend_from_json

_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Entry:
    """A run, a search or an audit. A parent model has an entry of its own, so it counts once."""

    id: str
    kind: str
    folder: str
    date: str
    # "image", or what the groups are called.
    unit: str
    delta: float
    events: tuple[Spend, ...]
    # Its sampling rate gives away the exact N.
    counts_records: bool
    merges_copies: bool
    # It has privacy.seed set, is a TAN trial, or descends from such a run.
    has_caveats: bool

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "events": list(map(spend_as_json, self.events))}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Entry":
        return cls(**{**fields, "events": tuple(map(spend_from_json, fields["events"]))})


@dataclasses.dataclass(frozen=True)
class Budget:
    """What a ledger holds. `total_epsilon` is the limit, if there is one."""

    entries: tuple[Entry, ...] = ()
    total_epsilon: float | None = None

    @property
    def events(self) -> list[Spend]:
        return pooled((one for each in self.entries for one in each.events), "the ledger")

    @property
    def spent(self) -> Guarantee:
        """At the smallest δ of any entry, so that a run with a larger one cannot make room."""
        return account(self.events, min(each.delta for each in self.entries), "pld")

    @property
    def is_overspent(self) -> bool:
        return self.total_epsilon is not None and self.spent.epsilon > self.total_epsilon

    def holds(self, entry_id: str) -> bool:
        return any(each.id == entry_id for each in self.entries)

    def adding(self, entries: Sequence[Entry], total_epsilon: float | None = None) -> "Budget":
        """With those of the entries that it lacks. A limit stays until another is given."""
        by_id = {each.id: each for each in self.entries}
        for entry in entries:
            held = by_id.setdefault(entry.id, entry)
            # A model that was kept from the middle of a run has only a part of that run's events.
            if held is not entry and _exceeds(entry, held):
                by_id[entry.id] = dataclasses.replace(held, events=entry.events)
        together = tuple(by_id.values())
        if len(units := list(dict.fromkeys(x.unit for x in (*together, *entries)))) > 1:
            raise UserError(
                f"The ledger's budget is per {units[0]}, but this run's is per {units[1]}. They "
                "cannot be added; make data.group_column the same."
            )
        return Budget(together, total_epsilon or self.total_epsilon)

    def __str__(self) -> str:
        limit = "" if self.total_epsilon is None else f", of a total of {self.total_epsilon:g}"
        if math.isinf(self.spent.epsilon):
            return "a run without noise is in it, so the data has no guarantee"
        return f"{len(self.entries):,} run(s) spend {self.spent} per {self.entries[0].unit}{limit}"


class Overspent(UserError):  # noqa: N818
    def __init__(self, before: Budget, after: Budget) -> None:
        super().__init__(
            f"This would bring the ledger to {after.spent}, past its total of "
            f"{after.total_epsilon:g}."
        )
        self.before = dataclasses.replace(before, total_epsilon=after.total_epsilon)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """The file is replaced whole, under a lock, so a reader or a kill never meets half of it."""

    path: Path

    @classmethod
    def at(cls, path: str | Path) -> "Ledger":
        # Resolved, so that all the links to one ledger share its lock and are not replaced.
        return cls(Path(path).expanduser().resolve())

    def read(self) -> Budget:
        """A ledger that does not exist yet is empty."""
        if not self.path.exists():
            return Budget()
        try:
            stored = files.read_json(self.path, _VERSION)
            if stored.pop("sha256", None) != files.json_sha256(stored):
                raise UserError(f"{self.path} does not match its own hash.")
        except UserError as error:
            raise UserError(
                f"{error} If it is the ledger, restore it from a backup: a new one would forget "
                "what was spent."
            ) from None
        return Budget(tuple(map(Entry.from_json, stored["entries"])), stored["total_epsilon"])

    def require_room(self, entries: Sequence[Entry], total_epsilon: float | None) -> None:
        _within_limit(self.read(), entries, total_epsilon)

    def enter(
        self,
        entries: Sequence[Entry],
        total_epsilon: float | None,
        once_admitted: Callable[[], None] = lambda: None,
        is_spent: bool = False,
    ) -> Budget:
        """Checks and adds in one step. What `is_spent` already is added even past the limit.

        `once_admitted` runs just before the write, for the caller to store the entry's id.
        """
        with self._locked():
            before = self.read()
            add = Budget.adding if is_spent else _within_limit
            after = add(before, entries, total_epsilon)
            once_admitted()
            if after != before:
                stored = {
                    "total_epsilon": after.total_epsilon,
                    "entries": [each.as_json() for each in after.entries],
                }
                files.write_json(
                    self.path, {**stored, "sha256": files.json_sha256(stored)}, _VERSION
                )
        if not before.entries:
            console.say(f"Started a new ledger at {self.path}.")
        elif before.total_epsilon not in (None, after.total_epsilon):
            console.warn(
                f"The ledger's total was {before.total_epsilon:g}, and is now "
                f"{after.total_epsilon:g}, as privacy.total_epsilon says."
            )
        return after

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        lock = locks.held(self.path.with_name(f"{self.path.name}.lock"), str(self.path))
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lock)
            except OSError as error:
                raise UserError(
                    f"Cannot use {self.path} as privacy.ledger: {error.strerror}."
                ) from None
            yield


def _exceeds(entry: Entry, held: Entry) -> bool:
    if pooled(entry.events, "") == pooled(held.events, ""):
        return False
    new, old = (account(each.events, held.delta, "rdp").epsilon for each in (entry, held))
    return new > old


def _within_limit(before: Budget, entries: Sequence[Entry], total_epsilon: float | None) -> Budget:
    after = before.adding(entries, total_epsilon)
    if after.entries != before.entries and after.is_overspent:
        raise Overspent(before, after)
    return after
