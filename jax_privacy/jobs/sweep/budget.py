"""A sweep's account. Each run is a dict of facts, as sweep.json holds them."""

import collections
import math
from collections.abc import Iterable
from typing import Any

from jax_privacy.core import account
from jax_privacy.core.account import Account, Entry, Overspent, Total
from jax_privacy.core.claims import Counted
from jax_privacy.core.plan import Plan
from jax_privacy.errors import UserError
from jax_privacy.jobs.ledgers import Ledgers
from jax_privacy.jobs.sweep.survey import Survey

Runs = dict[str, dict[str, Any]]


def after_deleting(runs: Runs, new_names: dict[str, str]) -> Runs:
    """A deleted run still counts, under a new name. Whenever it is redone, that is another run."""
    redone = {old: {**runs[old], "id": account.new_id()} for old in new_names}
    return runs | {new: runs[old] for old, new in new_names.items()} | redone


def planned_runs(survey: Survey, earlier: Runs) -> Runs:
    runs = dict(earlier)
    for name, facts in survey.facts.items():
        run_id = earlier[name]["id"] if name in earlier else account.new_id()
        runs[name] = {"plan": survey.plans[name].as_json(), **facts, "id": run_id}
    for name in survey.store.scored_elsewhere() & runs.keys():
        runs[name] = {**runs[name], "scored_elsewhere": True}
    return runs


def require_room(survey: Survey) -> None:
    """Refuses a sweep that would run out of budget half-way. Each run checks again for itself."""
    entries: dict[Ledgers, list[Entry]] = collections.defaultdict(list)
    for name, spending in survey.spendings.items():
        if name not in survey.begun:
            entries[spending.ledgers] += spending.entries()
    for ledgers, each in entries.items():
        try:
            ledgers.after(each)
        except Overspent as refusal:
            raise UserError(
                f"{refusal} Give the sweep fewer runs or a smaller privacy.epsilon, or let "
                "--select with --total_epsilon share out what is left."
            ) from None


def totals(runs: Iterable[dict[str, Any]]) -> list[str]:
    """One sentence for each data set and unit, and one for all. A begun run counts in full."""
    groups = collections.defaultdict(list)
    for facts in runs:
        groups[facts["data"], facts["place"], facts["unit"]].append(facts)
    lines = []
    for (data, _, _), members in groups.items():
        total = _total(members)
        line = (
            f"Together, the {len(members)} run(s) on the {data} data spend {total.guarantee} per "
            f"{total.unit}."
        )
        if math.isinf(total.guarantee.epsilon):
            line += " A run without noise has no guarantee, so the sweep has none."
        if any(each.get("scored_elsewhere") for each in members):
            line += (
                " This total does not cover the training records that are evaluation data in "
                "another run, as in cross-validation: they have no guarantee."
            )
        if remarks := sorted({remark for each in members for remark in each["remarks"]}):
            line += f" Not releasable: {'; '.join(remarks)}."
        lines.append(line)
    if len({unit for _, _, unit in groups}) > 1:
        lines.append("Budgets for different units cannot be added: no one total covers this sweep.")
    elif len(groups) > 1:
        # Given whether or not they overlap, since that is a fact about private images.
        everything = [each for members in groups.values() for each in members]
        lines.append(
            f"For a record that is in several of these data sets, the {len(everything)} run(s) "
            f"spend {_total(everything).guarantee}."
        )
    return lines


def around(name: str, runs: Runs) -> Counted:
    """What the release of that run counts of its sweep."""
    alike = [each for each in runs.values() if each["unit"] == runs[name]["unit"]]
    return Counted.of(Account(_total(alike).entries), left_out=len(runs) - len(alike))


def _total(runs: list[dict[str, Any]]) -> Total:
    return Account().adding(one for facts in runs for one in _entries(facts)).total()


def _entries(facts: dict[str, Any]) -> list[Entry]:
    ancestors = [Entry.from_json({**each, "unit": facts["unit"]}) for each in facts["ancestors"]]
    fields = {name: facts[name] for name in ("id", "unit", "counts_records", "merges_copies")}
    plan, caveats = Plan.from_json(facts["plan"]), tuple(facts["remarks"])
    return [*ancestors, Entry.of(plan, ancestors, caveats=caveats, **fields)]
