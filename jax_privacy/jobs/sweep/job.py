"""One run of a sweep, in a process of its own."""

import contextlib
import dataclasses
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from jax_privacy.runtime import signals

# Slurm's warning reaches the whole job, and would kill the run before `checkpoint` stops it. So it
# is ignored from the start, before the imports that take seconds.
_PROGRAM = """
import runpy, signal
for warning in (signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(warning, signal.SIG_IGN)
runpy.run_module("jax_privacy.jobs.sweep.worker", run_name="__main__")
"""


@dataclasses.dataclass
class Job:
    """Under Slurm, submitit calls it. At pre-emption, the run saves and the job is queued again."""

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
        return divergence_mark(self.folder).exists()

    @property
    def last_line(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return lines[-1] if lines else ""

    @property
    def failure(self) -> str:
        return f"{self.name} failed: {self.last_line or 'it never began'} (see {self.log})"

    def __call__(self) -> None:
        process = self.start()
        for number in signals.to_catch():
            signal.signal(number, lambda *_: process.terminate())
        self.wait()

    def start(self) -> "subprocess.Popen[str]":
        failure_mark(self.folder).unlink(missing_ok=True)
        with self.log.open("a") as log, tempfile.TemporaryFile("w+", dir=self.log.parent) as given:
            json.dump(dataclasses.asdict(self), given)
            given.seek(0)
            command = [sys.executable, "-c", _PROGRAM]
            self._process = subprocess.Popen(
                command, stdin=given, stdout=log, stderr=log, text=True
            )
        return self._process

    def wait(self, seconds: float | None = None) -> bool:
        """Whether its process has ended within that time."""
        assert self._process
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        stopped = [each for number in signals.STOPPING for each in (-number, 128 + number)]
        if status not in (0, *stopped):
            failure_mark(self.folder).touch()
        if status == -signal.SIGKILL:
            with self.log.open("a") as log:
                print("The run was killed. If for memory, set training.memory_limit_gb.", file=log)
        return True

    def checkpoint(self) -> Any:
        import psutil
        import submitit

        if self._process:
            self._process.terminate()
            # Not Popen.wait: this runs in a signal handler, while that holds its own lock.
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.wait_procs([psutil.Process(self._process.pid)])
        return submitit.helpers.DelayedSubmission(dataclasses.replace(self))


def failure_mark(run_folder: Path) -> Path:
    return run_folder.with_name(f"{run_folder.name}.failed")


def divergence_mark(run_folder: Path) -> Path:
    return run_folder.with_name(f"{run_folder.name}.diverged")
