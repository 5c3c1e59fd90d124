"""How good a model is, in figures that a rare class cannot flatter, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from jax_privacy.tasks import resampling, subgroups
from jax_privacy.tasks.answers import Answers, Counts
from jax_privacy.tasks.calibration import RARE_SHARE, positive_by_name
from jax_privacy.tasks.task import Scores, finite_or_none

_MOST_CLASSES_LISTED = 200
_MOST_VALUES_LISTED = 50
# A figure whose interval is wider than this says only that there are too few cases.
WIDEST, TOO_FEW = 0.5, "too few cases"
TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "worst_class_accuracy": "Worst class",
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "calibration_error": "Calibration error",
}


class Figures(TypedDict):
    """Of two classes, the positive one's. Otherwise the mean over the classes that occur."""

    auc: float | None
    balanced_accuracy: float | None
    sensitivity: float | None
    specificity: float | None
    precision: float | None
    calibration_error: float | None
    # The lowest of the figures that the balanced accuracy is the mean of.
    worst_class_accuracy: float | None


class Quality(Figures):
    # The 95% interval of each figure, and of the accuracy.
    intervals: dict[str, list[float]]
    positive_class: str | None
    # What always giving the commonest answer would score.
    commonest_class_accuracy: float | None
    # A sentence, if the model cannot be told from one that does.
    shortcoming: str | None
    per_class: dict[str, dict[str, Any]]
    # For each column of data.report_by and each of its values: the images, figures and intervals.
    by: dict[str, dict[str, dict[str, Any]]]


UNMEASURED = Quality(
    auc=None,
    balanced_accuracy=None,
    sensitivity=None,
    specificity=None,
    precision=None,
    calibration_error=None,
    worst_class_accuracy=None,
    intervals={},
    positive_class=None,
    commonest_class_accuracy=None,
    shortcoming=None,
    per_class={},
    by={},
)


def assess(
    scores: Scores,
    classes: Sequence[str],
    records: np.ndarray,
    attributes: Mapping[str, np.ndarray],
    positive: int | None,
) -> Quality:
    """`records` numbers each image's patient. Intervals resample those, and not the images."""
    if scores.labels.ndim == 1 and len(classes) == 2 and positive is None:
        named = positive_by_name(classes)
        positive = int(np.mean(scores.labels == 0) >= RARE_SHARE) if named is None else named
    answers = Answers(scores.labels, scores.predicted, scores.probabilities, len(classes), positive)
    counts = counted(answers)
    figures, are_listed = _figures(answers, counts), len(classes) <= _MOST_CLASSES_LISTED
    intervals, of_classes = resampling.intervals(answers, counts, records, are_listed)
    baseline = _commonest_class_accuracy(answers)
    return Quality(
        auc=figures["auc"],
        balanced_accuracy=figures["balanced_accuracy"],
        sensitivity=figures["sensitivity"],
        specificity=figures["specificity"],
        precision=figures["precision"],
        calibration_error=figures["calibration_error"],
        worst_class_accuracy=figures["worst_class_accuracy"],
        intervals=intervals,
        positive_class=None if positive is None else classes[positive],
        commonest_class_accuracy=baseline,
        shortcoming=_shortcoming(answers, counts, intervals, baseline),
        per_class=_per_class(counts, classes, of_classes),
        by={name: _breakdown(answers, records, cells) for name, cells in attributes.items()},
    )


def in_words(figures: Mapping[str, Any], name: str) -> str:
    """One figure with its interval."""
    if figures[name] is None:
        return str(figures.get("left_out", {}).get(name, "not measured"))
    shown = "{:.3f}" if name == "auc" else "{:.1%}"
    ends = " to ".join(map(shown.format, figures["intervals"].get(name, ())))
    return shown.format(figures[name]) + (f" ({ends})" if ends else "")


def counted(answers: Answers) -> Counts:
    once = resampling.weighted_counts(answers, np.ones((1, len(answers.labels))))
    return Counts(*(each[0] for each in once))


def _figures(answers: Answers, counts: Counts) -> dict[str, float | None]:
    return {name: finite_or_none(float(x)) for name, x in answers.figures(counts).items()}


def _per_class(
    counts: Counts, classes: Sequence[str], intervals: list[dict[str, list[float]]]
) -> dict[str, dict[str, Any]]:
    rates = counts.rates()
    return {
        classes[number]: {
            "images": int(counts.true_yes[number] + counts.false_no[number]),
            **{rate: finite_or_none(values[number]) for rate, values in rates.items()},
            "intervals": own,
        }
        for number, own in enumerate(intervals)
    }


def _commonest_class_accuracy(answers: Answers) -> float:
    labels = answers.labels
    if labels.ndim == 1:
        return float(np.bincount(labels).max() / len(labels))
    commonest = np.maximum((labels == 0).sum(axis=0), (labels == 1).sum(axis=0))
    return float(commonest.sum() / max((labels >= 0).sum(), 1))


def _shortcoming(
    answers: Answers, counts: Counts, intervals: dict[str, list[float]], baseline: float
) -> str | None:
    if "balanced_accuracy" not in intervals:
        return None
    is_single = answers.labels.ndim == 1
    habit = "naming the commonest class" if is_single else "giving each label's commonest answer"
    chance = 1 / len(np.unique(answers.labels)) if is_single else 0.5
    if chance == 1:
        return None
    lowest = intervals["balanced_accuracy"][0]
    if lowest <= chance + 1e-9:
        return f"As far as these images show, this model does no better than always {habit}."
    # A model that finds the rare classes gives up accuracy on purpose, which is no fault.
    if intervals["accuracy"][0] <= baseline and lowest < chance + (1 - chance) / 5:
        sizes = counts.true_yes + counts.false_no
        rarest = np.where(sizes > 0, sizes, np.inf).argmin()
        found, called = counts.true_yes[rarest], counts.true_yes[rarest] + counts.false_yes[rarest]
        return (
            f"By accuracy, this model does no better than always {habit}, which scores "
            f"{baseline:.1%}. Of the rarest, it finds {found / sizes[rarest]:.0%}, and "
            f"{found / max(called, 1):.0%} of its alarms are right."
        )
    return None


def _breakdown(
    answers: Answers, records: np.ndarray, cells: np.ndarray
) -> dict[str, dict[str, Any]]:
    masks, found = subgroups.for_the_owner(cells, records), {}
    largest = sorted(masks, key=lambda value: -masks[value].sum())[:_MOST_VALUES_LISTED]
    for value in (each for each in masks if each in largest):
        own = answers.taking(taken := masks[value])
        counts = counted(own)
        intervals = resampling.intervals(own, counts, records[taken]).whole
        vague = [name for name, (low, high) in intervals.items() if high - low > WIDEST]
        found[value] = {
            "images": int(taken.sum()),
            **_figures(own, counts),
            **dict.fromkeys(vague),
            "intervals": {name: x for name, x in intervals.items() if name not in vague},
            "left_out": dict.fromkeys(vague, TOO_FEW),
        }
    return found
