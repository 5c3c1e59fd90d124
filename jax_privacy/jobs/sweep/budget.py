"""What a sweep's runs spend together. Each run is a dict of facts, as sweep.json holds them."""

import collections
import math
from collections.abc import Iterable
from typing import Any

from jax_privacy.errors import UserError
from jax_privacy.core.accounting import Guarantee, Spend, account, pooled
from jax_privacy.stored.ledger import Entry, Ledger, Overspent
from jax_privacy.core.plan import Plan
from jax_privacy.core.claims import OtherRuns
from jax_privacy.jobs.sweep.survey import Survey

Runs = dict[str, dict[str, Any]]


def planned_runs(survey: Survey, earlier: Runs) -> Runs:
    runs = dict(earlier)
    for name, facts in survey.facts.items():
        runs[name] = {"plan": survey.plans[name].as_json(), **facts}
    for name in survey.store.scored_elsewhere() & runs.keys():
        runs[name] = {**runs[name], "scored_elsewhere": True}
    return runs


def require_room(survey: Survey) -> None:
    """Refuses a sweep that would run out of budget half-way. Each run checks again for itself."""
    ledgers: dict[tuple[str, float | None], list[Entry]] = collections.defaultdict(list)
    for row in survey.experiment.rows:
        for spec in row.runs:
            if spec.name not in survey.begun:
                privacy = row.config.privacy
                ledgers[privacy.ledger, privacy.total_epsilon] += survey.entries.get(spec.name, [])
    for (path, total_epsilon), entries in ledgers.items():
        try:
            if entries:
                Ledger.at(path).require_room(entries, total_epsilon)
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
    for (data, _, unit), members in groups.items():
        total = _composed(members)
        line = f"Together, the {len(members)} run(s) on the {data} data spend {total} per {unit}."
        if math.isinf(total.epsilon):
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
            f"spend {_composed(everything)}."
        )
    return lines


def around(name: str, runs: Runs) -> OtherRuns:
    """What the release of that run says of the others."""
    own, others = runs[name], [each for other, each in runs.items() if other != name]
    alike = [each for each in others if each["unit"] == own["unit"]]
    differs = (
        each["remarks"] or (own["merges_copies"] and not each["merges_copies"]) for each in alike
    )
    return OtherRuns(
        runs=1 + len(alike),
        others=tuple(_events(alike)),
        counts_records=any(each["counts_records"] for each in alike),
        has_other_guarantees=len(alike) < len(others) or any(differs),
    )


def _events(runs: list[dict[str, Any]]) -> list[Spend]:
    plans = (Plan.from_json(each["plan"]) for each in runs)
    return pooled((one for plan in plans for one in plan.events), "the sweep")


def _composed(runs: list[dict[str, Any]]) -> Guarantee:
    return account(_events(runs), min(each["plan"]["delta"] for each in runs), "pld")
