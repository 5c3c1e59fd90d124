import dp_accounting
import numpy as np
import pytest
import scipy.stats
from dp_accounting import rdp

from jax_privacy import UserError
from jax_privacy.core import tradeoff
from jax_privacy.core.accounting import Event, Selection, account
from jax_privacy.core.plan import Plan
from jax_privacy.jobs.audit.bound import least_false_positive_rate


def test_mu_is_the_published_one():
    """Published: 1.5686, with a gap of 0.0010. Our coarser grid can only raise both."""
    mu, gap = tradeoff.gaussian_dp([Event("", 0.328, 9.4, 2000)])
    assert 1.5686 <= mu <= 1.5686 * 1.002
    assert 0.001 <= gap <= 0.001 + (mu - 1.5686) / 5


def test_mu_of_full_batches_is_the_closed_form():
    assert tradeoff.gaussian_dp([Event("", 1.0, 5.0, 9), Event("", 1.0, 5.0, 16)]) == (1, 0)
    assert tradeoff.gaussian_dp([Event("", 0.5, 0.0, 1)]) is None


@pytest.mark.parametrize(
    "events",
    [
        [Event("", 0.01, 0.8, 10)],
        [Event("", 0.3, 4.0, 100), Event("", 1.0, 9.0, 1)],
        [Event("", 0.001, 1.0, 100_000)],
        [Selection("", ((Event("", 1.0, 3.0, 1),),), 10.0)],
    ],
)
def test_no_test_beats_the_curve_of_mu(events):
    rates, normal = np.geomspace(1e-4, 0.9, 30), scipy.stats.norm
    mu, _ = tradeoff.gaussian_dp(events)
    best = tradeoff.Profile.of(events, 1e-8).best_true_positive_rates(rates)
    assert (best <= 1.001 * normal.cdf(normal.ppf(rates) + mu)).all()


def test_the_least_false_positive_rate_undoes_the_best_true_one():
    profile = tradeoff.Profile.of([Event("", 0.3, 2.0, 10)], 1e-8)
    rates = np.array([1e-3, 0.1, 0.7])
    found = (least_false_positive_rate(profile, x) for x in profile.best_true_positive_rates(rates))
    assert list(found) == pytest.approx(rates)


def test_a_selection_is_dp_accountings_and_pays_for_its_worst_candidate():
    costly, cheap = (Event("", 0.082, 4.0, 875),), (Event("", 0.082, 40.0, 875),)
    step = dp_accounting.PoissonSampledDpEvent(0.082, dp_accounting.GaussianDpEvent(4.0))
    theirs = rdp.RdpAccountant().compose(
        dp_accounting.dp_event.RepeatAndSelectDpEvent(
            dp_accounting.SelfComposedDpEvent(step, 875), 10, np.inf
        )
    )
    for candidates in ((costly,), (cheap, costly)):
        found = account([Selection("", candidates, 10.0)], 1e-5, "pld")
        assert (found.epsilon, found.accountant) == (pytest.approx(theirs.get_epsilon(1e-5)), "rdp")


def test_a_run_cannot_borrow_a_selection_that_it_is_not_part_of():
    selection = Selection("search", ((Event("training", 0.1, 4.0, 5),),), 10.0)
    plan = Plan(100, 10, 5, 4.0, 1.0, 1e-5, selection=selection)
    assert Plan.from_json(plan.as_stored()) == plan
    with pytest.raises(UserError, match="not one of the candidates"):
        Plan(100, 10, 5, 2.0, 1.0, 1e-5, selection=selection)
