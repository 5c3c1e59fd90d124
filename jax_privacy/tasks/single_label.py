"""Each image is of one class, and its label is that class's number."""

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
class SingleLabel:
    name: ClassVar[str] = "single_label"

    def targets(self, labels: jax.Array, classes: int) -> jax.Array:
        return jax.nn.one_hot(labels, classes, dtype=jnp.float32)

    def losses(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        return jnp.asarray(optax.softmax_cross_entropy(logits, targets))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(_log_probabilities(logits))

    def predictions(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[Prediction]:
        return [Prediction(classes[row.argmax()], row.max()) for row in probabilities]

    def outcomes(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The predicted class, whether the true one is among the best five, and the loss."""
        best = np.argsort(-logits, axis=1, kind="stable")[:, :5]
        losses = -_log_probabilities(logits)[np.arange(len(labels)), labels]
        columns = [logits.argmax(axis=1), (best == labels[:, None]).any(axis=1), losses]
        with np.errstate(over="ignore"):
            return np.stack(columns, axis=1).astype(np.float32)

    def scores(self, outcomes: np.ndarray, labels: np.ndarray) -> Scores:
        predicted, in_top_five, losses = outcomes.astype(np.float64).T
        metrics = Metrics(
            accuracy=float(np.mean(predicted == labels)),
            accuracy_top5=float(in_top_five.mean()),
            loss=finite_or_none(losses.mean()),
        )
        return Scores(metrics, labels, predicted.astype(np.int32))


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A model that has diverged is still scored.
        return np.asarray(scipy.special.log_softmax(logits.astype(np.float64), axis=1))


SINGLE_LABEL = SingleLabel()
