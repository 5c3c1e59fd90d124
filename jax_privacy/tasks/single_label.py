"""Each image is of one class, and its label is that class's number."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special

from jax_privacy.tasks.calibration import Aims, Calibrator, Histograms, Temperatures
from jax_privacy.tasks.task import Metrics, Prediction, Scores, Task, finite_or_none

# With more classes, an evaluation keeps no probabilities, and so has no AUC.
MOST_CLASSES_KEPT = 100


@dataclasses.dataclass(frozen=True)
class SingleLabel(Task):
    """The class that is predicted is the one whose probability most exceeds its threshold."""

    name: ClassVar[str] = "single_label"

    def targets(self, labels: jax.Array, classes: int) -> jax.Array:
        return jax.nn.one_hot(labels, classes, dtype=jnp.float32)

    def smoothed(self, targets: jax.Array, share: float) -> jax.Array:
        return (1 - share) * targets + share * targets.mean(axis=1, keepdims=True)

    def losses(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        return jnp.asarray(optax.softmax_cross_entropy(logits, targets))

    def exact_losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # A model that has diverged is still scored.
            logits, rows = self.calibrated(logits.astype(np.float64)), np.arange(len(labels))
            margins = logits - logits[rows, labels, None]
            margins[rows, labels] = -np.inf
            return np.asarray(np.logaddexp(0, scipy.special.logsumexp(margins, axis=1)))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(self._log_probabilities(logits))

    def traceable_probabilities(self, logits: jax.Array) -> jax.Array:
        return jax.nn.softmax(self.calibrated(logits))

    def predictions(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[Prediction]:
        chosen = (probabilities / self.thresholds(len(classes))).argmax(axis=1).tolist()
        return [
            Prediction(classes[k], row[k]) for k, row in zip(chosen, probabilities, strict=True)
        ]

    def outcomes(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The prediction, whether the truth is in the top five, the loss, and any logits."""
        logs, count = self._log_probabilities(logits), logits.shape[1]
        own, is_earlier = (
            logs[np.arange(len(labels)), labels, None],
            np.arange(count) < labels[:, None],
        )
        columns = [
            (np.exp(logs) / self.thresholds(count)).argmax(axis=1),
            (~(logs <= own) | (is_earlier & (logs == own))).sum(axis=1) < 5,
            -own[:, 0],
            *(logits.T if count <= MOST_CLASSES_KEPT else ()),
        ]
        with np.errstate(over="ignore"):
            return np.stack(columns, axis=1).astype(np.float32)

    def scores(self, outcomes: np.ndarray, labels: np.ndarray) -> Scores:
        predicted, in_top_five, losses = outcomes[:, :3].astype(np.float64).T
        metrics = Metrics(
            accuracy=float(np.mean(predicted == labels)),
            accuracy_top5=float(in_top_five.mean()),
            loss=finite_or_none(losses.mean()),
        )
        probabilities = self.probabilities(outcomes[:, 3:]) if outcomes.shape[1] > 3 else None
        return Scores(metrics, labels, predicted.astype(np.int32), probabilities)

    def calibrator(self, classes: int, aims: Aims) -> Calibrator:
        return Histograms(2, aims, is_binary=True) if classes == 2 else Temperatures(classes, aims)

    def _log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # A model that has diverged is still scored.
            logits = self.calibrated(logits.astype(np.float64))
            return np.asarray(scipy.special.log_softmax(logits, axis=1))


SINGLE_LABEL = SingleLabel()
