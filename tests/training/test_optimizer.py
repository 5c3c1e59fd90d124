"""One contract for every optimiser, and the schedules, through the real updater."""

import gc

import jax
import numpy as np
import optax
import psutil
import pytest
from numpy.testing import assert_allclose

from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from jax_privacy.core.trainer import Trainer
from jax_privacy.jobs.folder.checkpoint import Checkpoints
from jax_privacy.runtime.devices import first_copy
from jax_privacy.settings.schema import OPTIMIZERS
from jax_privacy.stages import from_config
from jax_privacy.training.optimizer import optimizer, schedule
from jax_privacy.tuning import memory
from tests.helpers import tiny_config
from tests.toys import toy, weights_of

RATE = optax.constant_schedule(0.1)
ALL = {
    **{name: optimizer(name, RATE, 0.0, False, 0.01) for name in OPTIMIZERS},
    "momentum": optimizer("sgd", RATE, 0.9, False, 0.0),
    "nesterov": optimizer("sgd", RATE, 0.9, True, 0.0),
    "given": optax.chain(optax.clip(0.5), optax.lion(0.1)),
}


def advance(trainer, to):
    while trainer.step < to:
        trainer.update()


def restarted(trainer, folder):
    Checkpoints(folder).save(first_copy(trainer.state), {})
    state, _ = Checkpoints(folder).restore(trainer.updater.recipe.state_shapes)
    return Trainer(trainer.updater, trainer._records, Secret.from_seed(0), state)


def footprint():
    gc.collect()
    memory.release_unused()
    return len(jax.live_arrays()), psutil.Process().memory_info().rss


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_it_descends_resumes_exactly_and_does_not_grow(name, tmp_path, optimised):
    options = {"optimizer": ALL[name], "ema_decay": 0.9}
    with toy(np.ones((8, 50_000)), sigma=1e-2, steps=510, recipe_options=options) as trainer:
        advance(trainer, 10)
        assert weights_of(trainer).mean() < 0
        with restarted(trainer, tmp_path) as twin:
            advance(twin, 20)
        advance(trainer, 20)
        for ours, theirs in zip(*map(jax.tree.leaves, (trainer.state, twin.state)), strict=True):
            assert np.array_equal(ours, theirs)
            assert ours.dtype in (np.float32, np.int32)
        arrays, resident = footprint()
        advance(trainer, 500)
        # One vector kept for each update would be 96 MB. The read-ahead holds a few arrays.
        assert footprint()[0] <= arrays + 16
        assert footprint()[1] < resident + 40 * 2**20


@pytest.mark.slow
def test_the_optimisers_all_differ():
    def path(transform):
        weights = {"w": np.float32([1, -2])}
        state = transform.init(weights)
        for step in range(8):
            change, state = transform.update({"w": np.float32([1, step])}, state, weights)
            weights = optax.apply_updates(weights, change)
        return tuple(np.asarray(weights["w"]).round(5))

    assert len({path(each) for each in ALL.values()}) == len(ALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("constant", [1, 1, 1, 1]),
        ("cosine", [1, 0.853553, 0.5, 0.146447]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("step", [1, 1, 0.1, 0.01]),
    ],
)
@pytest.mark.parametrize("warmup", [[], [1], [1 / 3, 2 / 3, 1]], ids=len)
def test_the_applied_update_follows_the_schedule_across_a_restart(name, rates, warmup, tmp_path):
    steps = len(warmup) + 4
    options = {"optimizer": optimizer("sgd", schedule(name, 2.0, steps, len(warmup)), 0, False, 0)}
    trainer, trail = toy([[1, 0]], steps=steps, recipe_options=options), [0]
    for part in (range(2), range(2, steps)):
        with trainer:
            for _ in part:
                trainer.update()
                trail.append(weights_of(trainer)[0])
        trainer = restarted(trainer, tmp_path)
    assert_allclose(-np.diff(trail) / 2, warmup + rates, rtol=1e-4)


@pytest.mark.parametrize(("sigma", "rate"), [(0.0, 3.0), (0.1, 3.0), (5.0, 0.2)])
def test_max_noise_step_lowers_the_rate_as_the_noise_grows(sigma, rate):
    config = tiny_config({"optimizer.learning_rate": 3.0, "optimizer.max_noise_step": 0.01})
    transform = from_config.transformation(config, Plan(1000, 100, 5, sigma, 1.0, 1e-5))
    change, _ = transform.update(np.float32(1), transform.init(np.float32(0)), np.float32(0))
    assert change == pytest.approx(-rate)
