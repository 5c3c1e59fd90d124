"""Our figures for one step, on whole arrays, are those that dp-accounting finds point by point."""

import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld

from jax_privacy.core import one_step

STEPS = [(q, s) for q in (1e-6, 0.004, 0.33, 0.999, 1.0) for s in (0.05, 0.7, 3.0, 400.0)]


@pytest.mark.parametrize(("rate", "sigma"), STEPS)
def test_the_losses(rate, sigma):
    spacing = max(rate, 0.01) * (1 + 20 * sigma) / sigma**2 / 1000
    theirs = pld.from_gaussian_mechanism(
        sigma, sampling_prob=rate, value_discretization_interval=spacing
    ).self_compose(7)
    epsilons = np.linspace(0, theirs.get_epsilon_for_delta(1e-10), 9)
    ours = one_step.losses(rate, sigma, spacing).self_compose(7)
    np.testing.assert_allclose(
        *(each.get_delta_for_epsilon(epsilons) for each in (ours, theirs)), rtol=1e-4, atol=1e-14
    )
    for side in ("_pmf_add", "_pmf_remove"):
        deltas = [getattr(each, side).get_delta_for_epsilon(epsilons) for each in (ours, theirs)]
        np.testing.assert_allclose(*deltas, rtol=1e-4, atol=1e-14)


@pytest.mark.parametrize(("rate", "sigma"), STEPS)
def test_the_divergences(rate, sigma):
    theirs = dp_accounting.rdp.RdpAccountant()
    theirs.compose(dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(sigma)))
    np.testing.assert_allclose(one_step.divergences(rate, sigma), theirs.rdp, rtol=1e-7, atol=1e-14)
