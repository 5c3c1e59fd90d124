"""Batch schedules and correlated noise: what is accounted, and what the real updater then does."""

import dataclasses

import dp_accounting
import jax
import numpy as np
import pytest
import scipy.linalg

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core import mechanisms
from jax_privacy.core.plan import Plan
from jax_privacy.core.trainer import Trainer
from jax_privacy.runtime.devices import first_copy
from jax_privacy.settings import override
from jax_privacy.stages import bands
from jax_privacy.stages.solve import solve
from tests.toys import noisy_sums, toy

BANDED = mechanisms.of(bands=3)
# 1, 1/2 and 3/8, brought to length 1.
COEFFICIENTS = np.array([8, 4, 3]) / 89**0.5


def planned(changes):
    config = jax_privacy.base_config()
    settings = {"data.num_examples": 10_000, "training.batch_size": 100, "training.steps": 301}
    override(config, {**settings, "privacy.epsilon": 2.0, **changes})
    return jax_privacy.plan(config)


def directly(accountant, sigma, *stretches):
    kinds = {"rdp": dp_accounting.rdp.RdpAccountant, "pld": dp_accounting.pld.PLDAccountant}
    total = kinds[accountant]()
    for rate, steps in stretches:
        noise = dp_accounting.GaussianDpEvent(sigma)
        total.compose(dp_accounting.PoissonSampledDpEvent(rate, noise), steps)
    return total.get_epsilon(1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("accountant", ["rdp", "pld"])
@pytest.mark.parametrize(
    ("changes", "stretches"),
    [
        ({"training.batch_schedule": "100:2,250:8,900:16"}, [(0.01, 100), (0.02, 150), (0.08, 51)]),
        ({"training.batch_schedule": "{0: 0.5, 300: 4}"}, [(0.005, 300), (0.04, 1)]),
        ({"privacy.bands": 10}, [(0.1, 31)]),
        ({"privacy.bands": 100}, [(1.0, 4)]),
    ],
)
def test_epsilon_is_dp_accountings_own(accountant, changes, stretches):
    plan = planned({**changes, "privacy.accountant": accountant})
    expected = directly(accountant, plan.noise_multiplier, *stretches)
    assert plan.epsilon == pytest.approx(expected, rel=2e-3)
    assert 1.99 < plan.epsilon <= 2


@pytest.mark.parametrize("mechanism", [BANDED, mechanisms.of([(20, 3)])])
@pytest.mark.parametrize("field", ["steps", "batch_size"])
def test_the_most_that_fits_is_solved_for(mechanism, field):
    plan = solve(Plan(5000, 100, 60, 1.5, 1.0, 1e-5, "rdp", mechanism=mechanism), field, 2.0)
    more = dataclasses.replace(plan, **{field: getattr(plan, field) + 1})
    assert plan.epsilon <= 2 < more.epsilon


@pytest.mark.parametrize(("schedule", "steps"), [("", 250), ("50:4", 100)])
def test_epochs_count_the_scheduled_batches(schedule, steps):
    config = jax_privacy.base_config()
    config.data.num_examples, config.privacy.accountant = 10_000, "rdp"
    config.training.update(batch_size=100, epochs=2.5, batch_schedule=schedule)
    assert jax_privacy.plan(config).steps == steps


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"training.batch_schedule": "20:2,10:4"}, "rising order"),
        ({"training.batch_schedule": "20"}, "such as 2000:8"),
        ({"training.batch_schedule": "20:nan"}, "such as 2000:8"),
        ({"training.batch_schedule": "20:101"}, "but there are 10,000"),
        ({"training.batch_schedule": "20:2", "privacy.bands": 2}, "one batch size"),
        ({"privacy.bands": 101}, "at most N/B, which is 100"),
        ({"training.epochs": 2.0}, "follows from training.epochs"),
    ],
)
def test_what_cannot_be_accounted_is_refused(changes, words):
    with pytest.raises(UserError, match=words):
        planned(changes)


def test_a_scheduled_batch_is_drawn_and_divided_at_its_own_size():
    scheduled = mechanisms.of([(30, 4)])
    trainer = toy(np.eye(200), 20, steps=60, mechanism=scheduled, per_device_batch_size=128)
    sums = noisy_sums(trainer)
    np.testing.assert_allclose(sums, sums > 0.5, atol=1e-3)
    assert sums.reshape(2, -1).sum(axis=1) / 30 == pytest.approx([20, 80], rel=0.1)


def test_a_record_joins_only_at_its_cohorts_turns():
    trainer = toy(np.eye(120), 20, steps=90, mechanism=BANDED, per_device_batch_size=64)
    sums = noisy_sums(trainer)
    np.testing.assert_allclose(sums, sums > 0.5, atol=1e-3)
    by_cohort = (sums > 0.5).reshape(30, 3, 120).sum(axis=0)
    assert ((by_cohort > 0).sum(axis=0) == 1).all()
    assert by_cohort.max(axis=0).mean() / 30 == pytest.approx(3 * 20 / 120, abs=0.03)


def noise_of(stop=None):
    """Eight updates' noise, from a trainer that may be stopped and made anew."""
    trainer = toy(np.zeros((9, 40_000)), 1, sigma=2.0, steps=8, mechanism=BANDED)
    if stop is None:
        return noisy_sums(trainer)
    with trainer:
        for _ in range(stop):
            trainer.update()
    state = jax.tree.map(np.asarray, first_copy(trainer.state))
    return noisy_sums(Trainer(trainer.updater, trainer._records, trainer._secret, state))


def test_the_noise_has_the_planned_covariance():
    mixing = scipy.linalg.toeplitz([*COEFFICIENTS, 0, 0, 0, 0, 0], np.zeros(8))
    expected = 2.0**2 * np.linalg.inv(mixing.T @ mixing)
    np.testing.assert_allclose(np.cov(noise_of()), expected, atol=0.15)


def test_the_noise_goes_on_after_a_resume():
    np.testing.assert_allclose(noise_of(stop=5), noise_of()[5:], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch_size", "steps", "epsilon", "words"),
    [(4096, 875, 1.0, "would not help"), (512, 977, 8.0, "would leave 5")],
)
def test_plan_says_when_bands_would_help(batch_size, steps, epsilon, words):
    plan = solve(Plan(50_000, batch_size, steps, 1.0, 1.0, 1e-5), "noise_multiplier", epsilon)
    assert words in bands.advice(plan)
