"""Submitting a sweep's unfinished runs, here or to Slurm."""

import contextlib
import dataclasses
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil
import submitit

from jax_privacy import console, files
from jax_privacy.errors import RunError, Stopped, UserError
from jax_privacy.runs.assembly import planning
from jax_privacy.runs.folder.run_folder import RunFolder, claim
from jax_privacy.sweeps import budget, results, survey, tables
from jax_privacy.sweeps.definition import Experiment
from jax_privacy.sweeps.job import Job, failure_mark

_MARKER, _MARKER_VERSION = "jobs.json", 1
_A_YEAR_IN_MINUTES = 365 * 24 * 60


def dry_run(experiment: Experiment) -> str:
    found = survey.take(experiment, None)
    blocks, views = [], 0
    for row in experiment.rows:
        plan = found.plans[row.runs[0].name]
        views += len(row.runs) * plan.batch_size * plan.steps * row.config.augment.multiplicity
        blocks.append(f"{row.label}, {len(row.runs)} run(s)\n{planning.describe(plan, row.config)}")
    runs = budget.planned_runs(found, {}).values()
    return "\n\n".join(
        [*blocks, f"In all: {len(runs)} runs, {views:,} views.", *budget.totals(runs)]
    )


def run(experiment: Experiment, folder: Path, slurm: dict[str, Any] | None) -> int:
    """Writes the table whatever happens, and returns how many runs did not finish."""
    folder = folder.expanduser().resolve()
    private = folder / "private"
    if slurm is not None and not shutil.which("sbatch"):
        raise UserError("--slurm needs sbatch, which is not on PATH. Leave it out to run here.")
    with claim(folder, _MARKER):
        found = survey.take(experiment, folder)
        if not (private / _MARKER).exists():
            files.write_json(private / _MARKER, {"queued": {}}, _MARKER_VERSION)
        found.store.save()
        for each in (folder / "runs", private / "logs"):
            each.mkdir(exist_ok=True)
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
        waiting = [job for job in jobs if not _is_finished(job)]
        console.say(f"{len(jobs) - len(waiting)} of {len(jobs)} runs in {folder} are finished.")
        before = signal.signal(signal.SIGTERM, _stop)
        try:
            if slurm is None:
                _run_here(waiting, private)
            else:
                _run_on_slurm(waiting, private, slurm)
            shutil.rmtree(private / "submitit", ignore_errors=True)
        finally:
            signal.signal(signal.SIGTERM, before)
            tables.write(folder)
            results.restate_totals(folder)
        return sum(not _is_finished(job) for job in jobs)


def _run_here(jobs: list[Job], private: Path) -> None:
    executor = submitit.LocalExecutor(private / "submitit")
    executor.update_parameters(timeout_min=_A_YEAR_IN_MINUTES)
    for number, job in enumerate(jobs, 1):
        console.say(f"[{number}/{len(jobs)}] Training; its progress is in {job.log}")
        # submitit would hide every GPU from a local job.
        submitted = executor.submit(
            job, {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
        )
        try:
            while not submitted.done():
                time.sleep(0.1)
        except BaseException:
            _let_the_run_save(int(submitted.job_id))
            raise
        _announce(job)


def _let_the_run_save(controller: int) -> None:
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(controller).children(recursive=True)
        runs = [process for process in family if Job.__module__ in process.cmdline()]
        for process in runs:
            process.terminate()
        psutil.wait_procs(runs)


def _run_on_slurm(jobs: list[Job], private: Path, options: dict[str, Any]) -> None:
    """Jobs that an earlier call queued, and that are still alive, are awaited and not doubled."""
    logs = private / "submitit"
    earlier = files.read_json(private / _MARKER, _MARKER_VERSION)["queued"]
    known: dict[str, Any] = {
        job.name: submitit.SlurmJob(logs, earlier[job.name]) for job in jobs if job.name in earlier
    }
    queued: dict[str, Any] = {name: each for name, each in known.items() if _is_alive(each.job_id)}
    fresh = [job for job in jobs if job.name not in queued]
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=1000)
        executor.update_parameters(**{"job_name": "jax-privacy", "time": 24 * 60, **options})
        with executor.batch():
            queued |= {job.name: executor.submit(job) for job in fresh}
    except ValueError as error:
        raise UserError(f"--slurm: {error}") from None
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the jobs: {error}") from None
    files.write_json(
        private / _MARKER,
        {"queued": {name: each.job_id for name, each in queued.items()}},
        _MARKER_VERSION,
    )
    console.say(f"{len(queued)} job(s) are with Slurm. They go on even if this command is stopped.")
    while jobs:
        time.sleep(10)
        for job in [job for job in jobs if not _is_alive(queued[job.name].job_id)]:
            _announce(job)
            jobs.remove(job)


def _is_alive(job_id: str) -> bool:
    """By squeue, since submitit asks sacct, which clusters without accounting lack."""
    command = ["squeue", "--noheader", "--format=%T", f"--jobs={job_id}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return bool(answer.stdout.strip()) or (
        answer.returncode != 0 and "Invalid job id" not in answer.stderr
    )


def _is_finished(job: Job) -> bool:
    return RunFolder(job.folder).is_finished


def _announce(job: Job) -> None:
    if _is_finished(job) and (result := RunFolder(job.folder).result()):
        accuracy = result["accuracy"]
        console.say(
            f"{job.name}: " + ("finished" if accuracy is None else f"accuracy {accuracy:.2%}")
        )
        return
    failure_mark(job.folder).touch()
    lines = job.log.read_text(errors="replace").splitlines() if job.log.exists() else []
    console.say(f"{job.name} failed: {lines[-1] if lines else 'it never began'} (see {job.log})")


def _stop(number: int, _: object) -> None:
    raise Stopped("The sweep is stopped. Run it again to go on.", number)
