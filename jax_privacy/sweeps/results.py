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
from jax_privacy.sweeps.job import failure_mark
from jax_privacy.sweeps.survey import Survey

INDEX, _VERSION = "sweep.json", 1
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
    # Medians over the runs that have them.
    balanced_accuracy: float | None
    auc: float | None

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
    """Runs that have left the grid still count in the total, since their budget is spent."""
    earlier = files.read_json(folder / INDEX, _VERSION)["runs"] if (folder / INDEX).exists() else {}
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
        _VERSION,
    )
    for old, new in deleted.items():
        _start_mark(folder, old).rename(_start_mark(folder, new))


def _deleted_runs(folder: Path, runs: budget.Runs) -> dict[str, str]:
    """A new name for each run whose folder is gone. It still counts, and again if it is redone."""
    deleted = {}
    for name in runs:
        note_start(folder, name)
        is_gone = not _home(folder, name).has_begun
        if _start_mark(folder, name).exists() and is_gone and _DELETED not in name:
            names = (f"{name}{_DELETED}{number}" for number in itertools.count())
            deleted[name] = next(each for each in names if not _start_mark(folder, each).exists())
    return deleted


def sweep_around(folder: Path, name: str) -> Sweep | None:
    """For that run's statement. It counts the runs that have begun, and those still to come."""
    if not (folder / INDEX).exists():
        return None
    index = files.read_json(folder / INDEX, _VERSION)
    planned = {name, *(each for row in index["rows"] for each in row["runs"])}
    runs = {n: facts for n, facts in index["runs"].items() if n in planned or _has_begun(folder, n)}
    return budget.around(name, runs)


def restate_totals(folder: Path) -> None:
    """Rewrites the total in each release's statement, which rises when the sweep grows."""
    for name in files.read_json(folder / INDEX, _VERSION)["runs"]:
        home = _home(folder, name)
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
                contents.write_statement(found.folder, {**stated, **now})


def read(folder: Path) -> SweepResult:
    if not (folder / INDEX).is_file():
        raise UserError(f"{folder} has no {INDEX}. Give the --workdir of a sweep.")
    index = files.read_json(folder / INDEX, _VERSION)
    runs, homes = index["runs"], folder / "runs"
    finished = {name: result for name in runs if (result := _home(folder, name).result())}
    for name, result in finished.items():
        runs[name]["plan"] = result

    def outcome(row: dict[str, Any]) -> RowResult:
        names = row["runs"]
        scores = [finished[name]["accuracy"] for name in names if name in finished]
        guarantees = [Guarantee.from_json(runs[name]["plan"]) for name in names]

        def median(metric: str, factor: float) -> float | None:
            found: list[Any] = [finished[name].get(metric) for name in names if name in finished]
            known = [each for each in found if each is not None]
            return factor * statistics.median(known) if known else None

        return RowResult(
            label=row["label"],
            guarantee=max(guarantees, key=lambda each: each.epsilon),
            published=row["published"],
            accuracies=[100 * score for score in scores if score is not None],
            planned=len(names),
            failed=sum(failure_mark(homes / name).exists() for name in {*names} - {*finished}),
            remarks=runs[names[0]]["remarks"] + ["not evaluated"] * (None in scores),
            balanced_accuracy=median("balanced_accuracy", 100),
            auc=median("auc", 1),
        )

    rows = [outcome(row) for row in index["rows"]]
    begun = [facts for name, facts in runs.items() if _has_begun(folder, name)]
    return SweepResult(index["title"], index["note"], rows, budget.totals(begun))


def _has_begun(folder: Path, name: str) -> bool:
    return _start_mark(folder, name).exists() or _home(folder, name).has_begun


def note_start(folder: Path, name: str) -> None:
    """Outside the run's folder, so that it still counts in the total if that is deleted."""
    if _home(folder, name).has_begun:
        _start_mark(folder, name).parent.mkdir(parents=True, exist_ok=True)
        _start_mark(folder, name).touch()


def _start_mark(folder: Path, name: str) -> Path:
    return folder / "private" / "begun" / name


def _home(folder: Path, name: str) -> RunFolder:
    return RunFolder(folder / "runs" / name)
