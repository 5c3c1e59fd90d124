"""Our figures for one step, on whole arrays, are those that dp-accounting finds point by point."""

import copy
import functools

import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld

from jax_privacy.core import accounting, one_step
from jax_privacy.core.accounting import Event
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


@pytest.mark.parametrize("steps", [1, 3000])
@pytest.mark.parametrize(("rate", "sigma"), STEPS)
def test_epsilon_and_delta_from_the_divergences(rate, sigma, steps):
    events, theirs = [Event("", rate, sigma, steps)], dp_accounting.rdp.rdp_privacy_accountant
    given = (theirs.DEFAULT_RDP_ORDERS, accounting.divergences(events))
    for delta in (0.5, 1e-2, 1e-5, 1e-12, 1e-300):
        expected = theirs.compute_epsilon(*given, delta)[0]
        assert accounting.account(events, delta, "rdp").epsilon == pytest.approx(expected, 1e-9, 0)
    epsilons = np.array([0, 0.01, 1, 8, 400])
    expected = [theirs.compute_delta(*given, each)[0] for each in epsilons]
    # Theirs takes 1 − exp(−x) as it stands, which loses digits for a tiny divergence.
    np.testing.assert_allclose(accounting.rdp_deltas(events, epsilons), expected, 1e-7, 1e-9)
    np.testing.assert_allclose(accounting.rdp_deltas(events, epsilons[2:]), expected[2:], 1e-6)


@pytest.mark.parametrize("delta", [0.3, 1e-5, 1e-11, 1e-40, 1e-320])
@pytest.mark.parametrize("epsilon", [1e-4, 0.02, 1, 8, 300])
def test_one_gaussian_mechanism(epsilon, delta):
    with np.errstate(divide="ignore"):
        sigma = dp_accounting.get_sigma_gaussian(epsilon, delta)
    assert accounting.sigma_for(epsilon, delta) == pytest.approx(sigma, rel=1e-8)
    if delta < 1e-10:  # There the closed form gives the figure.
        found = accounting.account([Event("", 1.0, sigma, 1)], delta, "pld").epsilon
        assert epsilon <= found <= epsilon * (1 + 2e-6)


def test_the_least_number_is_rounded_up_and_may_be_zero():
    for bound in (1e-12, 0.1, 3.0, 1e15):
        assert bound <= accounting.least(lambda x, b=bound: np.array(x >= b)) < bound * (1 + 1e-14)
    assert accounting.account([Event("", 1.0, 1e7, 1)], 0.01, "pld").epsilon == 0


def test_a_tiny_sigma_is_not_taken_for_none():
    assert accounting.sigma_for(1e41, 1e-5) == pytest.approx((2e41) ** -0.5, rel=1e-6, abs=0)


# The true figures were worked out to 80 digits.
@pytest.mark.parametrize(
    ("sigma", "delta", "true"), [(0.035, 1 - 1e-13, 197.0437), (0.04, 1 - 1e-12, 135.46477)]
)
def test_rounding_near_a_delta_of_one_does_not_lower_epsilon(sigma, delta, true):
    assert accounting.account([Event("", 1.0, sigma, 1)], delta, "pld").epsilon >= true


@pytest.mark.parametrize("accountant", accounting.ACCOUNTANTS)
@pytest.mark.parametrize("rate", [0.01, 1.0])
def test_one_sum_without_noise_leaves_no_guarantee_wherever_it_stands(rate, accountant):
    bare, noisy = Event("", rate, 0, 100), Event("", 1.0, 1.0, 100)
    chosen = accounting.Selection("", ((noisy,), (bare,)), 10)
    for events in ([bare], [noisy, bare], [chosen], [noisy, chosen]):
        assert accounting.account(events, 1e-5, accountant).epsilon == np.inf
        assert accounting.account(events, 1e-5, accountant).accountant == accountant
        assert (accounting.rdp_deltas(events, np.array([0.0, 100.0])) == 1).all()
