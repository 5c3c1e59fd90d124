"""Class weights from private counts, and a trained model's calibration from its private scores."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse

from jax_privacy.data.split import Split
from jax_privacy.core import statistics
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from jax_privacy.tasks.calibration import Calibration, Calibrator, Counts

_RECORDS_AT_ONCE = 256
# A weight below 1 throws signal away and leaves the noise as it is. So a class is weighed down only
# to this many times the rarest, and never to less than this share of an even class's size.
_IMBALANCE_LEFT, _LEAST_SHARE_KEPT = 8, 0.4
# With several labels, a record counts in full for up to this many of them.
_LABELS_COUNTED = 4


def class_counts(split: Split, classes: int, plan: Plan, secret: Secret) -> Counts:
    """They follow from the labels and the secret alone, so a resumed run gets the same."""
    bound = 1.0 if split.labels.ndim == 1 else np.sqrt(_LABELS_COUNTED)
    rows = _by_record(split, lambda at: _has_class(split.labels[at], classes))
    counts = statistics.private_sum(rows, bound, plan, secret, statistics.CLASS_COUNTS)
    return Counts(counts, bound * statistics.noise_multiplier(plan, statistics.CLASS_COUNTS))


def class_weights(counts: np.ndarray, records: int) -> np.ndarray:
    """From 0 to 1 for each class."""
    most = max(_IMBALANCE_LEFT * counts.min(), _LEAST_SHARE_KEPT * records / len(counts))
    return np.asarray(most / np.maximum(counts, most))


def image_weights(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of its class; or of its rarest label, where an image with none counts as the commonest."""
    if labels.ndim == 1:
        return np.asarray(weights[labels])
    return np.asarray(np.where(labels == 1, weights, weights.min()).max(axis=1))


def calibration(
    calibrator: Calibrator, evidence: np.ndarray, split: Split, plan: Plan, secret: Secret
) -> Calibration:
    """`evidence` has the calibrator's row for each training image."""
    rows = _by_record(split, lambda at: calibrator.rows(evidence[at]))
    total = statistics.private_sum(rows, calibrator.bound, plan, secret, statistics.CALIBRATION)
    deviation = calibrator.bound * statistics.noise_multiplier(plan, statistics.CALIBRATION)
    return calibrator.calibration(total, deviation)


def _has_class(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.asarray(labels == 1 if labels.ndim > 1 else labels[:, None] == np.arange(classes))


def _by_record(split: Split, rows_of: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
    """Blocks with one row for each record: the mean of its images' rows."""
    owners = split.record_numbers
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    starts = np.cumsum([0, *sizes])
    for first in range(0, len(sizes), _RECORDS_AT_ONCE):
        positions = order[starts[first] : starts[min(first + _RECORDS_AT_ONCE, len(sizes))]]
        # A sparse product, since in a dense one a NaN times 0 would reach the other records.
        cells = owners[positions] - first, np.arange(len(positions))
        shares = scipy.sparse.csr_array((1 / sizes[owners[positions]], cells))
        yield shares @ rows_of(positions).astype(np.float64)
