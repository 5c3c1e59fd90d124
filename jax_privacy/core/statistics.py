"""Sums over the training records, other than gradients, each paid for like any other release."""

from collections.abc import Iterable

import numpy as np

from jax_privacy.core.accounting import Event
from jax_privacy.core.plan import RECORD_COUNT, Plan
from jax_privacy.core.secret import Secret

# Their names in a plan.
MEANS, COVARIANCE = "feature statistics", "feature covariance"
CLASS_COUNTS, CALIBRATION = "class counts", "calibration"


def event(noise_multiplier: float, count: int, name: str = MEANS) -> Event:
    """`count` noisy sums over all the records."""
    return Event(name, 1.0, noise_multiplier, count)


def noise_multiplier(plan: Plan, name: str, step: int = 0) -> float:
    """The plan must pay for this `step` of that event. A parent model's have other names."""
    paid = next((each for each in plan.others if each.name == name), None)
    if not isinstance(paid, Event) or not 0 <= step < paid.steps:
        raise IndexError(f"The plan does not pay for sum {step} of the {name}.")
    return paid.noise_multiplier


def private_count(records: int, paid: Event, secret: Secret) -> int:
    """N, which one record moves by 1. A count below its noise says only that there are few."""
    noise = paid.noise_multiplier * secret.generator(RECORD_COUNT, 0).standard_normal()
    return round(max(records + noise, paid.noise_multiplier, 1))


def private_sum(
    blocks: Iterable[np.ndarray], bound: float, plan: Plan, secret: Secret, name: str, step: int = 0
) -> np.ndarray:
    """The sum of the records' vectors, which come as the rows of `blocks`.

    Each is cut to length `bound`, the sensitivity. One that is not finite adds nothing.
    """
    total = np.zeros(())
    for block in blocks:
        rows = _finite(block)
        total = total + (1 / np.maximum(bound, np.linalg.norm(rows, axis=1))) @ rows
    return bound * _with_noise(total, plan, secret, name, step)


def private_mean(
    blocks: Iterable[np.ndarray], bound: float, plan: Plan, secret: Secret, step: int
) -> np.ndarray:
    return private_sum(blocks, bound, plan, secret, MEANS, step) / plan.num_examples


def private_second_moment(blocks: Iterable[np.ndarray], plan: Plan, secret: Secret) -> np.ndarray:
    """The mean over the records of XᵀX, where each block is (records, rows of X, size).

    Each X is cut to a Frobenius norm of 1. That of XᵀX is then at most 1, which is the sensitivity.
    """
    total = np.zeros(())
    for block in blocks:
        flat = _finite(block.reshape(len(block), -1))
        rows = flat / np.maximum(1, np.linalg.norm(flat, axis=1, keepdims=True))
        rows = rows.reshape(-1, block.shape[2])
        total = total + rows.T @ rows
    noisy = _with_noise(total, plan, secret, COVARIANCE, 0)
    return np.asarray((noisy + noisy.T) / (2 * plan.num_examples))


def _finite(rows: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0).astype(np.float64)


def _with_noise(total: np.ndarray, plan: Plan, secret: Secret, name: str, step: int) -> np.ndarray:
    # A stream's purpose must never change, or a resumed run would get other noise.
    generator = secret.generator("statistics" if name == MEANS else name, step)
    sigma = noise_multiplier(plan, name, step)
    noisy = total + sigma * generator.standard_normal(total.shape)
    return np.round(noisy / grid) * grid if (grid := plan.grid(sigma)) else noisy
