"""Class weights from private counts, and a trained model's calibration from its private scores."""

import numpy as np

from jax_privacy.core import statistics
from jax_privacy.core.gate import Gate, OfImages
from jax_privacy.tasks.calibration import Calibration, Calibrator, Counts

# A weight below 1 throws signal away and leaves the noise as it is. So a class is weighed down only
# to this many times the rarest, and never to less than this share of an even class's size.
_IMBALANCE_LEFT, _LEAST_SHARE_KEPT = 8, 0.4
# With several labels, a record counts in full for up to this many of them.
_LABELS_COUNTED = 4


def class_counts(gate: Gate, classes: int, labels: OfImages = lambda x: x.labels) -> Counts:
    has_several = gate.record_shapes.labels.ndim > 1
    bound, name = np.sqrt(_LABELS_COUNTED) if has_several else 1.0, statistics.CLASS_COUNTS
    counts = gate.sum_of_images(name, labels, lambda own: _has_class(own, classes), bound)
    return Counts(counts, bound * gate.deviation(name))


def class_weights(counts: np.ndarray, records: int) -> np.ndarray:
    """From 0 to 1 for each class."""
    most = max(_IMBALANCE_LEFT * counts.min(), _LEAST_SHARE_KEPT * records / len(counts))
    return np.asarray(most / np.maximum(counts, most))


def weigher(weights: np.ndarray | None) -> OfImages | None:
    return None if weights is None else lambda split: image_weights(split.labels, weights)


def image_weights(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of its class; or of its rarest label, where an image with none counts as the commonest."""
    if labels.ndim == 1:
        return np.asarray(weights[labels])
    return np.asarray(np.where(labels == 1, weights, weights.min()).max(axis=1))


def calibration(gate: Gate, calibrator: Calibrator, evidence: OfImages) -> Calibration:
    """`evidence` gives the calibrator's row for each training image."""
    name, bound = statistics.CALIBRATION, calibrator.bound
    total = gate.sum_of_images(name, evidence, calibrator.rows, bound)
    return calibrator.calibration(total, bound * gate.deviation(name))


def _has_class(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.asarray(labels == 1 if labels.ndim > 1 else labels[:, None] == np.arange(classes))
