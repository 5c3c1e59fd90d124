"""A sweep from start to end: its plans, its unfinished runs, and its table."""

import contextlib
import dataclasses
import functools
from pathlib import Path

from jax_privacy import console
from jax_privacy.core.accounting import round_up
from jax_privacy.core.plan import Plan
from jax_privacy.jobs import lifecycle, publishing
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.sweep import budget, execution, results, survey, tables
from jax_privacy.jobs.sweep.definition import Experiment, Row
from jax_privacy.jobs.sweep.job import Job
from jax_privacy.stages import planning


def dry_run(experiment: Experiment) -> str:
    found = survey.take(experiment, None)
    blocks, views = [], 0
    for row in experiment.rows:
        plan = found.plans[row.runs[0].name]
        views += len(row.runs) * planning.views(plan, row.config)
        described = planning.describe(plan, row.config, found.overviews[row.runs[0].name])
        blocks.append(f"{row.label}, {len(row.runs)} run(s)\n{described}")
    runs = budget.planned_runs(found, {}).values()
    budget.require_room(found)
    return "\n\n".join(
        [*blocks, f"In all: {len(runs)} runs, {views:,} views.", *budget.totals(runs)]
    )


def run(experiment: Experiment, folder: Path, slurm: execution.Slurm) -> int:
    """Writes the table whatever happens, and returns how many runs did not finish."""
    execution.require_slurm(slurm)
    return lifecycle.complete(Sweep(experiment, folder.expanduser().resolve(), slurm))


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A `lifecycle.Job`. It is never finished for good, since it can gain rows."""

    experiment: Experiment
    folder: Path
    slurm: execution.Slurm

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return lifecycle.claim(self.folder, execution.QUEUE)

    def compare(self) -> None:
        _ = self._survey

    def admit(self) -> list[Job]:
        found, folder = self._survey, self.folder
        budget.require_room(found)
        execution.prepare(folder)
        found.store.save()
        results.record(folder, found)
        results.restate_totals(folder)
        # Seed by seed, so that a sweep that is cut short has something in every row.
        rows = found.experiment.rows
        return [
            Job(
                str(folder),
                **dataclasses.asdict(spec := row.runs[seed]),
                fingerprint=found.fingerprints.get(spec.name, ""),
                kept=found.kept.get(spec.name),
                label=_label(row, found.plans[spec.name]),
                views=planning.views(found.plans[spec.name], row.config),
            )
            for seed in range(len(rows[0].runs))
            for row in rows
        ]

    def work(self, jobs: list[Job]) -> list[Job]:
        finished = sum(job.is_finished for job in jobs)
        console.say(f"{finished} of {len(jobs)} runs in {self.folder} are finished.")
        try:
            execution.run(list(filter(self._has_work, jobs)), self.folder, self.slurm)
        finally:
            tables.write(self.folder)
            results.restate_totals(self.folder)
        return jobs

    def publish(self, jobs: list[Job]) -> int:
        if not all(facts["public"] for facts in self._survey.facts.values()):
            execution.delete_features(self.folder)
        return sum(not job.is_finished for job in jobs)

    @functools.cached_property
    def _survey(self) -> survey.Survey:
        return survey.take(self.experiment, self.folder)

    def _has_work(self, job: Job) -> bool:
        """A finished run may still have a ledger to enter, or new `statement` settings."""
        spending = self._survey.spendings.get(job.name)
        if not (job.is_finished and spending):
            return not job.is_finished
        is_reworded = publishing.new_notes(RunFolder(job.folder), spending.lineage.config)
        return bool(is_reworded or spending.ledgers.lack(spending.id))


def _label(row: Row, plan: Plan) -> str:
    return f"{row.label}, ε = {round_up(plan.epsilon)}"
