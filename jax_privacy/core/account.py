"""The one place where the budgets of several runs are added up."""

import dataclasses
import functools
import math
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from jax_privacy.core import accounting
from jax_privacy.core.accounting import Guarantee, Spend
from jax_privacy.core.limit import Limit
from jax_privacy.core.plan import Plan
from jax_privacy.errors import UserError

# Groups that have no column's name get a unit of their own, which has this and then a tag.
_UNNAMED = " #"


def new_id() -> str:
    return secrets.token_hex(16)


def unnamed_unit(tag: str, name: str = "group") -> str:
    """Equal to no unit with another tag, since nothing says that their groups are the same."""
    return f"{name}{_UNNAMED}{tag[:8]}"


@dataclasses.dataclass(frozen=True)
class Entry:
    """A run, a search or an audit. `events` are its own: its parents have entries of theirs."""

    id: str
    # "image", or what the groups are called.
    unit: str
    events: tuple[Spend, ...]
    # What its own plan states, a parent model's events included.
    guarantee: Guarantee
    # Its parent model, and all else that the parent's statement counts.
    parents: tuple[str, ...] = ()
    # Why its ε is no guarantee, such as a known seed.
    caveats: tuple[str, ...] = ()
    # Its sampling rate gives away the exact N.
    counts_records: bool = False
    merges_copies: bool = True
    kind: str = "run"
    folder: str = ""
    date: str = ""
    # More than one where a statement gave only their sum.
    runs: int = 1

    @classmethod
    def of(cls, plan: Plan, ancestors: Sequence["Entry"], **fields: Any) -> "Entry":
        events = plan.new_events if ancestors else plan.events
        parents = tuple(each.id for each in ancestors)
        return cls(events=events, guarantee=plan.guarantee, parents=parents, **fields)

    @property
    def is_releasable(self) -> bool:
        return math.isfinite(self.guarantee.epsilon) and not self.caveats

    def as_json(self) -> dict[str, Any]:
        fields = {name: x for name, x in vars(self).items() if name != "guarantee"}
        events = list(map(accounting.spend_as_json, self.events))
        lists = {"events": events, "parents": [*self.parents], "caveats": [*self.caveats]}
        return {**fields, **lists, **self.guarantee.as_json()}

    @classmethod
    def from_json(cls, record: Any) -> "Entry":
        fields = {k: x for k, x in record.items() if k not in ("epsilon", "delta", "accountant")}
        fields |= {name: tuple(record[name]) for name in ("parents", "caveats")}
        fields["events"] = tuple(map(accounting.spend_from_json, record["events"]))
        return cls(guarantee=Guarantee.from_json(record), **fields)


@dataclasses.dataclass(frozen=True)
class Total:
    """What some runs spend together, as if they had all been planned in advance."""

    entries: tuple[Entry, ...]

    def __post_init__(self) -> None:
        units = list(dict.fromkeys(each.unit for each in self.entries))
        if len(units) > 1:
            fix = "make data.group_column and data.group_pattern the same"
            if any(each.startswith(unnamed_unit("")) for each in units):
                fix = "say what the groups are in each, as with data.group_column=patient"
            raise UserError(
                f"The ledger's budget is per {units[0]}, but this run's is per {units[-1]}. They "
                f"cannot be added; {fix}."
            )

    @property
    def events(self) -> list[Spend]:
        return accounting.pooled(one for each in self.entries for one in each.events)

    @property
    def runs(self) -> int:
        return sum(each.runs for each in self.entries)

    @property
    def unit(self) -> str:
        return self.entries[0].unit.partition(_UNNAMED)[0]

    @functools.cached_property
    def guarantee(self) -> Guarantee:
        """At the smallest δ of any entry, and never below the ε that one of them states."""
        parts = [each.guarantee for each in self.entries]
        delta = min(each.delta for each in parts)
        found = [accounting.account(self.events, delta, "pld"), *parts]
        return dataclasses.replace(max(found, key=lambda each: each.epsilon), delta=delta)


@dataclasses.dataclass(frozen=True)
class Account:
    """Entries by id. An automatic one takes every run on its data, and counts those that it can."""

    entries: tuple[Entry, ...] = ()
    limit: Limit | None = None
    is_automatic: bool = False

    def get(self, entry_id: str) -> Entry | None:
        return next((each for each in self.entries if each.id == entry_id), None)

    def adding(self, entries: Iterable[Entry]) -> "Account":
        """With those of the entries that it lacks, whatever the limit."""
        by_id = {each.id: each for each in self.entries}
        for entry in entries:
            by_id[entry.id] = _merged(by_id.get(entry.id, entry), entry)
        return dataclasses.replace(self, entries=tuple(by_id.values()))

    def total(self, ids: Iterable[str] | None = None) -> Total:
        """Of these entries and all their ancestors, each once; or with None, of every entry."""
        wanted = {each.id for each in self.entries} if ids is None else set(ids)
        while more := {x for e in self.entries if e.id in wanted for x in e.parents} - wanted:
            wanted |= more
        return Total(tuple(each for each in self.entries if each.id in wanted))

    def counted(self, unit: str) -> "Account":
        """The part that goes into a total, and under the limit, for a run of that unit."""
        if not self.is_automatic:
            return self
        alike = (each for each in self.entries if each.unit == unit and each.is_releasable)
        return dataclasses.replace(self, entries=tuple(alike))

    def with_limit(self, epsilon: float, delta: float) -> "Account":
        if self.limit and (self.limit.epsilon, self.limit.delta) == (epsilon, delta):
            return self
        limit = Limit(epsilon, delta, was_changed=bool(self.limit), is_proven=not self.entries)
        return dataclasses.replace(self, limit=limit)

    def share_used(self, unit: str) -> float:
        """How much of its limit the runs of that unit take. They fit if it is at most 1."""
        total = self.counted(unit).total()
        if not (self.limit and total.entries):
            return 0.0
        limit = self.limit.with_rule_for(total.entries[-1].events)
        if len(total.entries) > 1:
            by_filter = limit.share_used([each.events for each in total.entries]) ** 0.5
        else:  # Nothing came before the first run, so it needs no filter.
            by_filter = accounting.account(total.events, limit.delta, "pld").epsilon / limit.epsilon
        return float(max(by_filter, total.guarantee.epsilon / limit.epsilon))

    def admit(self, entries: Sequence[Entry], is_spent: bool = False) -> "Account":
        """`adding`, if the limit allows it. What `is_spent` already is added even past that."""
        after = self.adding(entries)
        for unit in {each.unit for each in after.entries if self.get(each.id) != each}:
            total, limit = after.counted(unit).total(), after.limit
            if not limit or total.entries == self.counted(unit).entries:
                continue
            if (share := after.share_used(unit)) > 1 and not is_spent:
                raise Overspent(total, limit, share)
            # The filter's proof is only for runs that it saw before they were made.
            if is_spent or any(x.kind == "parent" and not self.get(x.id) for x in entries):
                limit = dataclasses.replace(limit, is_proven=False)
            after = dataclasses.replace(after, limit=limit.with_rule_for(total.entries[-1].events))
        return after


class Overspent(UserError):  # noqa: N818
    def __init__(self, total: Total, limit: Limit, share: float) -> None:
        problem = f"past its total of {limit.epsilon:g}."
        if total.guarantee.epsilon <= limit.epsilon:
            problem = (
                "if its runs had been planned together. Since they may follow each other's "
                f"results, they could pass its total of {limit.epsilon:g}."
            )
        super().__init__(f"This would bring the ledger to {total.guarantee}, {problem}")
        self.limit, self.share = limit, share


def _merged(held: Entry, new: Entry) -> Entry:
    """Two entries for one run. A model from its middle has only a part of its events."""
    if held.unit.startswith(unnamed_unit("")) and _UNNAMED not in new.unit:
        held = dataclasses.replace(held, unit=new.unit)
    if accounting.pooled(new.events) == accounting.pooled(held.events):
        return held
    before, now = (accounting.account(x.events, held.guarantee.delta, "rdp") for x in (held, new))
    if now.epsilon <= before.epsilon:
        return held
    return dataclasses.replace(held, events=new.events, guarantee=new.guarantee)
