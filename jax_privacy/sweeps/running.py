"""A sweep from start to end: its plans, its unfinished runs, and its table."""

import dataclasses
from pathlib import Path

from jax_privacy import console
from jax_privacy.runs.assembly import planning
from jax_privacy.runs.folder.run_folder import claim
from jax_privacy.sweeps import budget, execution, results, survey, tables
from jax_privacy.sweeps.definition import Experiment
from jax_privacy.sweeps.job import Job


def dry_run(experiment: Experiment) -> str:
    found = survey.take(experiment, None)
    blocks, views = [], 0
    for row in experiment.rows:
        plan = found.plans[row.runs[0].name]
        views += len(row.runs) * plan.batch_size * plan.steps * row.config.augment.multiplicity
        blocks.append(f"{row.label}, {len(row.runs)} run(s)\n{planning.describe(plan, row.config)}")
    runs = budget.planned_runs(found, {}).values()
    budget.require_room(found)
    return "\n\n".join(
        [*blocks, f"In all: {len(runs)} runs, {views:,} views.", *budget.totals(runs)]
    )


def run(experiment: Experiment, folder: Path, slurm: execution.Slurm) -> int:
    """Writes the table whatever happens, and returns how many runs did not finish."""
    folder = folder.expanduser().resolve()
    execution.require_slurm(slurm)
    with claim(folder, execution.QUEUE):
        found = survey.take(experiment, folder)
        budget.require_room(found)
        execution.prepare(folder)
        found.store.save()
        results.record(folder, found)
        results.restate_totals(folder)
        # Seed by seed, so that a sweep that is cut short has something in every row.
        specs = [
            spec
            for seeds in zip(*(row.runs for row in found.experiment.rows), strict=True)
            for spec in seeds
        ]
        jobs = [
            Job(
                str(folder),
                **dataclasses.asdict(spec),
                fingerprint=found.fingerprints.get(spec.name, ""),
            )
            for spec in specs
        ]
        waiting = [job for job in jobs if not job.is_finished or job.name in found.entries]
        console.say(f"{len(jobs) - len(waiting)} of {len(jobs)} runs in {folder} are finished.")
        try:
            execution.run(waiting, folder, slurm)
        finally:
            tables.write(folder)
            results.restate_totals(folder)
        return sum(not job.is_finished for job in jobs)
