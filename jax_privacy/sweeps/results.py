"""What a sweep's folder holds: its rows, and each run's outcome."""

import contextlib
import dataclasses
import itertools
import statistics
from pathlib import Path
from typing import Any

from jax_privacy import files
from jax_privacy.errors import UserError
from jax_privacy.privacy.accounting import Guarantee
from jax_privacy.privacy.plan import Plan
from jax_privacy.release import contents, statement
from jax_privacy.release.statement import Circumstances, Sweep
from jax_privacy.runs.folder.run_folder import RunFolder
from jax_privacy.sweeps import budget
from jax_privacy.sweeps.job import failure_mark, note_start, start_mark
from jax_privacy.sweeps.survey import Survey

INDEX = "sweep.json"
_DELETED = " deleted "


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


def record(folder: Path, survey: Survey) -> None:
    """Runs from an earlier form of the sweep stay on the books: their budget is spent."""
    earlier = files.read_json(folder / INDEX)["runs"] if (folder / INDEX).exists() else {}
    experiment = survey.experiment
    rows = [
        {"label": row.label, "published": row.published, "runs": [spec.name for spec in row.runs]}
        for row in experiment.rows
    ]
    deleted = _deleted_runs(folder, earlier)
    runs = budget.planned_runs(
        survey, earlier | {new: earlier[old] for old, new in deleted.items()}
    )
    files.write_json(
        folder / INDEX,
        {"title": experiment.title, "note": experiment.note, "rows": rows, "runs": runs},
    )
    for old, new in deleted.items():
        start_mark(folder, old).rename(start_mark(folder, new))


def _deleted_runs(folder: Path, runs: budget.Runs) -> dict[str, str]:
    """A new name for each run whose folder is gone. It still counts, and again if it is redone."""
    deleted = {}
    for name in runs:
        note_start(folder, name)
        is_gone = not (folder / "runs" / name / "config.json").exists()
        if start_mark(folder, name).exists() and is_gone and _DELETED not in name:
            names = (f"{name}{_DELETED}{number}" for number in itertools.count())
            deleted[name] = next(each for each in names if not start_mark(folder, each).exists())
    return deleted


def sweep_around(folder: Path, name: str) -> Sweep | None:
    """For that run's statement. It counts the runs that have begun, and those still to come."""
    if not (folder / INDEX).exists():
        return None
    index = files.read_json(folder / INDEX)
    planned = {name, *(each for row in index["rows"] for each in row["runs"])}
    runs = {n: facts for n, facts in index["runs"].items() if n in planned or _has_begun(folder, n)}
    return budget.around(name, runs)


def restate_totals(folder: Path) -> None:
    """A sweep that has grown spends more than its earlier releases say."""
    for name in files.read_json(folder / INDEX)["runs"]:
        home = RunFolder(folder / "runs" / name)
        with contextlib.suppress(UserError):  # Deleted or damaged, which is for `verify` to tell.
            if home.result() is None or (found := contents.Release(home.release)).version == 1:
                continue
            stated, sweep = found.statement(), sweep_around(folder, name)
            if sweep is None or stated.get("statement_sha256") != contents.statement_sha256(stated):
                continue
            before = Circumstances.stated_in(stated)
            if before.sweep != sweep:
                now = statement.facts(
                    Plan.from_json(stated), dataclasses.replace(before, sweep=sweep)
                )
                contents.write_statement(found.folder, stated | now)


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
        guarantees = [Guarantee.from_json(runs[name]["plan"]) for name in names]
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
    begun = [facts for name, facts in runs.items() if _has_begun(folder, name)]
    return SweepResult(index["title"], index["note"], rows, budget.totals(begun))


def _has_begun(folder: Path, name: str) -> bool:
    return start_mark(folder, name).exists() or (folder / "runs" / name / "config.json").exists()
