"""The processes that a sweep starts."""

import signal

import pytest

from jax_privacy.errors import Stopped
from jax_privacy.jobs.sweep.job import Job
from tests import own


@pytest.mark.slow
def test_a_sweep_stopped_as_it_launches_a_run_leaves_nothing_running(here, command, monkeypatch):
    processes = []

    def stop_at_once(job, seconds):
        processes.append(job._process)
        raise Stopped("Stopped.", signal.SIGTERM)

    monkeypatch.setattr(Job, "wait", stop_at_once)
    outcome = command("sweep", *own.flags(), "--workdir=sweep")
    assert outcome.status == 128 + signal.SIGTERM, outcome.err
    assert processes[0].poll() is not None
    assert not list((here / "sweep").glob("runs/*/result.json"))
