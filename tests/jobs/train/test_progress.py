import types

import pytest

from jax_privacy.core.plan import Plan
from jax_privacy.jobs import progress


@pytest.fixture
def said_during(capsys, monkeypatch):
    """The lines that a run of 40 updates prints as it takes these, each in so many seconds."""
    clock = types.SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    shown = progress.Progress(Plan(1000, 1000, 40, 5.0, 1.0, 1e-5), 0, visible=True)

    def take(steps, seconds_each):
        for step in steps:
            clock.now += seconds_each
            shown.show(step)
        return capsys.readouterr().err

    return take


def test_the_time_left_follows_the_recent_pace(said_during):
    assert said_during(range(1, 11), 300).endswith(", 2:30:00 left\n")
    said = said_during(range(11, 31), 60)
    assert said.endswith(", 10:00 left\n")
    assert "GPU" not in said


def test_a_run_of_weeks_on_a_cpu_says_so_once(said_during):
    said = said_during(range(1, 5), 12 * 3600)
    assert said.endswith(", 18.0 days left\n")
    assert said.count("wants a GPU") == 1
