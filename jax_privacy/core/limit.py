"""A ledger's limit, and the filter that keeps to it when runs are chosen by earlier results.

Composing privacy-loss distributions assumes that the runs were fixed in advance. Two rules are
proven without that: adding up μ² (Smith and Thakurta 2022; Koskela, Tobaben and Honkela 2023), and
adding up Rényi divergences at one order (Feldman and Zrnic 2021).
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
import scipy.special

from jax_privacy.core import accounting
from jax_privacy.core.accounting import ORDERS, Event, Spend
from jax_privacy.core.tradeoff import MU_DELTA, Profile

GDP, RDP = "gdp", "rdp"
# A sampled run has a μ only down to some δ. This many runs can have theirs set aside.
_SAMPLED_RUNS = 100


@dataclasses.dataclass(frozen=True)
class Limit:
    epsilon: float
    delta: float
    # GDP or RDP. It is chosen as the first run is admitted, and then never changes.
    rule: str = ""
    # It took the place of another limit.
    was_changed: bool = False
    # It was there before any run, and its filter has admitted them all.
    is_proven: bool = True

    def with_rule_for(self, events: Sequence[Spend]) -> "Limit":
        """With the rule that leaves the most room for more such runs, unless it has one."""
        options = (dataclasses.replace(self, rule=each) for each in (GDP, RDP))
        return self if self.rule else min(options, key=lambda each: each.share_used([events]))

    def share_used(self, runs: Sequence[Sequence[Spend]]) -> float:
        """The filter admits these runs, in this order, if the share is at most 1."""
        if any(math.isinf(accounting.account(each, self.delta, "rdp").epsilon) for each in runs):
            return math.inf
        return self._share_by_rdp(runs) if self.rule == RDP else self._share_by_gdp(runs)

    def _share_by_rdp(self, runs: Sequence[Sequence[Spend]]) -> float:
        room = self.epsilon - accounting.added_to_divergences(self.delta)
        # The order follows from the limit alone: it is the best one for Gaussian mechanisms.
        best = np.argmax(room / ORDERS)
        used = sum(accounting.divergences(each)[best] for each in runs)
        return float(used / room[best]) if room[best] > 0 else math.inf

    def _share_by_gdp(self, runs: Sequence[Sequence[Spend]]) -> float:
        # The split of δ is fixed in advance too, or it could itself be chosen by earlier results.
        aside = min(max(self.delta / 1000, _SAMPLED_RUNS * MU_DELTA), self.delta / 10)
        each_aside, left, used = max(aside / _SAMPLED_RUNS, MU_DELTA), aside, 0.0
        for events in runs:
            mu = _mu_without_sampling(events)
            if accounting.gaussian_sigma(events) is None and mu:
                steps = [each for each in events if isinstance(each, Event)]
                own = max(each_aside, accounting.smallest_grid_delta(steps))
                if own <= left * (1 + 1e-9):
                    mu, left = min(mu, _mu_down_to(tuple(events), own)), left - own
            used += mu**2
        return used * accounting.sigma_for(self.epsilon, self.delta - aside) ** 2


def _mu_without_sampling(events: Sequence[Spend]) -> float:
    """Holds with no δ, since sampling only hides more."""
    sums = [each for each in events if isinstance(each, Event)]
    if len(sums) < len(events):
        return math.inf
    return math.sqrt(sum(each.steps / each.noise_multiplier**2 for each in sums if each.steps))


@functools.lru_cache(maxsize=1024)
def _mu_down_to(events: tuple[Spend, ...], delta: float) -> float:
    """A μ for which the events are μ-GDP, except with probability δ.

    The profile's pairs give a trade-off curve of straight pieces. A Gaussian curve is convex, so
    it lies under that one if it does at the corners.
    """
    profile = Profile.in_full(events, delta)
    factors, deltas = np.exp(profile.epsilons), np.maximum(profile.deltas, delta)
    corners = -np.diff(deltas) / np.diff(factors)
    false = np.array([(1 - deltas[0]) / 2, *corners])
    true = np.array([(1 + deltas[0]) / 2, *(deltas[:-1] + factors[:-1] * corners)])
    if deltas[-1] > delta * (1 + 1e-6) or len(deltas) == 1:
        return math.inf
    counts = true > delta
    false, true = false[counts].clip(min=0) / (1 - delta), (true[counts] - delta) / (1 - delta)
    return float(np.max(scipy.special.ndtri(true) - scipy.special.ndtri(false), initial=0))
