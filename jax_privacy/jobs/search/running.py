"""A search from start to end. Its runs are a sweep of their own, inside its private/ folder."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any

from jax_privacy import console, files
from jax_privacy.core import account
from jax_privacy.core.plan import Plan, PlanJson
from jax_privacy.errors import RunError, UserError
from jax_privacy.jobs import held_out_scores, lifecycle, publishing, sameness
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.search import winner
from jax_privacy.jobs.search.methods import COMPOSITION, Design, Grid
from jax_privacy.jobs.search.request import Request
from jax_privacy.jobs.spending import Spending
from jax_privacy.jobs.sweep import execution, results, survey
from jax_privacy.jobs.sweep.job import Job
from jax_privacy.stages import planning
from jax_privacy.stored import sweeps as stored
from jax_privacy.stored.identities import Identity
from jax_privacy.stored.ledger import Entered
from jax_privacy.stored.runs import Result


class Record(Entered):
    """private/search.json: all that is decided before the first run, so that a resume keeps it."""

    request: dict[str, Any]
    rows: list[Identity]
    method: str
    # Of one run, where the search sets that.
    epsilon: float | None
    plans: list[PlanJson]
    draws: list[int]
    is_entered: bool
    # As a run's record has them.
    subgroups: dict[str, list[str]]


def is_search(folder: Path) -> bool:
    return (folder / stored.SEARCH).exists()


def dry_run(request: Request) -> str:
    survey.leave_the_gpus()
    request.check()
    design, _ = request.design(may_count=False)
    _spending(request, design, Path(), None).require_room()
    data = request.data().overview
    blocks = [
        f"{row.label}\n{planning.describe(plan, row.config, data)}"
        for row, plan in zip(request.experiment.rows, design.plans, strict=True)
    ]
    return "\n\n".join([*blocks, winner.describe(request, design)])


def run(request: Request, folder: Path, slurm: execution.Slurm) -> Result:
    folder = folder.expanduser().resolve()
    execution.require_slurm(slurm)
    if (folder / results.INDEX).exists():
        raise UserError(
            f"{folder} holds a sweep that was run without --select. Each of its releases states "
            "the sweep's total, so pick one by hand. A search in another --workdir spends again."
        )
    survey.leave_the_gpus()
    return lifecycle.complete(Search(request, folder, slurm))


@dataclasses.dataclass(frozen=True)
class Search:
    """A `lifecycle.Job`: the runs of a sweep, paid for at once, and a selection among them."""

    request: Request
    folder: Path
    slurm: execution.Slurm

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return lifecycle.claim(self.folder, Path(stored.SEARCH).name)

    def compare(self) -> Result | None:
        record, home = self._begun, RunFolder(self.folder)
        if not (record and (result := home.result())) or home.lacks_release:
            return None
        console.say(f"The search in {self.folder} is already finished.")
        spending = _spending(self.request, _design(record), self.folder, record)
        if publishing.refresh(home, spending):
            self._keep({**record, **spending.entered})
        return result

    def admit(self) -> Record:
        record = self._begun or self._decide()
        held_out_scores.require_columns(self.request.data(), record["subgroups"])
        spending = _spending(self.request, _design(record), self.folder, record)
        record = {**record, **spending.entered}
        spending.enter(lambda: self._keep(record))
        record["is_entered"] = True
        self._keep(record)
        design = _design(record)
        planning.warn_about(design.plans[0], self.request.configs[0])
        console.say(winner.describe(self.request, design))
        return record

    def work(self, record: Record) -> tuple[Record, list[Job]]:
        inner = self.folder / "private" / "search"
        jobs = _jobs(self.request, record, inner)
        _complete(jobs, inner, self.slurm, may_show=record["method"] == COMPOSITION)
        if not self.request.data().is_public:
            execution.delete_features(inner)
        return record, jobs

    def publish(self, done: tuple[Record, list[Job]]) -> Result:
        record, jobs = done
        design, runs = _design(record), list(zip(record["draws"], jobs, strict=True))
        spending = _spending(self.request, design, self.folder, record)
        return winner.publish(self.request, design, runs, spending, record["subgroups"])

    @functools.cached_property
    def _begun(self) -> Record | None:
        return _resumed(self.request, self.folder) if is_search(self.folder) else None

    def _decide(self) -> Record:
        rows = self.request.check()
        design, epsilon = self.request.design(may_count=True)
        return Record(
            request=_asked(self.request),
            rows=rows,
            method=design.method,
            epsilon=epsilon,
            plans=[plan.as_stored() for plan in design.plans],
            draws=design.draw(self.request.data().gate.generator("search")),
            id=account.new_id(),
            ledger=None,
            automatic_ledger=None,
            is_entered=False,
            subgroups=self.request.data(is_test=True).subgroups,
        )

    def _keep(self, record: Record) -> None:
        files.write_json(self.folder / stored.SEARCH, record, stored.SEARCH_VERSION)


def _asked(request: Request) -> dict[str, Any]:
    seeds = len(request.experiment.rows[0].runs)
    return {"--select": request.metric, "--total_epsilon": request.total_epsilon, "--seeds": seeds}


def _resumed(request: Request, folder: Path) -> Record:
    record: Record = stored.search(folder)
    request.kept = [row["kept"] for row in record["rows"]]

    def differs(now: Identity, before: Identity) -> bool:
        prints = now["fingerprints"]
        is_other = any(prints.get(name, x) != x for name, x in before["fingerprints"].items())
        return is_other or bool(sameness.changed_settings(before, now["settings"]))

    rows = request.check()
    changed = [name for name, value in _asked(request).items() if record["request"][name] != value]
    if len(rows) != len(record["rows"]) or any(map(differs, rows, record["rows"])):
        changed.append("rows, settings or data")
    if changed:
        raise UserError(
            f"{folder} holds a search with other {' and '.join(changed)}. Its budget was shared "
            "out as it began, so change them back, or give another --workdir and spend again."
        )
    return record


def _design(record: Record) -> Design:
    plans = tuple(map(Plan.from_json, record["plans"]))
    return Design(record["method"], plans, record["request"]["--seeds"])


def _spending(request: Request, design: Design, folder: Path, record: Record | None) -> Spending:
    data, first = request.data(), design.plans[0]
    grid = Grid(request.configs, design.seeds, first.num_examples, first.prior_events)
    return Spending(
        data.lineage,
        design.plan_of_winner(),
        data.is_public,
        data.merges_copies,
        kind="search",
        folder=folder,
        id=record["id"] if record else account.new_id(),
        record=record,
        was_entered=bool(record and record["is_entered"]),
        plan_at=lambda epsilon: grid.design(design.method, epsilon).plan_of_winner(),
    )


def _jobs(request: Request, record: Record, inner: Path) -> list[Job]:
    rows, jobs = request.candidates(record["epsilon"]), []
    for number, at in enumerate(record["draws"]):
        row = rows[at]
        spec = (
            row.runs[number // len(rows)] if record["method"] == COMPOSITION else row.drawn(number)
        )
        # Named by its place alone, so that it is found again when the data has moved.
        fields = {**dataclasses.asdict(spec), "name": f"run-{number}", "label": row.label}
        fingerprint = record["rows"][at]["fingerprints"]["training data"]
        jobs.append(
            Job(
                str(inner),
                **fields,
                fingerprint=fingerprint,
                plan=record["plans"][at],
                kept=record["rows"][at]["kept"],
            )
        )
    return jobs


def _complete(jobs: list[Job], inner: Path, slurm: execution.Slurm, may_show: bool) -> None:
    """Every run must end, since leaving some out would change how their number is distributed."""
    (inner / "private").mkdir(parents=True, exist_ok=True)
    execution.prepare(inner)
    for job in jobs:
        results.note_start(inner, job.name)
        if results.is_deleted(inner, job.name):
            raise UserError(
                f"{job.folder} was deleted, and the budget does not pay for training it again. "
                "Restore it."
            )
    if not may_show:
        console.say("Training. How many runs there are, and how each does, stays in private/.")
    waiting = [job for job in jobs if not (job.is_finished or job.has_diverged)]
    execution.run(waiting, inner, slurm, console.say if may_show else lambda _: None)
    for job in jobs:
        if not (job.is_finished or job.has_diverged):
            raise RunError(f"{job.failure}. Run the same command again to go on.")
