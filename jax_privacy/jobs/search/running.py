"""A search from start to end. Its runs are a sweep of their own, inside its private/ folder."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, TypedDict

from jax_privacy import console, files
from jax_privacy.errors import RunError, UserError
from jax_privacy.core.plan import Plan, PlanJson
from jax_privacy.core.secret import Secret
from jax_privacy.jobs import publishing, sameness, spending
from jax_privacy.stages import planning
from jax_privacy.jobs.folder.run_folder import RunFolder, claim
from jax_privacy.stored import sweeps as stored
from jax_privacy.stored.identities import Identity
from jax_privacy.stored.runs import Result
from jax_privacy.jobs.sweep import execution, results, survey
from jax_privacy.jobs.sweep.job import Job
from jax_privacy.jobs.search import winner
from jax_privacy.jobs.search.methods import COMPOSITION, Design, Grid
from jax_privacy.jobs.search.request import Request


class Record(TypedDict):
    """private/search.json: all that is decided before the first run, so that a resume keeps it."""

    request: dict[str, Any]
    rows: list[Identity]
    method: str
    # Of one run, where the search sets that.
    epsilon: float | None
    plans: list[PlanJson]
    draws: list[int]
    id: str
    ledger: str | None


def is_search(folder: Path) -> bool:
    return (folder / stored.SEARCH).exists()


def dry_run(request: Request) -> str:
    survey.leave_the_gpus()
    request.check()
    design, _ = request.design(planning.rounded_size)
    _spending(request, design, Path(), spending.new_id(), None).require_room()
    blocks = [
        f"{row.label}\n{planning.describe(plan, row.config, request.setup().data.unit)}"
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
    with claim(folder, Path(stored.SEARCH).name):
        record = _resumed(request, folder) if is_search(folder) else None
        if (result := RunFolder(folder).result()) and not RunFolder(folder).lacks_release:
            console.say(f"The search in {folder} is already finished.")
            if record and request.config.privacy.ledger and not record["ledger"]:
                _, spent = _enter(request, folder, record, is_spent=True)
                publishing.restate(RunFolder(folder), spent.ledger)
            return result
        record, spent = _enter(request, folder, record)
        design = _design(record)
        console.say(winner.describe(request, design))
        jobs = _jobs(request, record, folder / "private" / "search")
        _complete(jobs, folder / "private" / "search", slurm, design.method == COMPOSITION)
        if not request.setup().data.public:
            execution.delete_features(folder / "private" / "search")
        return winner.publish(request, design, list(zip(record["draws"], jobs, strict=True)), spent)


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


def _enter(
    request: Request, folder: Path, record: Record | None, is_spent: bool = False
) -> tuple[Record, spending.Spending]:
    if record is None:
        rows, seed = request.check(), request.config.privacy.seed
        design, epsilon = request.design(planning.size)
        planning.warn_about(design.plans[0], request.configs[0])
        record = Record(
            request=_asked(request),
            rows=rows,
            method=design.method,
            epsilon=epsilon,
            plans=[plan.as_stored() for plan in design.plans],
            draws=design.draw(Secret.fresh() if seed is None else Secret.from_seed(seed)),
            id=spending.new_id(),
            ledger=None,
        )
    spent = _spending(request, _design(record), folder, record["id"], record["ledger"])
    keep = functools.partial(
        files.write_json, folder / stored.SEARCH, version=stored.SEARCH_VERSION
    )
    record["ledger"] = spent.enter(functools.partial(keep, record), is_spent)
    keep(record)
    return record, spent


def _design(record: Record) -> Design:
    plans = tuple(map(Plan.from_json, record["plans"]))
    return Design(record["method"], plans, record["request"]["--seeds"])


def _spending(
    request: Request, design: Design, folder: Path, search_id: str, entered_in: str | None
) -> spending.Spending:
    ledger, first = spending.ledger_of(request.config, search_id, entered_in), design.plans[0]
    grid = Grid(request.configs, design.seeds, first.num_examples, first.prior_events)
    return spending.Spending(
        request.setup(),
        design.plan_of_winner(),
        "search",
        folder,
        search_id,
        ledger,
        lambda epsilon: grid.design(design.method, epsilon).plan_of_winner(),
        "--total_epsilon",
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
