"""Rounding a noisy sum clears its last bits, and changes nothing else."""

import dataclasses

import numpy as np
import pytest

from jax_privacy.core import statistics
from jax_privacy.core.plan import Plan
from tests import toys

GRADIENTS = np.random.default_rng(0).normal(0, 0.01, (8, 1000))


def of_an_update(sigma, rounds):
    trainer = toys.toy(GRADIENTS, sigma=sigma)
    recipe = trainer.updater.recipe
    recipe = dataclasses.replace(recipe, plan=dataclasses.replace(recipe.plan, rounds_noise=rounds))
    trainer.updater = type(trainer.updater)(recipe, trainer.updater.layout)
    return toys.noisy_sums(trainer)[0]


def of_a_statistic(sigma, rounds):
    spent = (statistics.event(sigma, 1, statistics.MEANS),)
    plan = Plan(8, 1, 1, 1.0, 1.0, 1e-5, "rdp", spent, rounds_noise=rounds)
    gate = toys.gate_for(GRADIENTS, plan)
    return gate.sum_of_records(statistics.MEANS, 0, lambda batch: batch.inputs[:, 0], 1.0)


@pytest.mark.slow
@pytest.mark.parametrize("noisy_sum", [of_an_update, of_a_statistic])
@pytest.mark.parametrize(("sigma", "grid"), [(0.7, 2**-11), (40.0, 2**-5)])
def test_it_is_the_nearest_point_of_the_grid(noisy_sum, sigma, grid):
    plain, rounded = noisy_sum(sigma, False), noisy_sum(sigma, True)
    assert np.mean(plain % grid == 0) < 0.05
    assert (rounded % grid == 0).all()
    assert np.abs(rounded - plain).max() <= grid / 2
