"""A sweep from start to end: its plans, its unfinished runs, and its table."""

import dataclasses
from pathlib import Path

from jax_privacy import console
from jax_privacy.core.accounting import round_up
from jax_privacy.core.plan import Plan
from jax_privacy.stages import planning
from jax_privacy.jobs.folder.run_folder import claim
from jax_privacy.jobs.sweep import budget, execution, results, survey, tables
from jax_privacy.jobs.sweep.definition import Experiment, Row
from jax_privacy.jobs.sweep.job import Job


def dry_run(experiment: Experiment) -> str:
    found = survey.take(experiment, None)
    blocks, views = [], 0
    for row in experiment.rows:
        plan = found.plans[row.runs[0].name]
        views += len(row.runs) * planning.views(plan, row.config)
        described = planning.describe(plan, row.config, found.units[row.runs[0].name])
        blocks.append(f"{row.label}, {len(row.runs)} run(s)\n{described}")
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
        rows = found.experiment.rows
        jobs = [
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
        waiting = [job for job in jobs if not job.is_finished or job.name in found.entries]
        console.say(f"{len(jobs) - len(waiting)} of {len(jobs)} runs in {folder} are finished.")
        try:
            execution.run(waiting, folder, slurm)
        finally:
            tables.write(folder)
            results.restate_totals(folder)
        if not all(facts["public"] for facts in found.facts.values()):
            execution.delete_features(folder)
        return sum(not job.is_finished for job in jobs)


def _label(row: Row, plan: Plan) -> str:
    return f"{row.label}, ε = {round_up(plan.epsilon)}"
