"""One-run auditing (Steinke, Nasr and Jagielski 2023): from guesses to a lower bound on ε."""

import dataclasses

import numpy as np
import scipy.optimize
import scipy.special
import scipy.stats

CONFIDENCE = 0.95
# Each rule calls this share of the highest scores "in", and as many of the lowest "out". The
# best rule is reported, so each is tested at a quarter of the allowed error.
GUESSED_SHARES = (0.005, 0.02, 0.08, 0.3)


@dataclasses.dataclass(frozen=True)
class Bound:
    epsilon: float
    guesses: int
    correct: int


def lower_bound(scores: np.ndarray, included: np.ndarray, delta: float) -> Bound:
    """For canaries that were each included by a fair coin. A high score says "included"."""
    by_score = included[np.argsort(scores, kind="stable")]
    allowed_error = (1 - CONFIDENCE) / len(GUESSED_SHARES)
    bounds = []
    for share in GUESSED_SHARES:
        side = max(int(share * len(scores)), 1)
        correct = int(by_score[-side:].sum() + (~by_score[:side]).sum())
        epsilon = _largest_refuted(len(scores), 2 * side, correct, delta, allowed_error)
        bounds.append(Bound(epsilon, 2 * side, correct))
    return max(bounds, key=lambda bound: bound.epsilon)


def chance_of_doing_as_well(
    canaries: int, guesses: int, correct: int, epsilon: float, delta: float
) -> float:
    """Bounds the chance of so many right guesses under (ε, δ)-privacy: their Theorem 5.2."""
    hits = scipy.stats.binom(guesses, scipy.special.expit(epsilon))
    shortfalls = np.arange(1, correct + 1)
    slack = np.max(np.cumsum(hits.pmf(correct - shortfalls)) / shortfalls, initial=0)
    return float(min(hits.sf(correct - 1) + 2 * canaries * delta * slack, 1))


def _largest_refuted(
    canaries: int, guesses: int, correct: int, delta: float, error: float
) -> float:
    def excess(epsilon: float) -> float:
        return chance_of_doing_as_well(canaries, guesses, correct, epsilon, delta) - error

    tolerance = 1e-4
    if excess(0) >= 0:
        return 0.0
    return max(float(scipy.optimize.brentq(excess, 0, 40, xtol=tolerance)) - tolerance, 0.0)
