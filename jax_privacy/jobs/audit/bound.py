"""One-run auditing: from guesses about canaries to a lower bound on ε.

Steinke, Nasr and Jagielski (2023) test one (ε, δ). Mahloujifar, Melis and Chaudhuri (2024) test a
whole trade-off curve with the same guesses, which refutes more.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.optimize
import scipy.special
import scipy.stats

from jax_privacy.core.plan import Plan
from jax_privacy.core.tradeoff import MU_DELTA, Profile
from jax_privacy.stages.solve import noise_range

# Either of two tests can refute a claim, so each has half of the error that this allows.
CONFIDENCE = 0.95
_ERROR_OF_A_TEST = (1 - CONFIDENCE) / 2
# Each rule calls this share of the highest scores "in", and as many of the lowest "out". The
# best rule is reported, so each is tested at a quarter of the test's error.
GUESSED_SHARES = (0.005, 0.02, 0.08, 0.3)
_ERROR = _ERROR_OF_A_TEST / len(GUESSED_SHARES)
# The test of a whole curve has one rule, and so all of its error. In simulations of the best
# attack, it refutes most with about this many times the root of the canaries on each side.
_GUESSES_PER_ROOT = 1.5


@dataclasses.dataclass(frozen=True)
class Bound:
    epsilon: float
    guesses: int
    correct: int


def lower_bound(scores: np.ndarray, included: np.ndarray, delta: float) -> Bound:
    """For canaries that were each included by a fair coin. A high score says "included"."""
    sides = (max(int(share * len(scores)), 1) for share in GUESSED_SHARES)
    bounds = [
        Bound(_largest_refuted(len(scores), guesses, correct, delta, _ERROR), guesses, correct)
        for guesses, correct in (_guesses(scores, included, side) for side in sides)
    ]
    return max(bounds, key=lambda bound: bound.epsilon)


def refutes(scores: np.ndarray, included: np.ndarray, plan: Plan) -> bool:
    """Whether the guesses are too good for the trade-off curve of the plan's updates."""
    events = plan.update_events
    curve = Profile.of(events, min(plan.delta, MU_DELTA))
    # If an included canary is often never drawn, a low score does not show that it was left out.
    never_drawn = math.prod((1 - each.sampling_rate) ** each.steps for each in events)
    side = round(_GUESSES_PER_ROOT * math.sqrt(len(scores)))
    guesses, correct = _guesses(scores, included, side, only_in=never_drawn > 0.1)
    rate = functools.partial(least_false_positive_rate, curve)
    return refutes_curve(len(scores), guesses, correct, rate, _ERROR_OF_A_TEST)


def least_false_positive_rate(curve: Profile, true_positive_rate: float) -> float:
    rate, factors = true_positive_rate, np.exp(curve.epsilons)
    bounds = np.maximum((rate - curve.deltas) / factors, 1 - curve.deltas - factors * (1 - rate))
    return float(bounds.max(initial=0))


def empirical_epsilon(scores: np.ndarray, included: np.ndarray, plan: Plan) -> float:
    """The ε of the least noise with which the plan's updates are still refuted."""

    def with_noise(exponent: float) -> Plan:
        return dataclasses.replace(plan, noise_multiplier=10**exponent, clip_norm=1.0, others=())

    low, high = np.log10(noise_range(plan)) + np.array([1e-9, -1e-9])
    if not (plan.steps and refutes(scores, included, with_noise(high))):
        return 0.0
    # The answer is nearly always within a factor of two of the plan's own σ, and each try is slow.
    own = math.log10(plan.noise_multiplier or 1)
    likely = [own + 0.3, own, own - 0.3]
    while high - low > 1.2e-3:
        likely = [each for each in likely if low < each < high]
        middle = likely[0] if likely else (low + high) / 2
        low, high = (
            (low, middle) if refutes(scores, included, with_noise(middle)) else (middle, high)
        )
    return with_noise(high).epsilon


def refutes_curve(
    canaries: int, guesses: int, correct: int, least_rate: Callable[[float], float], error: float
) -> bool:
    """Mahloujifar et al.'s Algorithm 3. `least_rate` gives the false positives that a test needs.

    Suppose that so many right guesses had a chance of `error`. The curve then forces some chance
    on each smaller number too, and it is refuted if those add up to more than there is.
    """
    right, wrong = error * correct / canaries, error * (guesses - correct) / canaries
    for count in range(correct - 1, -1, -1):
        rise = least_rate(right) - wrong
        if rise <= 0 or right + wrong > guesses / canaries:
            break
        right, wrong = right + rise * count / (guesses - count), wrong + rise
    return right + wrong > guesses / canaries


def _guesses(
    scores: np.ndarray, included: np.ndarray, side: int, only_in: bool = False
) -> tuple[int, int]:
    """The guesses made, and those that are right, if `side` are called in and as many out."""
    by_score = included[np.argsort(scores, kind="stable")]
    right_in, right_out = int(by_score[-side:].sum()), int((~by_score[:side]).sum())
    return (side, right_in) if only_in else (2 * side, right_in + right_out)


def chance_of_doing_as_well(
    canaries: int, guesses: int, correct: int, epsilon: float, delta: float
) -> float:
    """Bounds the chance of so many right guesses under (ε, δ): Steinke et al.'s Theorem 5.2."""
    binomial, shape = scipy.stats.binom, (guesses, scipy.special.expit(epsilon))
    shortfalls = np.arange(1, correct + 1)
    slack = np.max(np.cumsum(binomial.pmf(correct - shortfalls, *shape)) / shortfalls, initial=0)
    return float(min(binomial.sf(correct - 1, *shape) + 2 * canaries * delta * slack, 1))


def _largest_refuted(
    canaries: int, guesses: int, correct: int, delta: float, error: float
) -> float:
    def excess(epsilon: float) -> float:
        return chance_of_doing_as_well(canaries, guesses, correct, epsilon, delta) - error

    tolerance = 1e-4
    if excess(0) >= 0:
        return 0.0
    return max(float(scipy.optimize.brentq(excess, 0, 40, xtol=tolerance)) - tolerance, 0.0)
