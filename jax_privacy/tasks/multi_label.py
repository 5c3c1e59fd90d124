"""An image can have any number of labels. Its row has 1 or 0 for each, or -1 if unknown."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special

from jax_privacy.tasks.task import Metrics, Prediction, Scores, finite_or_none


@dataclasses.dataclass(frozen=True)
class MultiLabel:
    """A yes or no for each class, averaged over the classes. What is unknown adds no loss."""

    name: ClassVar[str] = "multi_label"

    def targets(self, labels: jax.Array, classes: int) -> jax.Array:
        return jnp.asarray(labels, jnp.float32)

    def losses(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        each = optax.sigmoid_binary_cross_entropy(logits, jnp.maximum(targets, 0))
        return jnp.where(targets >= 0, each, 0).mean(axis=1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.special.expit(logits.astype(np.float64)))

    def predictions(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[Prediction]:
        return [
            Prediction(
                [classes[k] for k in np.flatnonzero(row > 0.5).tolist()],
                np.maximum(row, 1 - row).min(),
            )
            for row in probabilities
        ]

    def outcomes(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return logits.astype(np.float32)

    def scores(self, outcomes: np.ndarray, labels: np.ndarray) -> Scores:
        """Accuracy is the share of the known answers that are right."""
        is_known, predicted = labels >= 0, (outcomes > 0).astype(np.int32)
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp(0, np.where(labels == 1, -outcomes, outcomes), dtype=np.float64)
        metrics = Metrics(
            accuracy=float((predicted == labels).sum() / max(is_known.sum(), 1)),
            accuracy_top5=None,
            loss=finite_or_none(np.where(is_known, losses, 0).mean()),
        )
        return Scores(metrics, labels, predicted)


MULTI_LABEL = MultiLabel()
