"""What a sweep's folder holds: its rows, and each run's outcome."""

import contextlib
import dataclasses
import itertools
import statistics
from pathlib import Path
from typing import Any

from jax_privacy import console, files
from jax_privacy.core.accounting import Guarantee
from jax_privacy.core.claims import Counted
from jax_privacy.errors import UserError
from jax_privacy.jobs import publishing
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.ledgers import Ledgers
from jax_privacy.jobs.sweep import budget
from jax_privacy.jobs.sweep.definition import EPSILON, METRICS, Row
from jax_privacy.jobs.sweep.job import failure_mark
from jax_privacy.jobs.sweep.survey import Survey
from jax_privacy.stored import sweeps as stored
from jax_privacy.stored.identities import Identity, Kept
from jax_privacy.stored.runs import Result
from jax_privacy.stored.sweeps import INDEX

_DELETED = " deleted "


@dataclasses.dataclass(frozen=True)
class RowResult:
    label: str
    guarantee: Guarantee
    # Of the finished runs, by name.
    results: dict[str, Result]
    planned: int
    failed: int
    published: str = ""
    not_compared: str = ""
    remarks: list[str] = dataclasses.field(default_factory=list)
    # As `Row.as_json` has them.
    name: str = ""
    cell: list[str] = dataclasses.field(default_factory=list)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    split: str = ""

    def scores(self, metric: str) -> list[float]:
        """Of the runs that have that figure. Shares are percentages."""
        found: list[Any] = [each.get(metric) for each in self.results.values()]
        return [METRICS[metric] * each for each in found if each is not None]

    def median(self, metric: str) -> float | None:
        return statistics.median(scores) if (scores := self.scores(metric)) else None


@dataclasses.dataclass(frozen=True)
class SweepResult:
    title: str
    note: str
    rows: list[RowResult]
    totals: list[str]
    x: str = EPSILON
    metric: str = "accuracy"
    overrides: str = ""
    # Unless all its data is, its scores are for the owner alone.
    is_public: bool = False

    @property
    def varying_settings(self) -> list[str]:
        names = sorted({name for row in self.rows for name in row.settings})
        return [x for x in names if len({repr(row.settings.get(x)) for row in self.rows}) > 1]

    @property
    def scored_on(self) -> str:
        splits = " or ".join(dict.fromkeys(row.split for row in self.rows if row.split))
        return f"Scored on {splits}." if splits else ""


def record(folder: Path, survey: Survey) -> None:
    """Runs that have left the grid still count in the total, since their budget is spent."""
    index = _index(folder) if (folder / INDEX).exists() else {"rows": [], "runs": {}}
    experiment, earlier = survey.experiment, index["runs"]
    rows = [
        {
            **row.as_json(),
            "split": survey.splits.get(row.runs[0].name, ""),
            "runs": [spec.name for spec in row.runs],
            "begun_as": _begun_as(row, survey.kept.get(row.runs[0].name)),
        }
        for row in experiment.rows
    ]
    _warn_of_dropped_rows(folder, index["rows"], rows)
    deleted = _deleted_runs(folder, earlier)
    runs = budget.planned_runs(survey, budget.after_deleting(earlier, deleted))
    files.write_json(
        folder / INDEX,
        {
            "title": experiment.title,
            "note": experiment.note,
            "x": experiment.x,
            "metric": experiment.metric,
            "overrides": experiment.overrides,
            "rows": rows,
            "runs": runs,
        },
        stored.INDEX_VERSION,
        files.ANYONE if all(each["public"] for each in runs.values()) else files.OWNER_ONLY,
    )
    for old, new in deleted.items():
        _start_mark(folder, old).rename(_start_mark(folder, new))


def _begun_as(row: Row, kept: Kept | None) -> Identity | None:
    """For a row begun under earlier defaults, which its later runs must keep; else None."""
    if not (kept and kept["has_earlier_defaults"]):
        return None
    return {"settings": row.as_json()["settings"], "kept": kept, "fingerprints": {}}


def _warn_of_dropped_rows(folder: Path, before: list[Any], rows: list[Any]) -> None:
    kept = {name for row in rows for name in row["runs"]}
    names = [name for row in before for name in row["runs"] if name not in kept]
    if finished := sum(_home(folder, name).is_finished for name in names):
        console.warn(
            f"{finished} finished run(s) in {folder} have other settings or code, and now leave "
            "its table and plot. They are kept, and still count in the total, and the earlier "
            "command brings them back."
        )


def _index(folder: Path) -> Any:
    """A run that hides N plans only as it begins, so that plan replaces the one that was listed."""
    index = stored.index(folder)
    for name, facts in index["runs"].items():
        mark = _start_mark(folder, name)
        if begun := _home(folder, name).begun():
            facts |= {"plan": begun["plan"], "id": begun["id"] or facts["id"]}
        elif mark.exists() and mark.stat().st_size:
            facts["plan"] = files.read_json(mark, stored.MARK_VERSION)
        if begun and not begun["id"] and not _home(folder, name).lacks_release:
            facts["id"] = _home(folder, name).releases()[0].run_ids[0]
    return index


def _deleted_runs(folder: Path, runs: budget.Runs) -> dict[str, str]:
    """A new name for each run whose folder is gone. It still counts, and again if it is redone."""
    deleted = {}
    for name in runs:
        note_start(folder, name)
        if is_deleted(folder, name) and _DELETED not in name:
            names = (f"{name}{_DELETED}{number}" for number in itertools.count())
            deleted[name] = next(each for each in names if not _start_mark(folder, each).exists())
    return deleted


def in_sweep(folder: Path, name: str) -> publishing.InSweep | None:
    """For that run's statement. It counts the runs that have begun, and those still to come."""
    if not (folder / INDEX).exists():
        return None
    own = (index := _index(folder))["runs"][name]
    return publishing.InSweep(own["id"], own["unit"], _around(folder, index, name))


def _around(folder: Path, index: Any, name: str) -> Counted:
    planned = {name, *(each for row in index["rows"] for each in row["runs"])}
    runs = {n: facts for n, facts in index["runs"].items() if n in planned or _has_begun(folder, n)}
    return budget.around(name, runs)


def restate_totals(folder: Path) -> None:
    """Rewrites the totals in each release's statement, which rise when the sweep grows."""
    index = _index(folder)
    for name in index["runs"]:
        home = _home(folder, name)
        with contextlib.suppress(UserError):  # Deleted or damaged, which is for `verify` to tell.
            if home.result() is None:
                continue
            begun = home.begun()
            ledger = Ledgers.recorded(begun).counted(begun["id"]) if begun else None
            publishing.restate(home, ledger, _around(folder, index, name))


def read(folder: Path) -> SweepResult:
    if not (folder / INDEX).is_file():
        raise UserError(f"{folder} has no {INDEX}. Give the --workdir of a sweep.")
    index = _index(folder)
    runs, homes = index["runs"], folder / "runs"
    finished = {name: result for name in runs if (result := _home(folder, name).result())}
    for name, result in finished.items():
        runs[name]["plan"] = result

    def outcome(row: dict[str, Any]) -> RowResult:
        names = row["runs"]
        guarantees = [Guarantee.from_json(runs[name]["plan"]) for name in names]
        done = {name: finished[name] for name in names if name in finished}
        is_unscored = any(each["accuracy"] is None for each in done.values())
        return RowResult(
            label=row["label"],
            guarantee=max(guarantees, key=lambda each: each.epsilon),
            results=done,
            planned=len(names),
            failed=sum(failure_mark(homes / name).exists() for name in {*names} - {*finished}),
            published=row["published"],
            remarks=runs[names[0]]["remarks"] + (["not evaluated"] if is_unscored else []),
            **{key: row[key] for key in ("name", "cell", "settings", "split", "not_compared")},
        )

    rows = [outcome(row) for row in index["rows"]]
    begun = [facts for name, facts in runs.items() if _has_begun(folder, name)]
    shown = {key: index[key] for key in ("x", "metric", "overrides")}
    shown["is_public"] = all(facts["public"] for facts in runs.values())
    return SweepResult(index["title"], index["note"], rows, budget.totals(begun), **shown)


def _has_begun(folder: Path, name: str) -> bool:
    return _start_mark(folder, name).exists() or _home(folder, name).has_begun


def note_start(folder: Path, name: str) -> None:
    """Outside the run's folder, so that it still counts in the total if that is deleted."""
    home, mark = _home(folder, name), _start_mark(folder, name)
    if home.has_begun and not mark.exists():
        mark.parent.mkdir(parents=True, exist_ok=True)
        if begun := home.begun():
            files.write_json(mark, begun["plan"], stored.MARK_VERSION)
        mark.touch()


def is_deleted(folder: Path, name: str) -> bool:
    return _start_mark(folder, name).exists() and not _home(folder, name).has_begun


def _start_mark(folder: Path, name: str) -> Path:
    return folder / "private" / "begun" / name


def _home(folder: Path, name: str) -> RunFolder:
    return RunFolder(folder / "runs" / name)
