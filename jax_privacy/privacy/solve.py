"""Finding the noise, the number of updates or the batch size that spends a given ε."""

import dataclasses
import math
from collections.abc import Callable

from jax_privacy.errors import UserError
from jax_privacy.privacy.accounting import MOST_STEPS, NOISE_RANGE
from jax_privacy.privacy.plan import Plan

# σ is searched on a ladder of this many rungs per factor of ten, then cut to five digits.
_RUNGS_PER_DECADE = 10_000


def solve(plan: Plan, field: str, epsilon: float) -> Plan:
    """The plan with `field` at the last value whose ε is within `epsilon`."""
    if not 0 < epsilon < math.inf:
        raise UserError(
            f"privacy.epsilon is {epsilon}. It must be positive and finite; "
            "privacy.mode=clip_only or none trains without noise."
        )
    least_noise, most_noise = NOISE_RANGE
    last = {
        "noise_multiplier": round(math.log10(most_noise / least_noise) * _RUNGS_PER_DECADE),
        "steps": MOST_STEPS,
        "batch_size": plan.num_examples,
    }[field]

    def candidate(rung: int, accountant: str = plan.accountant) -> Plan:
        value: float = rung
        if field == "noise_multiplier":
            value = float(f"{most_noise * 10 ** (-rung / _RUNGS_PER_DECADE):.5g}")
        return dataclasses.replace(plan, accountant=accountant, **{field: value})  # type: ignore[arg-type]

    # RDP is quick and never below PLD, so its answer is a close and safe place to start.
    rung = _last_within(lambda at: candidate(at, "rdp").epsilon, epsilon, 1, last)
    if plan.accountant != "rdp":
        rung = _last_within(lambda at: candidate(at).epsilon, epsilon, max(rung, 1), last)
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


def _last_within(cost: Callable[[int], float], budget: float, start: int, last: int) -> int:
    """The largest n in [start, last] whose rising cost is within budget; start - 1 if none is."""
    low, low_cost = start, cost(start)
    if low_cost > budget:
        return start - 1
    stride = max(1, start // 128)
    while True:
        high = min(low + stride, last)
        high_cost = cost(high)
        if high_cost > budget:
            break
        if high == last:
            return last
        low, low_cost, stride = high, high_cost, stride * 4
    while high - low > 1:
        # Interpolating needs few steps; the margins bound the number where it guesses badly.
        share = min(max((budget - low_cost) / (high_cost - low_cost), 0.1), 0.9)
        middle = min(max(low + round(share * (high - low)), low + 1), high - 1)
        if (middle_cost := cost(middle)) <= budget:
            low, low_cost = middle, middle_cost
        else:
            high, high_cost = middle, middle_cost
    return low
