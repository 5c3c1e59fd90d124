"""The privacy loss of many steps, by one Fourier transform (Koskela, Jälkö and Honkela 2020).

The figures are dp-accounting's, which composes one event after another and takes far longer.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy.fft

from jax_privacy.core import one_step
from jax_privacy.core.one_step import Losses

# The chance that the sum lies outside the points that are kept. It is counted as an infinite loss.
_TAIL = 1e-15
_LEAST_LOSS = -10
_ORDERS, _ROW = np.arange(1, 21), 16


class Composed:
    """Of each sampling rate and σ, with its steps; for removing a record and for adding one."""

    def __init__(self, events: Sequence[tuple[float, float, int]], spacing: float) -> None:
        self._sides = []
        for sign in (1, -1)[: 1 + any(rate < 1 for rate, _, _ in events)]:
            total = _sum([(one_step.losses(q, sigma, spacing, sign), n) for q, sigma, n in events])
            first = max(total.lowest, math.floor(_LEAST_LOSS / spacing))
            chances = np.append(total.chances[first - total.lowest :], 0)
            losses = spacing * (first + np.arange(len(chances)))
            # From each point up: the chance with the record, and without it.
            own, other = (np.cumsum(x[::-1])[::-1] for x in (chances, chances * np.exp(-losses)))
            self._sides.append((losses, own + total.infinite, other))

    def deltas(self, epsilons: np.ndarray) -> np.ndarray:
        """At each ε above `_LEAST_LOSS`."""
        found = []
        for losses, own, other in self._sides:
            at = np.searchsorted(losses[:-1], epsilons, side="right")
            found.append(own[at] - np.exp(epsilons) * other[at])
        return np.asarray(np.max(found, axis=0))

    def epsilon(self, delta: float) -> float:
        found = [0.0]
        for losses, own, other in self._sides:
            at = 1 + np.flatnonzero(own - np.exp(losses.clip(max=700)) * other > delta).max(
                initial=-1
            )
            if at == len(losses) or own[at] > delta:
                is_sound = at < len(losses) and other[at] > 0
                found.append(math.log((own[at] - delta) / other[at]) if is_sound else math.inf)
        return max(found)


def _sum(parts: Sequence[tuple[Losses, int]]) -> Losses:
    """Of each loss that many times. Chernoff's bound says where nearly all of the sum lies."""
    longest = max(len(each.chances) for each, _ in parts)
    last, ends = sum(count * (len(each.chances) - 1) for each, count in parts), []
    for sign in (-1, 1):
        logs = sum(count * _log_moments(each.chances, sign / longest) for each, count in parts)
        ends.append(sign * np.min((logs + math.log(2 / _TAIL)) * longest / _ORDERS))
    low, high = max(math.floor(ends[0]), 0), min(math.ceil(ends[1]), last)
    size = scipy.fft.next_fast_len(max(high - low + 1, longest), real=True)
    spectrum = np.ones(size // 2 + 1, complex)
    for each, count in parts:
        own = scipy.fft.rfft(each.chances, size)
        # Complex powers are slow, and most of these are far below the transform's rounding.
        spectrum *= np.power(own, count, out=0 * own, where=np.abs(own) > 1e-40 ** (1 / count))
    chances = np.roll(scipy.fft.irfft(spectrum, size), -low)[: high - low + 1]
    infinite = _TAIL + sum(count * each.infinite for each, count in parts)
    return Losses(low + sum(count * each.lowest for each, count in parts), chances, infinite)


def _log_moments(chances: np.ndarray, unit: float) -> np.ndarray:
    """Each exponential is split into a row's and a column's, so that few are worked out."""
    rows = np.append(chances, np.zeros(-len(chances) % _ROW)).reshape(-1, _ROW)
    down, across = (np.outer(np.arange(n), unit * _ORDERS) for n in rows.shape)
    return np.asarray(np.log((rows @ np.exp(across) * np.exp(_ROW * down)).sum(axis=0)))
