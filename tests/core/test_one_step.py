"""Our figures for one step, on whole arrays, are those that dp-accounting finds point by point."""

import copy
import functools

import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld

from jax_privacy.core import one_step
from jax_privacy.core.composition import Composed

STEPS = [(q, s) for q in (1e-6, 0.004, 0.33, 0.999, 1.0) for s in (0.05, 0.7, 3.0, 400.0)]


@pytest.mark.parametrize(("rate", "sigma"), STEPS)
def test_the_losses(rate, sigma):
    spacing = max(rate, 0.01) * (1 + 20 * sigma) / sigma**2 / 1000
    theirs = pld.from_gaussian_mechanism(
        sigma, sampling_prob=rate, value_discretization_interval=spacing
    ).self_compose(7)
    epsilons = np.linspace(0, theirs.get_epsilon_for_delta(1e-10), 9)
    ours = Composed([(rate, sigma, 7)], spacing)
    expected = theirs.get_delta_for_epsilon(epsilons := epsilons.clip(max=500))
    np.testing.assert_allclose(ours.deltas(epsilons), expected, rtol=1e-4, atol=1e-14)
    if (epsilon := theirs.get_epsilon_for_delta(1e-7)) < 500:
        assert ours.epsilon(1e-7) == pytest.approx(epsilon, rel=1e-5)
    for at, side in enumerate((theirs._pmf_remove, theirs._pmf_add)[: 1 + (rate < 1)]):
        alone = copy.copy(ours)
        alone._sides = [ours._sides[at]]
        expected = side.get_delta_for_epsilon(epsilons)
        np.testing.assert_allclose(alone.deltas(epsilons), expected, rtol=1e-4, atol=1e-14)


@pytest.mark.parametrize("seed", range(6))
def test_several_events_compose_as_they_do_one_after_another(seed):
    generator = np.random.default_rng(seed)
    rates, steps = generator.choice([0.002, 0.05, 0.4, 1], 4), generator.integers(1, 60, 4)
    events = list(zip(rates, 1 + 12 * rates * generator.random(4), steps.tolist(), strict=True))
    parts = [
        pld.from_gaussian_mechanism(
            s, sampling_prob=q, value_discretization_interval=0.01
        ).self_compose(n)
        for q, s, n in events
    ]
    theirs, ours = functools.reduce(lambda a, b: a.compose(b), parts), Composed(events, 0.01)
    for delta in (0.9, 1e-2, 1e-5, 1e-9):
        assert ours.epsilon(delta) == pytest.approx(theirs.get_epsilon_for_delta(delta), rel=1e-5)
    assert ours.epsilon(1e-16) == np.inf


@pytest.mark.parametrize(("rate", "sigma"), STEPS)
def test_the_divergences(rate, sigma):
    theirs = dp_accounting.rdp.RdpAccountant()
    theirs.compose(dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(sigma)))
    np.testing.assert_allclose(one_step.divergences(rate, sigma), theirs.rdp, rtol=1e-7, atol=1e-14)
