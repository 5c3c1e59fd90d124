"""Noise that is made ahead, as for an accelerator, is still each update's own and used once."""

import threading

import numpy as np
import pytest

from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from jax_privacy.runtime import devices
from tests.toys import noisy_sums, toy

STEPS, SIZE = 7, 1000
NOISE = Plan.noise


@pytest.fixture
def trainer(monkeypatch):
    with monkeypatch.context() as accelerator:
        accelerator.setattr(devices, "on_cpu", lambda: False)
        accelerator.setattr(devices, "cores", lambda: 3)
        return toy(np.zeros((4, SIZE)), sigma=2.0, steps=STEPS, devices=2)


def own_noise(trainer):
    plan = trainer.updater.recipe.plan
    return [NOISE(plan, Secret.from_seed(0), step, SIZE) for step in range(STEPS)]


def test_each_update_gets_its_own_noise_which_is_drawn_once(trainer, monkeypatch):
    drawn = []

    def noting(plan, secret, step, size):
        drawn.append(step)
        return NOISE(plan, secret, step, size)

    monkeypatch.setattr(Plan, "noise", noting)
    np.testing.assert_allclose(noisy_sums(trainer), own_noise(trainer), atol=1e-4)
    assert sorted(drawn) == list(range(STEPS))


def test_later_updates_noise_is_made_at_the_same_time(trainer, monkeypatch):
    together, met = threading.Barrier(4, timeout=60), []

    def meeting(plan, secret, step, size):
        together.wait()
        met.append(step)
        return NOISE(plan, secret, step, size)

    monkeypatch.setattr(Plan, "noise", meeting)
    with trainer:
        trainer.update()
    assert sorted(met) == [0, 1, 2, 3]


def test_an_abandoned_update_does_not_shift_the_noise(trainer, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as once:
        once.setattr(trainer.updater, "total", interrupted)
        with pytest.raises(KeyboardInterrupt):
            trainer.update()
    np.testing.assert_allclose(noisy_sums(trainer), own_noise(trainer), atol=1e-4)
