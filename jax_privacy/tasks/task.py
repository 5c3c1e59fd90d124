"""What every task provides. Logits are (images, classes), and labels have a row for each image."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypedDict

import jax
import numpy as np

from jax_privacy.tasks.calibration import Aims, Calibration, Calibrator
from jax_privacy.tasks.pooling import Pooling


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
    # None where there are too many classes to keep them.
    probabilities: np.ndarray | None

    @property
    def count(self) -> int:
        return len(self.labels)


class Prediction(NamedTuple):
    # A class's name; or, where there can be several, the names of all that are predicted.
    label: str | list[str]
    # The probability of that answer, or of the least certain part of it.
    confidence: float


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A `calibration` changes probabilities, predictions and scores, but not what is trained."""

    name: ClassVar[str]

    calibration: Calibration | None = None
    # With it, a group of images has one label, prediction and score. Training stays by image.
    pooling: Pooling | None = None

    @abc.abstractmethod
    def targets(self, labels: jax.Array, classes: int) -> jax.Array:
        """The probabilities that a perfect model would give, (images, classes).

        A negative label stands for one that is unknown, and must give no loss.
        """

    @abc.abstractmethod
    def smoothed(self, targets: jax.Array, share: float) -> jax.Array:
        """With that share of each target spread evenly. What is unknown stays so."""

    @abc.abstractmethod
    def losses(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        """The loss of each image."""

    @abc.abstractmethod
    def exact_losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The same after any calibration, and in float64, so that a tiny loss is not zero."""

    @abc.abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def traceable_probabilities(self, logits: jax.Array) -> jax.Array:
        """The same in JAX and float32, for export."""

    @abc.abstractmethod
    def predictions(
        self, probabilities: np.ndarray, classes: Sequence[str]
    ) -> list[Prediction]: ...

    @abc.abstractmethod
    def outcomes(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A float32 row for each image, with all that `scores` needs of its logits.

        Only these are kept through an evaluation, so that many classes take little memory.
        """

    @abc.abstractmethod
    def scores(self, outcomes: np.ndarray, labels: np.ndarray) -> Scores: ...

    @abc.abstractmethod
    def calibrator(self, classes: int, aims: Aims) -> Calibrator: ...

    def thresholds(self, classes: int) -> np.ndarray:
        """What each class's probability is compared with."""
        return np.array(self.calibration.thresholds if self.calibration else [0.5] * classes)

    def calibrated(self, logits: Any) -> Any:
        """For NumPy's arrays or JAX's."""
        if self.calibration is None:
            return logits
        scale, shift = np.array([[self.calibration.scale], [self.calibration.shift]], logits.dtype)
        return scale * logits + shift


def finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
