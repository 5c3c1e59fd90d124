"""Bootstrap intervals. A resample is a row of weights, so that many are scored at once."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jax_privacy.tasks.answers import Answers, Counts

RESAMPLES = 500
CALIBRATION_BINS = 10
_TAIL = 0.025
_WEIGHTS_AT_ONCE = 2_000_000


class Intervals(NamedTuple):
    whole: dict[str, list[float]]
    # Of each rate, for each class; or empty, if that was not asked.
    per_class: list[dict[str, list[float]]]


def intervals(
    answers: Answers, counts: Counts, records: np.ndarray, for_each_class: bool = False
) -> Intervals:
    """Percentile intervals of 95%. Whole records are drawn, since a patient's images are alike.

    `counts` are those of the whole sample.
    """
    owners = np.unique(records, return_inverse=True)[1]
    count, generator = owners.max() + 1, np.random.default_rng(0)
    at_once = max(_WEIGHTS_AT_ONCE // max(len(records), answers.classes), 1)
    figures, rates = [], []
    for start in range(0, RESAMPLES, at_once):
        drawn = generator.integers(count, size=(min(at_once, RESAMPLES - start), count))
        weights = np.stack([np.bincount(row, minlength=count) for row in drawn])[:, owners]
        resampled = weighted_counts(answers, weights.astype(np.float64))
        figures.append(answers.figures(resampled))
        rates += [resampled.rates()] * for_each_class
    (of_the_whole, of_classes), measured = _unseen_shares(answers, owners), counts.rates()

    def of_class(number: int) -> dict[str, list[float]]:
        own, unseen = ({k: x[number] for k, x in each.items()} for each in (measured, of_classes))
        return _ends(own, [{k: x[:, number] for k, x in each.items()} for each in rates], unseen)

    whole = _ends(answers.figures(counts), figures, of_the_whole)
    return Intervals(whole, list(map(of_class, range(answers.classes * for_each_class))))


def _ends(
    measured: dict[str, Any], resampled: list[dict[str, np.ndarray]], unseen: dict[str, Any]
) -> dict[str, list[float]]:
    ends = {}
    for name, value in measured.items():
        if np.isfinite(values := np.concatenate([each[name] for each in resampled])).any():
            low, high = np.nanquantile(values, [_TAIL, 1 - _TAIL])
            kept = value * (1 - unseen[name])
            ends[name] = [float(min(low, kept)), float(max(high, min(kept + unseen[name], 1)))]
    return ends


def _unseen_shares(
    answers: Answers, owners: np.ndarray
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """How much of each figure could rest on a kind of record that the sample happens to lack.

    No resample holds a mistake that the sample does not, so resampling alone would put ten right
    out of ten between 100% and 100%. This is Clopper and Pearson's bound for a count of zero.
    """

    def share(records: np.ndarray) -> np.ndarray:
        return np.where(records > 0, 1 - _TAIL ** (1 / np.maximum(records, 1)), np.nan)

    def by_record(marks: np.ndarray) -> scipy.sparse.csr_array:
        """How many images of each record have each class."""
        images, classes = np.nonzero(marks) if marks.ndim > 1 else (np.arange(len(marks)), marks)
        cells = np.ones(len(images)), (owners[images], classes)
        return scipy.sparse.csr_array(cells, (len(sizes), answers.classes))

    def having(marks: np.ndarray) -> np.ndarray:
        return np.bincount(by_record(marks).indices, minlength=answers.classes)

    def of_mean(shares: np.ndarray) -> float:
        # One class may have been lucky, but hardly all of them together.
        known = shares[np.isfinite(shares)]
        return float(known.max() / len(known)) if len(known) else 0.0

    labels, predicted, sizes = answers.labels, answers.predicted, np.bincount(owners)
    if labels.ndim == 1:
        own = by_record(labels).tocoo()
        with_no_other = np.bincount(own.col[own.data == sizes[own.row]], minlength=answers.classes)
        records = having(labels), len(sizes) - with_no_other, having(predicted)
    else:
        records = having(labels == 1), having(labels == 0), having((predicted == 1) & (labels >= 0))
    yes, no, called = map(share, records)
    rates = {"auc": np.maximum(yes, no), "sensitivity": yes, "specificity": no, "precision": called}
    scored = np.isfinite(yes) if answers.positive is None else np.array([answers.positive])
    of_all = float(share(np.array(len(sizes))))
    whole = {
        "accuracy": of_all,
        "balanced_accuracy": of_mean(yes if labels.ndim == 1 else np.concatenate([yes, no])),
        **{name: of_mean(each[scored]) for name, each in rates.items()},
        "calibration_error": of_all,
        "worst_class_accuracy": float(np.fmax.reduce(yes)),
    }
    return whole, rates


def weighted_counts(answers: Answers, weights: np.ndarray) -> Counts:
    """`weights` is (resamples, images)."""
    labels, predicted = answers.labels, answers.predicted
    if labels.ndim == 1:

        def total(classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
            places = np.arange(len(labels)), classes
            cells = scipy.sparse.csr_array((counts * 1.0, places), (len(labels), answers.classes))
            return np.asarray(weights @ cells)

        is_right = labels == predicted
        true_yes, false_no = total(labels, is_right), total(labels, ~is_right)
        false_yes = total(predicted, ~is_right)
        true_no = weights.sum(axis=1, keepdims=True) - true_yes - false_no - false_yes
    else:
        true_yes, false_yes, false_no, true_no = (
            weights @ ((labels == true) & (predicted == said))
            for true, said in ((1, 1), (0, 1), (1, 0), (0, 0))
        )
    aucs = np.full((len(weights), answers.classes), np.nan)
    for number, known, is_true, chances in answers.rankings():
        aucs[:, number] = _auc(weights, known, is_true, chances)
    return Counts(
        true_yes, false_yes, false_no, true_no, aucs, calibration_errors(answers, weights)
    )


def calibration_errors(answers: Answers, weights: np.ndarray) -> np.ndarray:
    """The mean gap between the probability given and the share seen, over bins of the first."""
    errors = []
    for known, is_true, chances in answers.forecasts():
        bins = np.minimum((chances * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        gaps = weights[:, known] @ (np.eye(CALIBRATION_BINS)[bins] * (chances - is_true)[:, None])
        errors.append(np.abs(gaps).sum(axis=1) / np.maximum(weights[:, known].sum(axis=1), 1))
    return np.mean(errors, axis=0) if errors else np.full(len(weights), np.nan)


def roc_curve(is_true: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rates of false and true positives, at each threshold from the highest down."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    false, true = (
        np.append(0, np.cumsum(each[order])[ends]) / max(each.sum(), 1)
        for each in (~is_true, is_true)
    )
    return false, true


def _auc(
    weights: np.ndarray, known: np.ndarray, is_true: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """The share of pairs of a yes and a no that are in the right order, with half for a tie."""
    order = np.argsort(chances[~is_true])
    noes, yeses = weights[:, known[~is_true][order]], weights[:, known[is_true]]
    below = np.pad(np.cumsum(noes, axis=1), ((0, 0), (1, 0)))
    ends = (
        np.searchsorted(chances[~is_true][order], chances[is_true], x) for x in ("left", "right")
    )
    beaten = sum(below[:, end] for end in ends) / 2
    with np.errstate(invalid="ignore"):
        return np.asarray((yeses * beaten).sum(axis=1) / (yeses.sum(axis=1) * below[:, -1]))
