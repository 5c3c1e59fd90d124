"""Finding the noise, the number of updates or the batch size that spends a given ε."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from jax_privacy.core.accounting import MOST_STEPS, NOISE_RANGE, sigma_for
from jax_privacy.core.plan import Plan
from jax_privacy.errors import UserError

# σ is searched on a ladder of this many rungs per factor of ten, then cut to five digits.
_RUNGS_PER_DECADE = 10_000
_EPSILON_RUNGS_PER_UNIT = 1000
# Secants nearly always end within this many tries. After that, every other try bisects.
_SECANT_TRIES = 8


class _Scale(NamedTuple):
    """Where a rung lies on an axis along which the log of its cost rises about one for one."""

    place: Callable[[float], float]
    rung: Callable[[float], float]


_PROPORTIONAL = _Scale(math.log, math.exp)
_LADDER = _Scale(
    lambda rung: rung * math.log(10) / _RUNGS_PER_DECADE,
    lambda place: place * _RUNGS_PER_DECADE / math.log(10),
)


@functools.lru_cache(maxsize=256)
def solve(plan: Plan, field: str, epsilon: float) -> Plan:
    """The plan with `field` at the last value whose ε is within `epsilon`."""
    if not 0 < epsilon < math.inf:
        raise UserError(
            f"privacy.epsilon is {epsilon}. It must be positive and finite; "
            "privacy.mode=clip_only or none trains without noise."
        )
    least_noise, most_noise = noise_range(plan)
    last = {
        "noise_multiplier": round(math.log10(most_noise / least_noise) * _RUNGS_PER_DECADE),
        "steps": MOST_STEPS,
        "batch_size": plan.num_examples // plan.bands,
    }[field]

    def candidate(rung: int) -> Plan:
        value: float = rung
        if field == "noise_multiplier":
            value = float(f"{most_noise * 10 ** (-rung / _RUNGS_PER_DECADE):.5g}")
        return dataclasses.replace(plan, **{field: value})  # type: ignore[arg-type]

    guess, scale = _guess(plan, field, epsilon), _PROPORTIONAL
    if field == "noise_multiplier":
        guess, scale = math.log10(most_noise / guess) * _RUNGS_PER_DECADE, _LADDER
    rung = _last_within(lambda at: candidate(at).epsilon, epsilon, guess, last, scale)
    if rung == 0:
        raise UserError(
            f"privacy.epsilon is {epsilon}, but even {field}={getattr(candidate(1), field):g} "
            f"spends {candidate(1).guarantee}. Raise privacy.epsilon, or spend less elsewhere."
        )
    if rung == last and field != "batch_size":
        raise UserError(
            f"privacy.epsilon is {epsilon}, more than {field}={getattr(candidate(last), field):g} "
            "spends. Lower it, or choose privacy.mode=clip_only."
        )
    return candidate(rung)


def noise_range(plan: Plan) -> tuple[float, float]:
    """The σ for which each of that plan's updates can be accounted."""
    multiples = [1, *(each for _, each in plan.noise_schedule)]
    least = NOISE_RANGE[0] * (2 if plan.clip_quantile else 1)
    return least / min(multiples), NOISE_RANGE[1] / max(multiples)


def _guess(plan: Plan, field: str, epsilon: float) -> float:
    """By the central limit theorem: μ² = steps × rate² × (exp(1/σ²) − 1)."""
    mu_squared = sigma_for(min(epsilon, 500), plan.delta) ** -2
    steps, rate = max(plan.steps, 1) * plan.bands, plan.sampling_rate
    if field == "noise_multiplier":
        return float(math.log1p(mu_squared / steps / rate**2) ** -0.5)
    allowed = mu_squared / math.expm1(min(max(plan.noise_multiplier, 1e-9) ** -2, 100))
    return (
        allowed / rate**2 / plan.bands
        if field == "steps"
        else plan.num_examples * math.sqrt(allowed / steps)
    )


def largest_epsilon(total: Callable[[float], float], budget: float, guess: float) -> float:
    """The largest ε, in thousandths, for which a rising `total` is within budget; or else 0.

    `total` may raise a UserError for an ε that is too small to plan with.
    """

    @functools.cache
    def cost(rung: int) -> float:
        try:
            return total(rung / _EPSILON_RUNGS_PER_UNIT)
        except UserError:
            return 0.0

    # Twice the budget leaves room for a run's own accountant to be the looser one.
    last = math.ceil(2 * budget * _EPSILON_RUNGS_PER_UNIT)
    rung = _last_within(cost, budget, guess * _EPSILON_RUNGS_PER_UNIT, last, _PROPORTIONAL)
    return rung / _EPSILON_RUNGS_PER_UNIT if rung and cost(rung) else 0.0


def largest_fitting(share: Callable[[float], float], limit: float) -> float:
    """The largest ε for which a ledger with this limit has a `share` of at most 1 in use."""
    return largest_epsilon(lambda epsilon: share(epsilon) * limit, limit, guess=limit / 2)


def _last_within(
    cost: Callable[[int], float], budget: float, guess: float, last: int, scale: _Scale
) -> int:
    """The largest rung from 1 to `last` whose rising cost is within budget; 0 if none is."""
    low, high, before = 0, last + 1, None
    for tries in itertools.count():
        if high - low == 1:
            break
        rung = min(max(round(min(guess, last)), low + 1), high - 1)
        found = cost(rung)
        low, high = (rung, high) if found <= budget else (low, rung)
        place, excess = scale.place(rung), math.log(min(max(found / budget, 1e-9), 1e9))
        slope = (excess - before[1]) / (place - before[0]) if before else 1.0
        before = place, excess
        guess = scale.rung(place - min(max(excess / max(slope, 1e-9), -3), 3))
        is_bracketed = low > 0 and high <= last
        if (is_bracketed and not low <= guess <= high) or (tries >= _SECANT_TRIES and tries % 2):
            guess = scale.rung((scale.place(max(low, 1)) + scale.place(high)) / 2)
    return low
