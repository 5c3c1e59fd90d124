"""One Poisson-sampled Gaussian step: dp-accounting's own figures, worked out on whole arrays.

That library loops over each point in Python, which takes most of the time of a plan.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

ORDERS = np.array([*(1 + np.arange(1, 100) / 10), *range(11, 64), 128, 256, 512, 1024], float)
_IS_WHOLE = ORDERS % 1 == 0
_USUAL_TERMS, _MOST_TERMS = 50, 1000
# The grid covers the noise this far out. What lies beyond it is rounded to the safe side.
_DEVIATIONS = -special.ndtri(math.exp(-50) / 2)


class Losses(NamedTuple):
    """The chance of each privacy loss on a grid, from point `lowest` up; and of an infinite one."""

    lowest: int
    chances: np.ndarray
    infinite: float


def gaussian_deltas(mu: float, epsilons: np.ndarray | float, unit: float = 1) -> np.ndarray:
    """δ at each ε (Balle and Wang 2018), as a multiple of `unit`, lest a tiny one underflow."""
    above, below = (special.log_ndtr(side * mu / 2 - epsilons / mu) for side in (1, -1))
    return np.asarray(np.exp(above - math.log(unit)) - np.exp(epsilons + below - math.log(unit)))


def losses(rate: float, sigma: float, spacing: float, sign: int) -> Losses:
    """By connecting the dots (Doroshenko et al. 2022), which never understates δ."""
    reach = (0.5 + _DEVIATIONS * sigma) / sigma**2 * np.array([-1, 1])
    ends = sign * np.logaddexp(special.log1p(-rate), math.log(rate) + reach) / spacing
    low, high = math.floor(ends.min()), math.ceil(ends.max())
    deltas = np.minimum.accumulate(_deltas(rate, sigma, np.arange(low, high + 1) * spacing, sign))
    slopes = np.diff(deltas) / math.expm1(spacing)
    chances = np.append(slopes, 0) - np.append(deltas[0] - 1, slopes * math.exp(spacing))
    return Losses(low, chances.clip(min=0), deltas[-1])


def _deltas(rate: float, sigma: float, epsilons: np.ndarray, sign: int) -> np.ndarray:
    """For removing a record, with a `sign` of 1; or for adding one, with -1."""
    if rate == 1:
        return gaussian_deltas(1 / sigma, epsilons).clip(0, 1)
    with np.errstate(all="ignore"):
        # The loss of the Gaussian mechanism at which the sampled one has each ε, if there is one.
        x = sign * epsilons
        inner = np.where(x < 500, np.log1p(np.expm1(x) / rate), x - math.log(rate))
        weight = rate if sign > 0 else -np.expm1(epsilons + math.log1p(-rate))
        found = weight * gaussian_deltas(1 / sigma, sign * inner)
        return np.where(np.isfinite(inner), found, -np.expm1(epsilons)).clip(0, 1)


@functools.lru_cache(maxsize=1024)
def divergences(rate: float, sigma: float) -> np.ndarray:
    """At each of `ORDERS` (Mironov, Talwar and Zhang 2019). Infinite where a series is too slow."""
    if not sigma:
        return np.full(len(ORDERS), np.inf)
    found = ORDERS / (2 * sigma**2)
    if rate < 1:
        found[_IS_WHOLE] = _of_whole_orders(rate, sigma)
        found[~_IS_WHOLE] = np.inf
        for terms in (_USUAL_TERMS, _MOST_TERMS):
            is_left = np.isinf(found) & ~_IS_WHOLE
            found[is_left] = _of_other_orders(rate, sigma, ORDERS[is_left, None], np.arange(terms))
        found /= ORDERS - 1
    # Rounding can make a tiny divergence zero or negative, which would read as ε = 0.
    return np.maximum(found, 1e-15)


def _terms(rate: float, sigma: float, orders: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The logs of the sizes of the binomial expansion's terms."""
    rest = orders - drawn
    ways = special.gammaln(orders + 1) - special.gammaln(drawn + 1) - special.gammaln(rest + 1)
    chances = drawn * math.log(rate) + rest * math.log1p(-rate)
    return np.asarray(ways + chances + (drawn * drawn - drawn) / (2 * sigma**2))


def _of_whole_orders(rate: float, sigma: float) -> list[float]:
    terms = (_terms(rate, sigma, order, np.arange(order + 1)) for order in ORDERS[_IS_WHOLE])
    return [np.logaddexp.reduce(each) for each in terms]


def _of_other_orders(
    rate: float, sigma: float, orders: np.ndarray, drawn: np.ndarray
) -> np.ndarray:
    middle = sigma**2 * math.log(1 / rate - 1) + 0.5
    below = _terms(rate, sigma, orders, drawn) + special.log_ndtr((middle - drawn) / sigma)
    rest = orders - drawn
    above = _terms(rate, sigma, orders, rest) + special.log_ndtr((rest - middle) / sigma)
    sums = np.logaddexp.accumulate(np.logaddexp(below, above), axis=1)[:, 1:]
    with np.errstate(invalid="ignore"):
        is_falling = (np.diff(below) < 0) & (np.diff(above) < 0)
    is_done = is_falling & (np.maximum(below, above)[:, 1:] < sums - 30)
    return np.where(is_done.any(axis=1), sums[np.arange(len(sums)), is_done.argmax(axis=1)], np.inf)
