"""What every task provides. Logits are (images, classes), and labels have a row for each image."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol, TypedDict

import jax
import numpy as np


class Metrics(TypedDict):
    """None where a figure is not finite, or means nothing for the task."""

    accuracy: float | None
    accuracy_top5: float | None
    loss: float | None


@dataclasses.dataclass(frozen=True)
class Scores:
    """A model's metrics on a split, and each image's true and predicted label behind them."""

    metrics: Metrics
    labels: np.ndarray
    predicted: np.ndarray

    @property
    def count(self) -> int:
        return len(self.labels)


class Prediction(NamedTuple):
    # A class's name; or, where there can be several, the names of all that are predicted.
    label: str | list[str]
    # The probability of that answer, or of the least certain part of it.
    confidence: float


class Task(Protocol):
    name: ClassVar[str]

    def targets(self, labels: jax.Array, classes: int) -> jax.Array:
        """The probabilities that a perfect model would give, (images, classes).

        A negative label stands for one that is unknown, and must give no loss.
        """

    def losses(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        """The loss of each image."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    def predictions(
        self, probabilities: np.ndarray, classes: Sequence[str]
    ) -> list[Prediction]: ...

    def outcomes(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A float32 row for each image, with all that `scores` needs of its logits.

        Only these are kept through an evaluation, so that many classes take little memory.
        """

    def scores(self, outcomes: np.ndarray, labels: np.ndarray) -> Scores: ...


def finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
