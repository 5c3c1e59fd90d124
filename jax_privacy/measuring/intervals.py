"""Figures from noisy counts, with 95% intervals that allow for both the sample and the noise.

Each interval holds every true value from which the estimate is not too far, as Wilson's does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_privacy.measuring.tally import Estimate
from jax_privacy.tasks.quality import WIDEST

# A little above 1.96, since the variances are themselves worked out from noisy counts.
_Z = 2.05
_VALUES = np.linspace(0, 1, 2001)
_FEWEST_DEVIATIONS = 3


class Figure(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def is_mostly_noise(self) -> bool:
        return self.high - self.low > WIDEST


def share(pair: np.ndarray, covariance: np.ndarray, weight_variance: float) -> Figure:
    """Of the second of two noisy counts."""
    total = pair.sum()
    if total < _FEWEST_DEVIATIONS * covariance.sum() ** 0.5:
        return Figure(float(np.clip(pair[1] / max(total, 1), 0, 1)), 0, 1)
    slopes = np.stack([-_VALUES, 1 - _VALUES]) / total
    noise = (slopes * (covariance @ slopes)).sum(axis=0)
    return _around(pair[1] / total, noise + (1 + weight_variance) * _VALUES * (1 - _VALUES) / total)


def auc(noes: Estimate, yeses: Estimate, weight_variance: float) -> Figure:
    """From the cases in each bin. Those in one bin are tied."""
    sizes = [each.counts.sum() for each in (noes, yeses)]
    deviations = [np.linalg.norm(each.by_noise.sum(axis=0)) for each in (noes, yeses)]
    if (np.array(sizes) < _FEWEST_DEVIATIONS * np.array(deviations)).any():
        return Figure(0.5, 0, 1)
    noes_below, yeses_below = (
        (np.cumsum(x.counts) - x.counts / 2) / x.counts.sum() for x in (noes, yeses)
    )
    value = yeses.counts @ noes_below / sizes[1]
    slopes = (1 - yeses_below - value) / sizes[0], (noes_below - value) / sizes[1]
    noise = sum(np.sum((x @ y.by_noise) ** 2) for x, y in zip(slopes, (noes, yeses), strict=True))
    # Hanley and McNeil's variance, as Newcombe (2006) made it symmetric.
    pairs = 1 + (np.mean(sizes) - 1) * ((1 - _VALUES) / (2 - _VALUES) + _VALUES / (1 + _VALUES))
    sample = _VALUES * (1 - _VALUES) * pairs / np.prod(sizes)
    return _around(value, noise + (1 + weight_variance) * sample)


def mean(figures: Sequence[Figure], are_independent: bool = False) -> Figure:
    values, lows, highs = np.array(figures).T
    below, above = (
        np.linalg.norm(ends - values, 2 if are_independent else 1) / len(values)
        for ends in (lows, highs)
    )
    return Figure(float(values.mean()), float(values.mean() - below), float(values.mean() + above))


def _around(estimate: float, variances: np.ndarray) -> Figure:
    value = float(np.clip(estimate, 0, 1))
    possible = _VALUES[(value - _VALUES) ** 2 <= _Z**2 * variances]
    return Figure(value, float(possible.min(initial=value)), float(possible.max(initial=value)))
