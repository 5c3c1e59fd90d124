"""What a guarantee means for anyone who tests whether a record was in the training data."""

import math

import numpy as np

from jax_privacy.privacy import accounting
from jax_privacy.privacy.plan import Plan


def best_true_positive_rates(plan: Plan, false_positive_rates: np.ndarray) -> np.ndarray:
    """Upper bounds for every membership test, at each rate of false positives.

    The plan is (ε, δ(ε))-private at every ε at once, and each such pair bounds a test's power.
    """
    guarantee = accounting.account(plan.events, plan.delta, "pld")
    if guarantee.epsilon > 500:
        return np.ones_like(false_positive_rates)
    epsilons, deltas = np.array([guarantee.epsilon]), np.array([guarantee.delta])
    used = [event for event in plan.events if event.steps]
    if used and guarantee.accountant == "pld" and accounting.grid_is_sound(used, plan.delta):
        epsilons = np.linspace(0, guarantee.epsilon, 200)
        losses = accounting.loss_distribution(used, guarantee.epsilon)
        deltas = np.asarray(losses.get_delta_for_epsilon(epsilons))
    rates, factors = false_positive_rates[:, None], np.exp(epsilons)
    bounds = np.minimum(factors * rates + deltas, 1 - (1 - rates - deltas) / factors)
    return np.asarray(bounds.min(axis=1).clip(max=1))


def as_percent(rate: float) -> str:
    return f"{math.ceil(round(rate * 1e4, 6)) / 100:.2f}%"
