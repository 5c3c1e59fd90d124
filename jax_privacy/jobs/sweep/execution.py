"""Running jobs, here or on Slurm, until each has finished or failed."""

import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from jax_privacy import console, files
from jax_privacy.errors import RunError, Stopped, UserError
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.sweep.job import Job, failure_mark
from jax_privacy.runtime import signals

QUEUE, _QUEUE_VERSION = "jobs.json", 1
Slurm = dict[str, Any] | None
Say = Callable[[str], None]


def require_slurm(slurm: Slurm) -> None:
    if slurm is not None and not shutil.which("sbatch"):
        raise UserError("--slurm needs sbatch, which is not on PATH. Leave it out to run here.")


def prepare(folder: Path) -> None:
    """Makes the folder a sweep's. Its private/ must exist."""
    if not (folder / "private" / QUEUE).exists():
        files.write_json(folder / "private" / QUEUE, {"queued": {}}, _QUEUE_VERSION)
    for each in (folder / "runs", folder / "private" / "logs"):
        each.mkdir(exist_ok=True)


def delete_features(folder: Path) -> None:
    """They are of private images and have no noise, so they must not outlast the runs."""
    shutil.rmtree(RunFolder(folder).features, ignore_errors=True)


def run(jobs: list[Job], folder: Path, slurm: Slurm, say: Say = console.say) -> None:
    """`say` gets each line that tells how many jobs there are, or how one did."""
    private = folder / "private"
    before = {x: signal.signal(x, _stop) for x in signals.to_catch() if x != signal.SIGINT}
    try:
        if slurm is None:
            _run_here(jobs, say)
        else:
            _run_on_slurm(list(jobs), private, slurm, say)
        shutil.rmtree(private / "submitit", ignore_errors=True)
    except KeyboardInterrupt:
        _stop(signal.SIGINT, None)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run_here(jobs: list[Job], say: Say) -> None:
    started = time.monotonic()
    for done, job in enumerate(jobs):
        place = f"[{done + 1}/{len(jobs)}] {job.label}"
        say(f"{place}{time_left(jobs, done, time.monotonic() - started)}. Its log is {job.log}")
        process = job.start()
        try:
            while not job.wait(console.SECONDS_BETWEEN_LINES):
                say(f"{place}: {job.last_line or 'starting'}")
        except BaseException:
            process.terminate()  # It saves before it ends.
            process.wait()
            raise
        say(_outcome(job))


def time_left(jobs: list[Job], done: int, seconds: float) -> str:
    """By the views that are still to train on, at the pace of the jobs that have ended."""
    if not done:
        return ""
    before, after = (sum(job.views for job in part) for part in (jobs[:done], jobs[done:]))
    return f"; about {tqdm.format_interval(seconds * after / max(before, 1))} left in all"


def _run_on_slurm(jobs: list[Job], private: Path, options: dict[str, Any], say: Say) -> None:
    """Jobs that an earlier call queued, and that are still alive, are awaited and not doubled."""
    import submitit

    logs = private / "submitit"
    earlier = files.read_json(private / QUEUE, _QUEUE_VERSION)["queued"]
    known: dict[str, Any] = {
        job.name: submitit.SlurmJob(logs, earlier[job.name]) for job in jobs if job.name in earlier
    }
    queued: dict[str, Any] = {name: each for name, each in known.items() if _is_alive(each.job_id)}
    fresh = [job for job in jobs if job.name not in queued]
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=1000)
        executor.update_parameters(**options)
        with executor.batch():
            queued |= {job.name: executor.submit(job) for job in fresh}
    except ValueError as error:
        raise UserError(f"--slurm: {error}") from None
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the jobs: {error}") from None
    files.write_json(
        private / QUEUE,
        {"queued": {name: each.job_id for name, each in queued.items()}},
        _QUEUE_VERSION,
    )
    say(f"{len(queued)} job(s) are with Slurm. They go on even if this command is stopped.")
    while jobs:
        time.sleep(10)
        for job in [job for job in jobs if not _is_alive(queued[job.name].job_id)]:
            say(_outcome(job))
            jobs.remove(job)


def _is_alive(job_id: str) -> bool:
    """By squeue, since submitit asks sacct, which clusters without accounting lack."""
    command = ["squeue", "--noheader", "--format=%T", f"--jobs={job_id}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return bool(answer.stdout.strip()) or (
        answer.returncode != 0 and "Invalid job id" not in answer.stderr
    )


def _outcome(job: Job) -> str:
    if job.is_finished and (result := RunFolder(job.folder).result()):
        accuracy = result["accuracy"]
        return f"{job.label or job.name}: " + (
            "finished" if accuracy is None else f"accuracy {accuracy:.2%}"
        )
    failure_mark(job.folder).touch()
    return job.failure


def _stop(number: int, _: object) -> None:
    raise Stopped("The sweep is stopped. Run it again to go on.", number)
