"""A model's answers on a split, as one yes-or-no question for each class."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Counts(NamedTuple):
    """The last axis of all but `calibration_error` is the class. Any before it are resamples."""

    true_yes: np.ndarray
    false_yes: np.ndarray
    false_no: np.ndarray
    true_no: np.ndarray
    auc: np.ndarray
    calibration_error: np.ndarray

    def rates(self) -> dict[str, np.ndarray]:
        """NaN where a rate is of no images."""
        with np.errstate(invalid="ignore"):
            return {
                "auc": self.auc,
                "sensitivity": self.true_yes / (self.true_yes + self.false_no),
                "specificity": self.true_no / (self.true_no + self.false_yes),
                "precision": self.true_yes / (self.true_yes + self.false_yes),
            }


@dataclasses.dataclass(frozen=True)
class Answers:
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    classes: int
    # Of two classes, the one that the figures are about.
    positive: int | None

    def taking(self, kept: np.ndarray) -> "Answers":
        chances = None if self.probabilities is None else self.probabilities[kept]
        return Answers(
            self.labels[kept], self.predicted[kept], chances, self.classes, self.positive
        )

    def rankings(self) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """For each class that some images have and some lack, what its ROC curve is made from.

        That is its number, and the positions, truths and probabilities of the known answers.
        """
        for number, known, is_true, chances in self._questions():
            if 0 < is_true.sum() < len(is_true):
                yield number, known, is_true, chances

    def forecasts(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """What calibration is judged on: positions, whether a thing was so, and its probability.

        With more than two classes, the thing is that the likeliest class is the true one.
        """
        questions = [each[1:] for each in self._questions() if self.positive in (None, each[0])]
        if not questions or self.labels.ndim > 1 or self.positive is not None:
            return questions
        assert self.probabilities is not None
        is_right = self.probabilities.argmax(axis=1) == self.labels
        return [(np.arange(len(is_right)), is_right, self.probabilities.max(axis=1))]

    def figures(self, counts: Counts) -> dict[str, np.ndarray]:
        rates, occurs = counts.rates(), counts.true_yes + counts.false_no > 0
        right = counts.true_yes.sum(axis=-1)
        asked = right + counts.false_no.sum(axis=-1)
        balanced = rates["sensitivity"]
        if self.labels.ndim > 1:
            right, asked = right + counts.true_no.sum(axis=-1), np.sum(counts[:4], axis=(0, -1))
            balanced = (rates["sensitivity"] + rates["specificity"]) / 2
        if self.positive is None:
            found = {name: _mean(np.where(occurs, each, np.nan)) for name, each in rates.items()}
        else:
            found = {name: each[..., self.positive] for name, each in rates.items()}
        return {
            "accuracy": right / np.maximum(asked, 1),
            "balanced_accuracy": _mean(balanced),
            **found,
            "calibration_error": counts.calibration_error,
            "worst_class_accuracy": np.fmin.reduce(balanced, axis=-1),
        }

    def _questions(self) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        if self.probabilities is None or not np.isfinite(self.probabilities).all():
            return
        for number in range(self.classes):
            truth = self.labels[:, number] if self.labels.ndim > 1 else self.labels == number
            if len(known := np.flatnonzero(truth >= 0)):
                yield number, known, truth[known] == 1, self.probabilities[known, number]


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the classes that have a value, and NaN if none has."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1))
