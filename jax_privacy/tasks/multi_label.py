"""An image can have any number of labels. Its row has 1 or 0 for each, or -1 if unknown."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special

from jax_privacy.tasks.calibration import Aims, Calibrator, Histograms
from jax_privacy.tasks.task import Metrics, Prediction, Scores, Task, finite_or_none


@dataclasses.dataclass(frozen=True)
class MultiLabel(Task):
    """A yes or no for each class, averaged over the classes. What is unknown adds no loss."""

    name: ClassVar[str] = "multi_label"

    def targets(self, labels: jax.Array, classes: int) -> jax.Array:
        return jnp.asarray(labels, jnp.float32)

    def smoothed(self, targets: jax.Array, share: float) -> jax.Array:
        return jnp.where(targets >= 0, (1 - share) * targets + share / 2, targets)

    def losses(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        each = optax.sigmoid_binary_cross_entropy(logits, jnp.maximum(targets, 0))
        return jnp.where(targets >= 0, each, 0).mean(axis=1)

    def exact_losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            logits = self.calibrated(logits.astype(np.float64))
            losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))
        return np.asarray(np.where(labels >= 0, losses, 0).mean(axis=1))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.special.expit(self.calibrated(logits.astype(np.float64))))

    def traceable_probabilities(self, logits: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(self.calibrated(logits))

    def predictions(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[Prediction]:
        said = probabilities > self.thresholds(len(classes))
        confidences = np.where(said, probabilities, 1 - probabilities).min(axis=1)
        return [
            Prediction([classes[k] for k in np.flatnonzero(row).tolist()], confidence)
            for row, confidence in zip(said, confidences, strict=True)
        ]

    def outcomes(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return logits.astype(np.float32)

    def scores(self, outcomes: np.ndarray, labels: np.ndarray) -> Scores:
        """Accuracy is the share of the known answers that are right."""
        probabilities, is_known = self.probabilities(outcomes), labels >= 0
        predicted = (probabilities > self.thresholds(labels.shape[1])).astype(np.int32)
        metrics = Metrics(
            accuracy=float((predicted == labels).sum() / max(is_known.sum(), 1)),
            accuracy_top5=None,
            loss=finite_or_none(self.exact_losses(outcomes, labels).mean()),
        )
        return Scores(metrics, labels, predicted, probabilities)

    def calibrator(self, classes: int, aims: Aims) -> Calibrator:
        return Histograms(classes, aims, is_binary=False)


MULTI_LABEL = MultiLabel()
