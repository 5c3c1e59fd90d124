"""Means of the training data, paid for like any other release."""

from collections.abc import Iterable

import numpy as np

from jax_privacy.privacy.accounting import Event
from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.secret import Secret

NAME = "feature statistics"


def event(noise_multiplier: float, count: int) -> Event:
    """`count` noisy sums over all the records."""
    return Event(NAME, 1.0, noise_multiplier, count)


def private_mean(
    blocks: Iterable[np.ndarray], bound: float, plan: Plan, secret: Secret, step: int
) -> np.ndarray:
    """The mean of the records' vectors, which come as the rows of `blocks`.

    Each is cut to length `bound`, and one that is not finite adds nothing. The plan must list
    this `step` of the event; its last entry of that name is this run's own.
    """
    paid = next((each for each in reversed(plan.others) if each.name == NAME), None)
    if paid is None or not 0 <= step < paid.steps:
        raise IndexError(f"The plan does not pay for statistic {step}.")
    total = np.zeros(())
    for block in blocks:
        rows = np.where(np.isfinite(block).all(axis=1, keepdims=True), block, 0).astype(np.float64)
        total = total + (1 / np.maximum(bound, np.linalg.norm(rows, axis=1))) @ rows
    noise = paid.noise_multiplier * secret.generator("statistics", step).standard_normal(
        total.shape
    )
    return bound * (total + noise) / plan.num_examples
