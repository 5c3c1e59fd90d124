"""What a guarantee means for anyone who tests whether a record was in the training data."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_privacy.core import accounting
from jax_privacy.core.accounting import Selection, Spend
from jax_privacy.core.one_step import gaussian_deltas
from jax_privacy.core.plan import Plan

# Sampling gives the privacy loss a heavier tail than any Gaussian's, so μ holds only down to a δ.
MU_DELTA = 1e-10
_LARGEST_EPSILON = 500
_POINTS = 200


@dataclasses.dataclass(frozen=True)
class Profile:
    """Pairs of ε and δ that all hold at once. Each one bounds the power of every test."""

    epsilons: np.ndarray
    deltas: np.ndarray

    @classmethod
    def of(cls, events: Sequence[Spend], delta: float) -> "Profile":
        """From ε=0 to the ε of this δ."""
        return cls._of(tuple(accounting.pooled(events)), delta)

    @classmethod
    @functools.lru_cache(maxsize=256)
    def _of(cls, events: tuple[Spend, ...], delta: float) -> "Profile":
        guarantee = accounting.account(events, delta, "pld")
        if guarantee.epsilon > _LARGEST_EPSILON:
            return cls(np.zeros(1), np.ones(1))
        epsilons = np.linspace(0, guarantee.epsilon, _POINTS)
        if guarantee.accountant == "pld" and (sums := accounting.for_the_grid(events, delta)):
            losses = accounting.loss_distribution(sums, guarantee.epsilon)
            return cls(epsilons, losses.deltas(epsilons))
        if any(isinstance(each, Selection) for each in events):
            return cls(epsilons, accounting.rdp_deltas(events, epsilons))
        # Looser than it need be, but stored statements have their rates from this one pair.
        return cls(epsilons[-1:], np.array([delta]))

    @classmethod
    def in_full(cls, events: Sequence[Spend], delta: float) -> "Profile":
        """The same, but by RDP where `of` would give a single pair."""
        found = cls.of(events, delta)
        if len(found.epsilons) > 1 or not found.epsilons[0]:
            return found
        epsilons = np.linspace(0, found.epsilons[0], _POINTS)
        return cls(epsilons, accounting.rdp_deltas(events, epsilons))

    def best_true_positive_rates(self, false_positive_rates: np.ndarray) -> np.ndarray:
        rates, factors = false_positive_rates[:, None], np.exp(self.epsilons)
        bounds = np.minimum(factors * rates + self.deltas, 1 - (1 - rates - self.deltas) / factors)
        return np.asarray(bounds.min(axis=1).clip(max=1))


def best_true_positive_rates(plan: Plan, false_positive_rates: np.ndarray) -> np.ndarray:
    """Upper bounds for every membership test, at each rate of false positives."""
    return Profile.of(plan.events, plan.delta).best_true_positive_rates(false_positive_rates)


class GaussianDp(NamedTuple):
    mu: float
    # The most by which the Gaussian trade-off curve lies below the accountant's.
    gap: float


def gaussian_dp(events: Sequence[Spend]) -> GaussianDp | None:
    """The smallest μ whose trade-off curve lies under the accountant's (Gomez et al. 2025)."""
    if sigma := accounting.gaussian_sigma(events):
        return GaussianDp(1 / sigma, 0.0)
    largest = accounting.account(events, MU_DELTA, "pld").epsilon
    if not 0 < largest <= _LARGEST_EPSILON:
        return None if largest else GaussianDp(0.0, 0.0)
    profile = Profile.in_full(events, MU_DELTA)
    epsilons, deltas = profile.epsilons, profile.deltas
    # A δ that has been rounded to over 1 is met by no μ, and 100 is enough for any ε here.
    mu = min(accounting.least(lambda mu: gaussian_deltas(mu, epsilons) >= deltas), 100.0)
    gaps = (gaussian_deltas(mu, epsilons) - deltas) / (1 + np.exp(epsilons))
    return GaussianDp(mu, float(gaps.max()))


def as_percent(rate: float) -> str:
    return f"{math.ceil(round(rate * 1e4, 6)) / 100:.2f}%"
