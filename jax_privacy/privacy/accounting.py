"""The ε of a sequence of Poisson-sampled Gaussian mechanisms, by dp-accounting.

Neighbouring data sets differ by adding or removing one record.
"""

import collections
import contextlib
import dataclasses
import decimal
import functools
import logging
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

import dp_accounting
import numpy as np
from dp_accounting.pld import privacy_loss_distribution as pld
from dp_accounting.rdp import rdp_privacy_accountant as rdp

from jax_privacy.errors import UserError

ACCOUNTANTS = ("pld", "rdp")
NOISE_RANGE = (0.01, 1e7)
MOST_STEPS = 10**9

# Past these, rounding in the PLD's Fourier transforms is no longer far below δ, and its ε can be
# too small. The rounding grows with the number of steps.
_SMALLEST_PLD_DELTA = 1e-10
_SMALLEST_PLD_DELTA_PER_STEP = 1e-14
_LARGEST_PLD_EPSILON = 500.0
# Any grid gives an upper bound. This many points keep it tight and take a fraction of a second.
_GRID_POINTS = 20_000


@dataclasses.dataclass(frozen=True)
class Event:
    """`steps` noisy sums of vectors of norm at most 1, each over a fresh Poisson sample."""

    name: str
    sampling_rate: float
    noise_multiplier: float
    steps: int

    def __post_init__(self) -> None:
        low, high = NOISE_RANGE
        if not (self.noise_multiplier == 0 or low <= self.noise_multiplier <= high):
            raise UserError(
                f"The noise_multiplier of {self.name} is {self.noise_multiplier}. "
                f"It must lie between {low:g} and {high:g}."
            )
        if not 0 < self.sampling_rate <= 1:
            raise UserError(
                f"The sampling rate of {self.name} is {self.sampling_rate}. It must lie in (0, 1]."
            )
        if not (isinstance(self.steps, numbers.Integral) and 0 <= self.steps <= MOST_STEPS):
            raise UserError(
                f"The steps of {self.name} are {self.steps}. "
                f"They must be a whole number from 0 to {MOST_STEPS:,}."
            )


class GuaranteeJson(TypedDict):
    # None where there is no guarantee, since JSON has no infinity.
    epsilon: float | None
    delta: float
    accountant: str


@dataclasses.dataclass(frozen=True)
class Guarantee:
    """(ε, δ)-differential privacy, with the accountant that really gave the figure."""

    epsilon: float
    delta: float
    accountant: str

    def __str__(self) -> str:
        return f"ε = {round_up(self.epsilon)} (δ = {self.delta}, {self.accountant})"

    def as_json(self) -> GuaranteeJson:
        epsilon = self.epsilon if math.isfinite(self.epsilon) else None
        return {"epsilon": epsilon, "delta": self.delta, "accountant": self.accountant}

    @classmethod
    def from_json(cls, record: GuaranteeJson) -> "Guarantee":
        epsilon = math.inf if record["epsilon"] is None else record["epsilon"]
        return cls(epsilon, record["delta"], record["accountant"])


def round_up(epsilon: float) -> str:
    """Three decimals, or three digits of a small ε; never less than the true value."""
    if math.isinf(epsilon):
        return "infinity"
    exact = decimal.Decimal(repr(float(epsilon)))
    last_place = decimal.Decimal(1).scaleb(min(-3, exact.adjusted() - 2))
    return f"{exact.quantize(last_place, decimal.ROUND_CEILING):f}"


def check_accounting(delta: float, accountant: str) -> None:
    if not 0 < delta < 1:
        raise UserError(f"privacy.delta is {delta}. It must lie in (0, 1), and below 1/N.")
    if accountant not in ACCOUNTANTS:
        raise UserError(f"privacy.accountant is {accountant!r}. Choose 'pld' or 'rdp'.")


def account(events: Sequence[Event], delta: float, accountant: str) -> Guarantee:
    """Composes the events. Where PLD cannot give a sound and tighter figure, RDP's stands."""
    check_accounting(delta, accountant)
    used = [event for event in events if event.steps > 0]
    if not used:
        return Guarantee(0.0, delta, accountant)
    if any(event.noise_multiplier == 0 for event in used):
        return Guarantee(math.inf, delta, accountant)
    by_rdp = _rdp_epsilon(used, delta)
    if accountant == "pld" and (by_pld := _pld_epsilon(used, delta, by_rdp)) <= by_rdp:
        return Guarantee(by_pld, delta, "pld")
    return Guarantee(by_rdp, delta, "rdp")


def pooled(events: Iterable[Event], name: str) -> list[Event]:
    """The same composition, as one event for each sampling rate and σ."""
    steps: collections.Counter[tuple[float, float]] = collections.Counter()
    for each in events:
        steps[each.sampling_rate, each.noise_multiplier] += each.steps
    return [Event(name, *kind, count) for kind, count in sorted(steps.items())]


def grid_is_sound(events: Sequence[Event], delta: float) -> bool:
    """Whether `loss_distribution` can be trusted down to this δ."""
    steps = sum(each.steps for each in events)
    return delta >= max(_SMALLEST_PLD_DELTA, steps * _SMALLEST_PLD_DELTA_PER_STEP)


def _pld_epsilon(events: Sequence[Event], delta: float, by_rdp: float) -> float:
    """The PLD accountant's ε, or infinity where it has no sound figure."""
    if by_rdp > _LARGEST_PLD_EPSILON:
        return math.inf
    by_grid = math.inf
    if grid_is_sound(events, delta):
        by_grid = float(loss_distribution(events, by_rdp).get_epsilon_for_delta(delta))
    if any(each.sampling_rate < 1 for each in events):
        return by_grid
    # With no sampling they are one Gaussian mechanism, whose privacy loss has a closed form. The
    # factor covers that form's rounding. The grid's figure stands where it is sound, so that
    # stored statements still work out.
    sigma = sum(each.steps / each.noise_multiplier**2 for each in events) ** -0.5
    exact = float(dp_accounting.get_epsilon_gaussian(sigma, delta, tol=1e-18)) * (1 + 1e-6)
    return by_grid if exact <= by_grid < math.inf else exact


def loss_distribution(events: Sequence[Event], rough_epsilon: float) -> pld.PrivacyLossDistribution:
    """The composed privacy loss, rounded pessimistically to a grid that suits its size."""
    span = max(rough_epsilon, *map(_largest_loss_of_one_step, events))
    # A power of two, so that nearby questions share one cached step.
    spacing = 2.0 ** math.ceil(math.log2(max(span / _GRID_POINTS, 1e-9)))
    composed = [
        _pld_of_one_step(each.sampling_rate, each.noise_multiplier, spacing).self_compose(
            each.steps
        )
        for each in events
    ]
    return functools.reduce(lambda first, second: first.compose(second), composed)


def _largest_loss_of_one_step(event: Event) -> float:
    sigma = event.noise_multiplier
    ten_deviations_out = (1 + 20 * sigma) / (2 * sigma**2)
    if event.sampling_rate == 1 or ten_deviations_out > 500:
        return ten_deviations_out
    return math.log1p(event.sampling_rate * math.expm1(ten_deviations_out))


@functools.lru_cache(maxsize=32)
def _pld_of_one_step(rate: float, sigma: float, spacing: float) -> pld.PrivacyLossDistribution:
    return pld.from_gaussian_mechanism(
        sigma, sampling_prob=rate, value_discretization_interval=spacing, pessimistic_estimate=True
    )


def _rdp_epsilon(events: Sequence[Event], delta: float) -> float:
    total = sum(
        each.steps * _rdp_of_one_step(each.sampling_rate, each.noise_multiplier) for each in events
    )
    return float(rdp.compute_epsilon(rdp.DEFAULT_RDP_ORDERS, total, delta)[0])


@functools.lru_cache(maxsize=256)
def _rdp_of_one_step(rate: float, sigma: float) -> np.ndarray:
    accountant = rdp.RdpAccountant(rdp.DEFAULT_RDP_ORDERS)
    with _without_convergence_warnings():
        accountant.compose(
            dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(sigma))
        )
    # Rounding can make a tiny divergence zero or negative, which would read as ε = 0.
    return np.maximum(accountant.rdp, 1e-15)


@contextlib.contextmanager
def _without_convergence_warnings() -> Iterator[None]:
    """An order whose series does not converge is left out, which is safe, but is logged."""

    def is_news(record: logging.LogRecord) -> bool:
        return "failed to converge" not in str(record.msg)

    logging.getLogger("absl").addFilter(is_news)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_news)
