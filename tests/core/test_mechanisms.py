"""What every mechanism must do, for its accounting to be that of its sampling and noise."""

import dataclasses

import numpy as np
import pytest
import scipy.stats

from jax_privacy.core.mechanisms import of
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret

MECHANISMS = {
    "plain": of(),
    "scheduled": of(schedule=[(50, 0.5), (150, 2)]),
    "with a noise schedule": of(schedule=[(50, 0.5)], noise_schedule=[(20, 2), (150, 0.7)]),
    "banded": of(bands=4),
}
SECRET, OTHER = Secret.from_seed(0), Secret.from_seed(1)


@pytest.fixture(params=MECHANISMS)
def plan(request):
    return Plan(1000, 100, 200, 3.0, 1.0, 1e-5, "rdp", mechanism=MECHANISMS[request.param])


@pytest.mark.parametrize("draw", [Plan.sample, Plan.noise])
def test_a_draw_depends_on_the_secret_and_the_step_and_on_nothing_drawn_before(plan, draw):
    first = draw(plan, SECRET, 5, 1000)
    assert not np.array_equal(first, draw(plan, OTHER, 5, 1000))
    assert not np.array_equal(first, draw(plan, SECRET, 6, 1000))
    assert np.array_equal(first, draw(dataclasses.replace(plan), SECRET, 5, 1000))


def test_a_batch_holds_each_record_once_and_a_new_record_changes_no_other(plan):
    for step in range(20):
        before, after = (plan.sample(SECRET, step, count) for count in (1000, 1001))
        assert (np.diff(after) > 0).all()
        assert np.array_equal(before, after[after < 1000])


def test_batches_have_the_expected_size_and_no_record_is_drawn_more_than_is_accounted(plan):
    joined = np.concatenate([plan.sample(SECRET, step, 1000) for step in range(plan.steps)])
    assert plan.examples == sum(map(plan.batch_size_at, range(plan.steps)))
    assert len(joined) == pytest.approx(plan.examples, rel=0.02)
    rates = np.concatenate([[each.sampling_rate] * each.steps for each in plan.events])
    assert np.bincount(joined).max() <= scipy.stats.binom(len(rates), rates.mean()).isf(1e-6)
    assert len(joined) / 1000 <= 1.02 * rates.sum()


def test_there_is_no_less_noise_than_is_accounted(plan):
    assert np.linalg.norm(plan.mechanism.coefficients) == pytest.approx(1)
    for step, event in ((0, plan.events[0]), (199, plan.events[-1])):
        noise = plan.noise(SECRET, step, 100_000)
        assert (noise.dtype, noise.shape) == (np.float32, (100_000,))
        assert noise.std() > 0.99 * event.noise_multiplier


def test_epsilon_starts_at_zero_and_grows_with_the_updates(plan):
    spent = [plan.guarantee_after(steps).epsilon for steps in (0, 1, 100, 200)]
    assert 0 == spent[0] < spent[1] < spent[2] < spent[3] == plan.epsilon


def test_a_stored_plan_keeps_its_mechanism(plan):
    assert Plan.from_json(plan.as_json()) == plan
