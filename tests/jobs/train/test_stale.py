"""A finished run whose folder or data has changed since."""

import shutil

import pytest

from tests import helpers, own

pytestmark = pytest.mark.slow
CALIBRATED = {"task.balance": True, "privacy.statistics_noise_multiplier": 5.0}


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("settings", "deleted"),
    [({}, "model.safetensors"), ({**CALIBRATED, "privacy.ledger": "l"}, "*")],
)
def test_a_deleted_release_is_written_again(settings, deleted, here, command, monkeypatch):
    monkeypatch.setattr("jax_privacy.files.today", lambda: "2026-01-01")
    words = ["train", *own.flags(settings), "--workdir=run"]
    first, before = command(*words), content(here / "run/release")
    for path in list((here / "run/release").glob(deleted)):
        path.unlink()
    monkeypatch.delattr("jax_privacy.core.trainer.Trainer.update")
    again = command(*words)
    assert (again.status, again.out) == (0, first.out)
    assert "written again" in again.err
    assert content(here / "run/release") == before


def test_without_the_last_checkpoint_it_says_what_is_missing(here, command):
    words = ["train", *own.flags(), "--workdir=run"]
    command(*words)
    shutil.rmtree(here / "run/release")
    shutil.rmtree(here / "run/private/checkpoints/0000000004")
    assert helpers.saved_steps(here / "run") == [2]
    outcome = command(*words)
    assert (outcome.status, outcome.out) == (1, "")
    assert "release is missing" in outcome.err
    assert not (here / "run/release").exists()


@pytest.mark.parametrize(
    ("flags", "place"), [((), "runs/*/release"), (("--select=accuracy",), "release")]
)
def test_a_sweep_and_a_search_write_theirs_again(flags, place, here, sweep, command, monkeypatch):
    cells = [{"optimizer.learning_rate": rate} for rate in (0.1, 0.2)]
    assert sweep(cells, *flags).status == 0
    release = min((here / "sweep").glob(place))
    before = (release / "model.safetensors").read_bytes()
    shutil.rmtree(release)
    monkeypatch.delattr("jax_privacy.core.trainer.Trainer.update")
    assert sweep(cells, *flags).status == 0
    assert (release / "model.safetensors").read_bytes() == before
    assert command("verify", release).status == 0
