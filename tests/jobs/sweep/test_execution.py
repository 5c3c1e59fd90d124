"""The processes that a sweep starts."""

import signal

import psutil
import pytest
import submitit

from jax_privacy.errors import Stopped
from tests import own


@pytest.mark.slow
def test_a_sweep_stopped_as_it_launches_a_run_leaves_nothing_running(here, command, monkeypatch):
    launchers = []

    def stop_at_once(job):
        launchers.append(psutil.Process(int(job.job_id)))
        raise Stopped("Stopped.", signal.SIGTERM)

    monkeypatch.setattr(submitit.LocalJob, "done", stop_at_once)
    outcome = command("sweep", *own.flags(), "--workdir=sweep")
    assert outcome.status == 128 + signal.SIGTERM, outcome.err
    launchers[0].wait(timeout=120)
    assert not list((here / "sweep").glob("runs/*/result.json"))
