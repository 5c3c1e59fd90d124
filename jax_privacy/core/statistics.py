"""Sums over the records, other than gradients. One record moves each by at most 1."""

import itertools
from collections.abc import Iterable

import numpy as np

from jax_privacy.core.accounting import Event

# Their names in a plan.
MEANS, COVARIANCE = "feature statistics", "feature covariance"
CLASS_COUNTS, CALIBRATION = "class counts", "calibration"


def event(noise_multiplier: float, count: int, name: str = MEANS) -> Event:
    """`count` noisy sums over all the records."""
    return Event(name, 1.0, noise_multiplier, count)


def bounded_sum(blocks: Iterable[np.ndarray], bound: float) -> np.ndarray:
    """The sum of the blocks' rows, each over max(`bound`, its norm). A NaN's row adds nothing."""
    total = np.zeros(())
    for block in blocks:
        rows = _finite(block)
        total = total + (1 / np.maximum(bound, np.linalg.norm(rows, axis=1))) @ rows
    return total


def bounded_second_moment(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The sum over the records of XᵀX, where each block is (records, rows of X, size).

    Each X is cut to a Frobenius norm of 1, so that of XᵀX is at most 1 too.
    """
    total, waiting = np.zeros(()), []
    for block in itertools.chain(blocks, [None]):
        if block is not None:
            flat = _finite(block.reshape(len(block), -1))
            rows = flat / np.maximum(1, np.linalg.norm(flat, axis=1, keepdims=True))
            waiting.append(rows.reshape(-1, block.shape[2]))
        # A product of few rows would spend its time on writing the square.
        if waiting and (block is None or sum(map(len, waiting)) >= waiting[0].shape[1]):
            rows, waiting = np.concatenate(waiting), []
            total = total + rows.T @ rows
    return total


def _finite(rows: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0).astype(np.float64)
