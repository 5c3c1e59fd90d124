"""The ε of Poisson-sampled Gaussian mechanisms, and of choices among them.

Neighbouring data sets differ by adding or removing one record.
"""

import collections
import dataclasses
import decimal
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

import numpy as np

from jax_privacy.core import one_step
from jax_privacy.core.composition import Composed
from jax_privacy.core.one_step import ORDERS, gaussian_deltas
from jax_privacy.errors import UserError

ACCOUNTANTS = ("pld", "rdp")
NOISE_RANGE = (0.01, 1e7)
MOST_STEPS = 10**9

# Past these, rounding in the PLD accountant is no longer far below δ and 1 − δ, and its ε can be
# too small. The rounding grows with the number of steps.
_SMALLEST_PLD_DELTA = 1e-10
_SMALLEST_PLD_DELTA_PER_STEP = 1e-14
_LARGEST_PLD_DELTA = 0.999
# Above this ε, the PLD accountant is slow.
_LARGEST_PLD_EPSILON = 500.0
# Any grid gives an upper bound. This many points keep it tight and take a fraction of a second.
_GRID_POINTS = 20_000
_MOST_COMPOSED_POINTS = 2**22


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


@dataclasses.dataclass(frozen=True)
class Selection:
    """The best of a Poisson number of runs, which stays secret (Papernot and Steinke 2022).

    Each run is one of `candidates`, drawn independently.
    """

    name: str
    candidates: tuple[tuple[Event, ...], ...]
    mean_runs: float

    def __post_init__(self) -> None:
        if not (self.candidates and 1 <= self.mean_runs < math.inf):
            raise UserError(f"{self.name} needs candidates, and a mean of one run or more.")


Spend = Event | Selection


def spend_from_json(fields: dict[str, Any]) -> Spend:
    if "candidates" not in fields:
        return Event(**fields)
    candidates = tuple(tuple(Event(**each) for each in run) for run in fields["candidates"])
    return Selection(**{**fields, "candidates": candidates})


def spend_as_json(spend: Spend) -> dict[str, Any]:
    fields = dataclasses.asdict(spend)
    if isinstance(spend, Selection):
        fields["candidates"] = [list(run) for run in fields["candidates"]]
    return fields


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


def account(events: Sequence[Spend], delta: float, accountant: str) -> Guarantee:
    """Composes the events. Where PLD cannot give a sound and tighter figure, RDP's stands."""
    check_accounting(delta, accountant)
    # Pooled, so that the same events give the same figure however they are listed.
    return _account(tuple(pooled(events)), delta, accountant)


# A run's plan, its statement and its report ask the same questions.
@functools.lru_cache(maxsize=1024, typed=True)
def _account(events: tuple[Spend, ...], delta: float, accountant: str) -> Guarantee:
    if not events:
        return Guarantee(0.0, delta, accountant)
    by_rdp = _rdp_epsilon(divergences(events), delta)
    if accountant == "pld" and (by_pld := _pld_epsilon(events, delta, by_rdp)) <= by_rdp:
        return Guarantee(by_pld, delta, "pld")
    return Guarantee(by_rdp, delta, "rdp")


def pooled(events: Iterable[Spend], name: str = "the runs") -> list[Spend]:
    """The same composition, with one event for each sampling rate and σ."""
    sums, selections = _by_kind(events)
    steps: collections.Counter[tuple[float, float]] = collections.Counter()
    for each in sums:
        steps[each.sampling_rate, each.noise_multiplier] += each.steps
    return [*(Event(name, *kind, count) for kind, count in sorted(steps.items())), *selections]


def _by_kind(events: Iterable[Spend]) -> tuple[list[Event], list[Selection]]:
    events = list(events)
    sums = [each for each in events if isinstance(each, Event) and each.steps]
    return sums, [each for each in events if isinstance(each, Selection)]


def for_the_grid(events: Sequence[Spend], delta: float) -> list[Event]:
    """The events, if `loss_distribution` can compose them soundly down to this δ; or else none."""
    sums, selections = _by_kind(events)
    return sums if delta >= smallest_grid_delta(sums) and not selections else []


def smallest_grid_delta(events: Sequence[Event]) -> float:
    steps = sum(each.steps for each in events)
    return max(_SMALLEST_PLD_DELTA, steps * _SMALLEST_PLD_DELTA_PER_STEP)


def gaussian_sigma(events: Sequence[Spend]) -> float | None:
    """With no sampling, events compose to one Gaussian mechanism, with this σ."""
    sums, selections = _by_kind(events)
    if selections or not sums or any(x.sampling_rate < 1 or not x.noise_multiplier for x in sums):
        return None
    return float(sum(each.steps / each.noise_multiplier**2 for each in sums) ** -0.5)


@functools.lru_cache(maxsize=256)
def sigma_for(epsilon: float, delta: float) -> float:
    """The σ at which one Gaussian mechanism, with no sampling, spends exactly this."""
    return least(lambda sigma: gaussian_deltas(1 / sigma, epsilon, unit=delta) <= 1)


@np.errstate(all="ignore")
def least(holds: Callable[[float], np.ndarray]) -> float:
    """The number from which all of `holds` is true, rounded up. It may be 0."""
    low, high = 1e-30, 1e30
    for _ in range(60):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle).all() else (middle, high)
    # NumPy's zero, because `holds` may divide by it, and Python's would raise an error.
    return 0.0 if holds(np.float64(0)).all() else high


def _pld_epsilon(events: Sequence[Spend], delta: float, by_rdp: float) -> float:
    """The PLD accountant's ε, or infinity where it has no sound figure."""
    if by_rdp > _LARGEST_PLD_EPSILON or delta > _LARGEST_PLD_DELTA:
        return math.inf
    by_grid = math.inf
    if sums := for_the_grid(events, delta):
        by_grid = loss_distribution(sums, by_rdp).epsilon(delta)
    if (sigma := gaussian_sigma(events)) is None:
        return by_grid
    # The factor covers the closed form's rounding. The grid's figure stands where it is sound, so
    # that stored statements still work out.
    exact = least(lambda epsilon: gaussian_deltas(1 / sigma, epsilon, unit=delta) <= 1) * (1 + 1e-6)
    return by_grid if exact <= by_grid < math.inf else exact


def loss_distribution(events: Sequence[Event], rough_epsilon: float) -> Composed:
    """The composed privacy loss, rounded pessimistically to a grid that suits its size."""
    span = max(rough_epsilon, *map(_largest_loss_of_one_step, events))
    finest = max(span / _GRID_POINTS, 1e-9, *map(_finest_spacing_that_fits, events))
    # A power of two, so that nearby questions share one cached step.
    return _composed(tuple(events), 2.0 ** math.ceil(math.log2(finest)))


def _finest_spacing_that_fits(event: Event) -> float:
    """The composed range that is kept is about the loss's variance over one step's range.

    With many steps and a large δ, that is far wider than ε, and could fill the memory.
    """
    # The divergence of order 2 stands in for the variance, which it equals without sampling.
    variance = float(divergences([event])[ORDERS == 2][0])
    return variance / _largest_loss_of_one_step(event) / _MOST_COMPOSED_POINTS


@functools.lru_cache(maxsize=2)
def _composed(events: tuple[Event, ...], spacing: float) -> Composed:
    return Composed([(x.sampling_rate, x.noise_multiplier, x.steps) for x in events], spacing)


def _largest_loss_of_one_step(event: Event) -> float:
    sigma = event.noise_multiplier
    ten_deviations_out = (1 + 20 * sigma) / (2 * sigma**2)
    if event.sampling_rate == 1 or ten_deviations_out > 500:
        return ten_deviations_out
    return math.log1p(event.sampling_rate * math.expm1(ten_deviations_out))


def rdp_deltas(events: Sequence[Spend], epsilons: np.ndarray) -> np.ndarray:
    """The δ that goes with each ε, by the RDP accountant."""
    return _deltas(divergences(events), epsilons)


def _deltas(by_order: np.ndarray, epsilons: np.ndarray) -> np.ndarray:
    logs = (ORDERS - 1) * (by_order + added_to_divergences(1) - epsilons[:, None])
    return np.asarray(np.minimum(np.exp(logs.min(axis=1).clip(max=0)), _delta_at_zero(by_order)))


def _rdp_epsilon(by_order: np.ndarray, delta: float) -> float:
    found = max(float(np.min(by_order + added_to_divergences(delta))), 0.0)
    return found if delta <= _delta_at_zero(by_order) else 0.0


def added_to_divergences(delta: float) -> np.ndarray:
    """What turns the divergence at each order into an ε (Canonne, Kamath and Steinke 2020)."""
    return np.asarray(np.log1p(-1 / ORDERS) - (math.log(delta) + np.log(ORDERS)) / (ORDERS - 1))


def _delta_at_zero(by_order: np.ndarray) -> float:
    """By Bretagnolle and Huber's inequality, since each order's divergence is at least the KL."""
    return math.sqrt(-math.expm1(-by_order.min()))


def divergences(events: Sequence[Spend]) -> np.ndarray:
    """The Rényi divergence at each of `ORDERS`."""
    sums, selections = _by_kind(events)
    parts = [x.steps * one_step.divergences(x.sampling_rate, x.noise_multiplier) for x in sums]
    return sum([*parts, *map(_rdp_of_selection, selections)], np.zeros(len(ORDERS)))


@functools.lru_cache(maxsize=32)
def _rdp_of_selection(selection: Selection) -> np.ndarray:
    """Their Theorem 6. dp-accounting has it too, but only for candidates that are all alike."""
    # A mixture of runs diverges no more than the worst of them.
    one = np.max([divergences(run) for run in selection.candidates], axis=0)
    above_one, mean = ORDERS - 1, selection.mean_runs
    deltas = _deltas(one, np.log1p(1 / above_one))
    return np.asarray(one + mean * deltas + math.log(mean) / above_one)
