"""What every clipping rule must do, and what none can do, through the real updater."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_privacy.core.updater import Updater
from jax_privacy.training.clipping_rules import RULES
from tests.toys import noisy_sums, toy

HOSTILE = {
    "huge": lambda gradient, _: jax.tree.map(lambda x: 1e15 * x, gradient),
    "not a number": lambda gradient, _: jax.tree.map(lambda x: x / (x[0, 0] > 0), gradient),
    "half precision": lambda gradient, _: jax.tree.map(lambda x: x.astype(jnp.float16), gradient),
    "a constant": lambda gradient, _: jax.tree.map(lambda x: 0 * x + 7, gradient),
}
GRADIENTS = np.random.default_rng(0).normal(size=(3, 6)) * [[1e-3], [1], [1e3]]


def summed(gradients, rule):
    trainer = toy(gradients, clip_norm=0.5, per_device_batch_size=4)
    recipe = dataclasses.replace(trainer.updater.recipe, clipping_rule=rule)
    trainer.updater = Updater(recipe, trainer.updater.layout)
    return noisy_sums(trainer)[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*RULES, *HOSTILE])
def test_whatever_a_rule_returns_a_record_adds_at_most_one_and_padding_nothing(name):
    rule = (RULES | HOSTILE)[name]
    alone = [summed(gradient[None], rule) for gradient in GRADIENTS]
    assert max(map(np.linalg.norm, alone)) <= 1 + 1e-5
    np.testing.assert_allclose(summed(GRADIENTS, rule), sum(alone), atol=1e-5)


def test_the_rule_is_what_is_summed():
    np.testing.assert_allclose(summed(GRADIENTS[:1], HOSTILE["a constant"]), 6**-0.5, rtol=1e-5)


@pytest.mark.parametrize("name", RULES)
def test_a_rule_still_descends_and_leaves_zero_alone(name):
    for gradient in GRADIENTS:
        assert summed(gradient[None], RULES[name]) @ gradient > 0
    assert not summed(np.zeros((1, 6)), RULES[name]).any()


def test_automatic_clipping_is_bu_et_als():
    for gradient in GRADIENTS:
        expected = gradient / (np.linalg.norm(gradient) + 0.01)
        np.testing.assert_allclose(summed(gradient[None], RULES["automatic"]), expected, rtol=1e-4)


def test_per_layer_clipping_gives_each_layer_an_equal_share():
    found = summed(np.array([[30, 40, 0, 0.1, 0, 0]]), RULES["per_layer"])
    np.testing.assert_allclose(found, [0.6 / 2**0.5, 0.8 / 2**0.5, 0, 0.2, 0, 0], rtol=1e-5)


def test_a_rule_cannot_hide_a_gradient_that_is_not_finite():
    """Else a NaN that has spread to the other records of a step would go unnoticed."""
    trainer = toy([[np.nan, 1], [3, 4]])
    recipe = dataclasses.replace(
        trainer.updater.recipe, clipping_rule=lambda found, _: jax.tree.map(jnp.nan_to_num, found)
    )
    trainer.updater = Updater(recipe, trainer.updater.layout)
    with trainer:
        assert trainer.update()["non_finite"] == 1


def test_nor_can_a_hook_that_makes_the_gradient():
    trainer = toy([[np.nan, 1], [3, 4]])
    zeros = {name: np.zeros((1, 1), np.float32) for name in ("a/w", "b/w")}
    recipe = dataclasses.replace(
        trainer.updater.recipe, record_gradient=lambda at: jax.tree.map(jnp.nan_to_num, at(zeros))
    )
    trainer.updater = Updater(recipe, trainer.updater.layout)
    with trainer:
        assert trainer.update()["non_finite"] == 1
