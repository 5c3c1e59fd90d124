"""One run of a sweep, in a process of its own. As a program, it reads its job from stdin."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from jax_privacy import console
from jax_privacy.errors import Diverged, RunError, Stopped, UserError
from jax_privacy.runtime import signals


@dataclasses.dataclass
class Job:
    """What submitit runs. When it is pre-empted, the run saves and the job is queued again."""

    sweep: str
    name: str
    config: str
    overrides: dict[str, Any]
    digest: str
    # Of the training data when the sweep was planned, if it could be read.
    fingerprint: str = ""
    # Only for a run of a search.
    plan: Any = None
    # The `Kept` of a sweep or search that had begun with this run in it.
    kept: Any = None
    # For the lines that tell of progress: its row, and the views that it trains on.
    label: str = ""
    views: int = 1

    def __post_init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    @property
    def folder(self) -> Path:
        return Path(self.sweep, "runs", self.name)

    @property
    def log(self) -> Path:
        return Path(self.sweep, "private", "logs", f"{self.name}.log")

    @property
    def is_finished(self) -> bool:
        from jax_privacy.jobs.folder.run_folder import RunFolder

        return RunFolder(self.folder).is_finished and not RunFolder(self.folder).lacks_release

    @property
    def has_diverged(self) -> bool:
        return _divergence_mark(self.folder).exists()

    @property
    def last_line(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return lines[-1] if lines else ""

    @property
    def failure(self) -> str:
        return f"{self.name} failed: {self.last_line or 'it never began'} (see {self.log})"

    def __call__(self, variables: dict[str, str | None] | None = None) -> None:
        """`variables` are set for the run, or unset where they are None."""
        environment = {
            k: v for k, v in {**os.environ, **(variables or {})}.items() if v is not None
        }
        failure_mark(self.folder).unlink(missing_ok=True)
        with self.log.open("a") as log:
            command = [sys.executable, "-m", __name__]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True, env=environment
            )
        self._process = process
        for number in signals.to_catch():
            signal.signal(number, lambda *_: process.terminate())
        process.communicate(json.dumps(dataclasses.asdict(self)))
        stopped = [status for number in signals.STOPPING for status in (-number, 128 + number)]
        if process.returncode not in (0, *stopped):
            failure_mark(self.folder).touch()
        if process.returncode == -signal.SIGKILL:
            with self.log.open("a") as log:
                print("The run was killed. If for memory, set training.memory_limit_gb.", file=log)

    def checkpoint(self, *arguments: Any) -> Any:
        import psutil
        import submitit

        if self._process:
            self._process.terminate()
            # Not Popen.wait: this runs in a signal handler, while that holds its own lock.
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.wait_procs([psutil.Process(self._process.pid)])
        return submitit.helpers.DelayedSubmission(dataclasses.replace(self), *arguments)


def failure_mark(run_folder: Path) -> Path:
    return run_folder.with_name(f"{run_folder.name}.failed")


def _divergence_mark(run_folder: Path) -> Path:
    return run_folder.with_name(f"{run_folder.name}.diverged")


def _train(job: Job) -> int:
    from jax_privacy.settings import identity, load_config, override
    from jax_privacy.core.plan import Plan
    from jax_privacy.stages.setup import Setup
    from jax_privacy.jobs.folder.run_folder import RunFolder
    from jax_privacy.jobs.train import complete
    from jax_privacy.jobs.sweep.results import note_start, sweep_around

    try:
        # A run that outlived a killed sweep may still be at work; it is left to finish.
        RunFolder(job.folder).wait_until_unclaimed()
        config = load_config(job.config)
        override(config, job.overrides)
        if identity.short_hash(config) != job.digest:
            raise UserError(f"{job.config} has changed since the sweep was planned. Run it again.")
        private = Path(job.sweep, "private")
        setup = Setup(config, private / "features", private_folder=private, kept=job.kept)
        setup.plan_from_search = job.plan and Plan.from_json(job.plan)
        if not setup.data.listed.fingerprint.startswith(job.fingerprint):
            raise UserError("The data has changed since the sweep was planned. Change it back.")
        complete(setup, RunFolder(job.folder), sweep_around(Path(job.sweep), job.name))
    except (UserError, RunError) as error:
        console.say(str(error))
        if isinstance(error, Diverged):
            _divergence_mark(job.folder).touch()
        return 128 + error.signal_number if isinstance(error, Stopped) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        note_start(Path(job.sweep), job.name)
    return 0


if __name__ == "__main__":
    # Slurm's warning reaches the whole job. It would kill the run before `checkpoint` stops it.
    for warning in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(warning, signal.SIG_IGN)
    sys.exit(_train(Job(**json.load(sys.stdin))))
