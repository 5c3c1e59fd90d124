import dataclasses
import math

import mpmath
import numpy as np
import pytest
import scipy.fft
import scipy.optimize
import scipy.stats
from dp_accounting.pld import privacy_loss_distribution as pld
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jax_privacy.core.accounting import Event, Guarantee, account, round_up
from jax_privacy.core.composition import Composed
from jax_privacy.core.plan import Plan
from jax_privacy.errors import UserError
from jax_privacy.stages.solve import solve

PLAN = Plan(50_000, 4096, 875, 10.0, 1.0, 1e-5)
plans = st.builds(
    Plan,
    num_examples=st.just(10_000),
    batch_size=st.integers(1, 5_000),
    steps=st.integers(1, 3_000),
    noise_multiplier=st.floats(0.6, 50),
    clip_norm=st.just(1.0),
    delta=st.sampled_from([1e-5, 1e-7]),
    accountant=st.sampled_from(["pld", "rdp"]),
)


def gaussian_epsilon(sigma, delta):
    """The closed form for one Gaussian mechanism (Balle and Wang 2018)."""
    cdf = scipy.stats.norm.logcdf

    def excess(epsilon):
        upper, lower = 0.5 / sigma - epsilon * sigma, -0.5 / sigma - epsilon * sigma
        return math.exp(cdf(upper)) - math.exp(epsilon + cdf(lower)) - delta

    return scipy.optimize.brentq(excess, 0, 1e4)


@pytest.mark.parametrize(
    ("records", "batch", "sigma", "steps", "rdp", "pld"),
    [
        (50_000, 4096, 10, 875, 0.988, 0.903),
        (50_000, 16_384, 21.1, 250, 0.998, 0.912),
        (1000, 1000, 1, 1, 4.729, 4.377),
        (1000, 10, 1, 100, 1.214, 0.718),
        (1000, 80, 1, 100, 6.345, 5.613),
        (1000, 10, 1, 1000, 2.101, 1.828),
    ],
)
def test_known_epsilons(records, batch, sigma, steps, rdp, pld):
    for accountant, expected in (("rdp", rdp), ("pld", pld)):
        guarantee = Plan(records, batch, steps, sigma, 1.0, 1e-5, accountant).guarantee
        assert guarantee == Guarantee(pytest.approx(expected, abs=0.002), 1e-5, accountant)


def test_the_sampling_rate_is_exact():
    assert PLAN.sampling_rate == 0.08192


@pytest.mark.slow
@given(st.floats(0.5, 200), st.integers(1, 50))
def test_full_batches_are_never_below_the_closed_form(sigma, steps):
    exact = gaussian_epsilon(sigma / math.sqrt(steps), 1e-5)
    assert exact - 1e-9 <= Plan(10, 10, steps, sigma, 1.0, 1e-5).epsilon <= exact * 1.002


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda power: 10**power)


@pytest.mark.slow
@settings(max_examples=200)
@given(
    sigma=powers_of_ten(-2, 7),
    steps=powers_of_ten(0, 9).map(round),
    delta=powers_of_ten(-16, -0.001) | powers_of_ten(-300, -16),
    accountant=st.sampled_from(["pld", "rdp"]),
)
@example(sigma=300, steps=100_000, delta=1e-12, accountant="pld")
def test_at_rate_one_no_allowed_plan_is_below_the_closed_form(sigma, steps, delta, accountant):
    epsilon = mpmath.mpf(Plan(10, 10, steps, sigma, 1.0, delta, accountant).epsilon)
    with mpmath.workdps(60):
        mu = mpmath.sqrt(steps) / sigma
        upper, lower = (mpmath.ncdf(-epsilon / mu + sign * mu / 2) for sign in (1, -1))
        assert upper - mpmath.exp(epsilon) * lower <= delta


@pytest.mark.parametrize(
    ("rate", "sigma", "delta"), [(1.0, 2.6e6, 0.01), (1.0, 22_000.0, 0.5), (0.003, 200.0, 0.99)]
)
def test_a_billion_steps_at_a_large_delta_fit_in_memory(rate, sigma, delta, monkeypatch):
    def measure(_, size):
        raise MemoryError(size)

    monkeypatch.setattr(scipy.fft, "rfft", measure)
    with pytest.raises(MemoryError) as wanted:
        account([Event("updates", rate, sigma, 10**9)], delta, "pld")
    assert wanted.value.args[0] < 2**24


@pytest.mark.parametrize("rate", [1.0, 0.01])
def test_many_steps_compose_as_dp_accounting_does(rate):
    step = pld.from_gaussian_mechanism(
        100.0, value_discretization_interval=2.0**-12, sampling_prob=rate
    )
    ours, theirs = Composed([(rate, 100.0, 20_000)], 2.0**-12), step.self_compose(20_000)
    assert ours.epsilon(1e-5) == pytest.approx(theirs.get_epsilon_for_delta(1e-5))


def test_where_the_grid_rounds_too_much_another_figure_is_given():
    assert str(Plan(10, 10, 100_000, 300.0, 1.0, 1e-12).guarantee).startswith("ε = 7.666 ")
    assert Plan(10, 9, 100_000, 300.0, 1.0, 1e-10).guarantee.accountant == "rdp"


@pytest.mark.slow
@given(plans, st.sampled_from(["steps", "batch_size", "noise_multiplier"]))
def test_epsilon_grows_with_updates_and_batches_and_falls_with_noise(plan, field):
    doubled = dataclasses.replace(plan, **{field: getattr(plan, field) * 2})
    less, more = (doubled, plan) if field == "noise_multiplier" else (plan, doubled)
    assert 0 <= less.epsilon <= more.epsilon < math.inf
    assert plan.epsilon <= dataclasses.replace(plan, accountant="rdp").epsilon


@pytest.mark.parametrize("accountant", ["pld", "rdp"])
def test_other_mechanisms_are_paid_for(accountant):
    half = Event("parent", 0.01, 1.0, 500)
    child = Plan(1000, 10, 500, 1.0, 1.0, 1e-5, accountant, others=(half,))
    assert child.epsilon == pytest.approx({"pld": 1.828, "rdp": 2.101}[accountant], abs=0.002)
    assert child.guarantee_after(0) == account([half], 1e-5, accountant)
    assert Plan.from_json(child.as_json()) == child


@pytest.mark.slow
@pytest.mark.parametrize("accountant", ["pld", "rdp"])
@pytest.mark.parametrize("target", [0.02, 1.0, 8.0, 100.0])
def test_solving_for_noise_lands_just_within_the_target(target, accountant):
    plan = solve(dataclasses.replace(PLAN, accountant=accountant), "noise_multiplier", target)
    assert 0.99 * target <= plan.epsilon <= target


@pytest.mark.slow
@pytest.mark.parametrize("accountant", ["pld", "rdp"])
@pytest.mark.parametrize("field", ["steps", "batch_size"])
def test_solving_for_a_count_gives_the_last_within_budget(field, accountant):
    plan = solve(dataclasses.replace(PLAN, accountant=accountant), field, 1.5)
    one_more = dataclasses.replace(plan, **{field: getattr(plan, field) + 1})
    assert plan.epsilon <= 1.5 < one_more.epsilon


def test_the_batch_size_stops_at_all_the_records():
    assert solve(Plan(100, 1, 1, 10.0, 1.0, 1e-5), "batch_size", 5.0).batch_size == 100


@pytest.mark.parametrize(
    ("field", "target"),
    [("noise_multiplier", 1e-9), ("noise_multiplier", 1e12), ("steps", 1e-4), ("steps", 1e12)],
)
def test_targets_out_of_reach_are_refused(field, target):
    with pytest.raises(UserError, match=r"privacy\.epsilon is"):
        solve(dataclasses.replace(PLAN, delta=1e-9), field, target)


@pytest.mark.parametrize("change", [{"noise_multiplier": 0.1}, {"delta": 1e-20}])
def test_the_fallback_accountant_is_named(change):
    guarantee = dataclasses.replace(PLAN, **change).guarantee
    assert guarantee.accountant == "rdp"
    assert 1 < guarantee.epsilon < math.inf
    assert "rdp" in str(guarantee)


def test_no_updates_cost_nothing_and_no_noise_costs_everything():
    assert dataclasses.replace(PLAN, steps=0).epsilon == 0
    noiseless = dataclasses.replace(PLAN, noise_multiplier=0.0)
    assert noiseless.epsilon == math.inf
    assert noiseless.as_json()["epsilon"] is None


@pytest.mark.parametrize(
    "change",
    [
        *(
            {field: value}
            for field in (
                "num_examples",
                "batch_size",
                "steps",
                "noise_multiplier",
                "clip_norm",
                "delta",
            )
            for value in (math.nan, math.inf, -1)
        ),
        {"delta": 1.0},
        {"delta": 0.0},
        {"clip_norm": 0.0},
        {"clip_norm": 1e-30},
        {"clip_norm": None},
        {"batch_size": 0},
        {"batch_size": 50_001},
        {"steps": 1.5},
        {"accountant": "gdp"},
    ],
    ids=str,
)
def test_an_invalid_plan_cannot_be_made(change):
    with pytest.raises(UserError):
        dataclasses.replace(PLAN, **change)


@given(st.floats(0, 1e12))
def test_epsilon_is_printed_rounded_up(epsilon):
    assert epsilon <= float(round_up(epsilon)) <= epsilon + 0.0011


def test_a_guarantee_is_printed_whole():
    assert str(Guarantee(0.9021, 1e-5, "pld")) == "ε = 0.903 (δ = 1e-05, pld)"
    assert round_up(1.0) == "1.000"
    assert round_up(0.00012301) == "0.000124"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(50))
def test_agrees_with_an_independent_accountant(seed):
    from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant

    generator = np.random.default_rng(seed)
    batch, steps = (int(10 ** generator.uniform(*span)) for span in ((2, 3.7), (1, 3.3)))
    sigma = generator.uniform(1, 4) * max(0.8, batch / 20_000 * math.sqrt(steps))
    plan = Plan(20_000, batch, steps, sigma, 1.0, 10 ** -generator.uniform(5, 7))
    mechanism = PoissonSubsampledGaussianMechanism(plan.sampling_rate, sigma)
    other = PRVAccountant([mechanism], 0.01, plan.delta / 1000, max_self_compositions=[steps])
    lower, estimate, _ = other.compute_epsilon(plan.delta, [steps])
    assert lower <= plan.epsilon == pytest.approx(estimate, abs=0.003)
