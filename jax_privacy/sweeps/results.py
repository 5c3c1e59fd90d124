"""What a sweep's folder holds: its rows, each run's outcome, and what they spend together."""

import collections
import dataclasses
import hashlib
import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jax_privacy import files
from jax_privacy.errors import UserError
from jax_privacy.privacy.accounting import Guarantee, Mechanism, account
from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.statement import guarantee_in
from jax_privacy.sweeps.definition import Experiment
from jax_privacy.sweeps.job import failure_mark

INDEX = "sweep.json"


@dataclasses.dataclass(frozen=True)
class RowResult:
    """Accuracies are percentages."""

    label: str
    guarantee: Guarantee
    published: str
    accuracies: list[float]
    planned: int
    failed: int
    remarks: list[str]

    @property
    def median(self) -> float | None:
        return statistics.median(self.accuracies) if self.accuracies else None


@dataclasses.dataclass(frozen=True)
class SweepResult:
    title: str
    note: str
    rows: list[RowResult]
    totals: list[str]


def planned_runs(experiment: Experiment, plans: list[Plan]) -> dict[str, dict[str, Any]]:
    runs: dict[str, dict[str, Any]] = {}
    for row, plan in zip(experiment.rows, plans, strict=True):
        data, privacy = row.config.data, row.config.privacy
        place = str(Path(data.path).expanduser().resolve()) if data.path else ""
        remarks = {
            "TAN trial: no guarantee": privacy.tan_batch_size,
            "privacy.seed set": privacy.seed is not None,
        }
        facts = {
            "plan": plan.as_json(),
            "data": data.name,
            "place": hashlib.sha256(place.encode()).hexdigest()[:8],
            "unit": data.group_column or "image",
            "remarks": [remark for remark, applies in remarks.items() if applies],
        }
        runs |= {spec.name: facts for spec in row.runs}
    return runs


def record(folder: Path, experiment: Experiment, plans: list[Plan]) -> None:
    """Runs from an earlier form of the sweep stay on the books: their budget is spent."""
    earlier = files.read_json(folder / INDEX)["runs"] if (folder / INDEX).exists() else {}
    rows = [
        {"label": row.label, "published": row.published, "runs": [spec.name for spec in row.runs]}
        for row in experiment.rows
    ]
    runs = earlier | planned_runs(experiment, plans)
    files.write_json(
        folder / INDEX,
        {"title": experiment.title, "note": experiment.note, "rows": rows, "runs": runs},
    )


def read(folder: Path) -> SweepResult:
    if not (folder / INDEX).is_file():
        raise UserError(f"{folder} has no {INDEX}. Give the --workdir of a sweep.")
    index = files.read_json(folder / INDEX)
    runs, homes = index["runs"], folder / "runs"
    finished = {
        name: files.read_json(homes / name / "result.json")
        for name in runs
        if (homes / name / "result.json").exists()
    }
    for name, result in finished.items():
        runs[name]["plan"] = result

    def outcome(row: dict[str, Any]) -> RowResult:
        names = row["runs"]
        scores = [finished[name]["accuracy"] for name in names if name in finished]
        guarantees = [guarantee_in(runs[name]["plan"]) for name in names]
        return RowResult(
            label=row["label"],
            guarantee=max(guarantees, key=lambda each: each.epsilon),
            published=row["published"],
            accuracies=[100 * score for score in scores if score is not None],
            planned=len(names),
            failed=sum(failure_mark(homes / name).exists() for name in {*names} - {*finished}),
            remarks=runs[names[0]]["remarks"] + ["not evaluated"] * (None in scores),
        )

    rows = [outcome(row) for row in index["rows"]]
    begun = [facts for name, facts in runs.items() if (homes / name / "config.json").exists()]
    return SweepResult(index["title"], index["note"], rows, totals(begun))


def totals(runs: Iterable[dict[str, Any]]) -> list[str]:
    """One sentence for each data set and unit. A run that has begun counts in full."""
    groups = collections.defaultdict(list)
    for facts in runs:
        groups[facts["data"], facts["place"], facts["unit"]].append(facts)
    lines = []
    for (data, _, unit), members in groups.items():
        total = composed([Plan.from_json(each["plan"]) for each in members])
        line = f"Together, the {len(members)} run(s) on the {data} data spend {total} per {unit}."
        if math.isinf(total.epsilon):
            line += " A run without noise has no guarantee, so the sweep has none."
        if remarks := sorted({remark for each in members for remark in each["remarks"]}):
            line += f" Not releasable: {'; '.join(remarks)}."
        lines.append(line)
    if len({unit for _, _, unit in groups}) > 1:
        lines.append("Budgets for different units cannot be added: no one total covers this sweep.")
    elif len(groups) > 1:
        lines.append(
            "A record that is in several of these data sets is subject to all their totals."
        )
    return lines


def composed(plans: list[Plan]) -> Guarantee:
    steps: collections.Counter[tuple[float, float]] = collections.Counter()
    for mechanism in (each for plan in plans for each in plan.mechanisms):
        steps[mechanism.sampling_rate, mechanism.noise_multiplier] += mechanism.steps
    mechanisms = [Mechanism("the sweep", *kind, count) for kind, count in steps.items()]
    return account(mechanisms, min(plan.delta for plan in plans), "pld")
