"""Calibration at every size, on made-up scores with own_images's noise at ε=3."""

import dataclasses

import numpy as np
import pytest
import scipy.special

from jax_privacy.tasks import MULTI_LABEL, SINGLE_LABEL
from jax_privacy.tasks.calibration import _SCALES, Aims, Counts

# The σ of the class counts and of the calibration.
COUNTS, CALIBRATION = 13.9, 5.25
DRAWS = 200


def scores(counts, gap, scale, generator):
    """Log-odds times `scale`, as a head that is trained on clipped gradients gives."""
    labels = np.repeat(np.arange(len(counts)), counts)
    features = generator.normal(size=(len(labels), len(counts))) + gap * np.eye(len(counts))[labels]
    return scale * (gap * features + np.log(np.divide(counts, sum(counts)))), labels


def balanced_accuracy(task, logits, labels):
    predicted = task.scores(task.outcomes(logits, labels), labels).predicted
    if labels.ndim == 1:
        return np.mean([np.mean(predicted[labels == x] == x) for x in np.unique(labels)])
    pairs = [
        (said, true, x) for said, true in zip(predicted.T, labels.T, strict=True) for x in (0, 1)
    ]
    return np.mean([np.mean(said[true == x] == x) for said, true, x in pairs])


@pytest.mark.slow
@pytest.mark.parametrize(("gap", "scale"), [(1, 2), (3, 0.5)])
@pytest.mark.parametrize(
    ("task", "counts"),
    [
        (SINGLE_LABEL, (150, 50)),
        (SINGLE_LABEL, (190, 80)),
        (SINGLE_LABEL, (1000, 1000)),
        (SINGLE_LABEL, (50, 9950)),
        (SINGLE_LABEL, (100, 50, 50)),
        (SINGLE_LABEL, (6000, 3000, 950, 50)),
        (MULTI_LABEL, (150, 50)),
    ],
)
def test_the_threshold_is_the_true_share_and_little_is_lost(task, counts, gap, scale):
    generator, is_single = np.random.default_rng(0), task is SINGLE_LABEL
    (logits, labels), (new_logits, new_labels) = (
        scores(counts, gap, scale, generator),
        scores([500] * len(counts), gap, scale, generator),
    )
    new_logits += scale * np.log(np.divide(counts, sum(counts)) * len(counts))
    if not is_single:
        logits, new_logits = (x - x[:, ::-1] for x in (logits, new_logits))
        labels, new_labels = (np.eye(2, dtype=int)[x] for x in (labels, new_labels))
    deviation, found = COUNTS * (1 if is_single else 2), []
    for _ in range(DRAWS):
        noisy = Counts(generator.normal(counts, deviation), deviation)
        calibrator = task.calibrator(len(counts), Aims(noisy, None, 0, None, sum(counts)))
        if not found:
            total = calibrator.rows(calibrator.evidence(logits, labels)).sum(axis=0)
        noise = calibrator.bound * CALIBRATION
        calibration = calibrator.calibration(generator.normal(total, noise), noise)
        calibrated = dataclasses.replace(task, calibration=calibration)
        found.append(
            [balanced_accuracy(calibrated, new_logits, new_labels), *calibration.thresholds]
        )
    accuracy, *thresholds = np.median(found, axis=0)
    assert thresholds == pytest.approx(np.divide(counts, sum(counts)), rel=0.2)
    assert accuracy >= balanced_accuracy(task, new_logits, new_labels) - 0.02


def test_the_evidence_for_many_classes_is_the_plain_softmaxs():
    generator, aims = np.random.default_rng(0), Aims(None, None, 0, None, 50)
    logits, labels = 5 * generator.standard_normal((50, 300), np.float32), np.arange(50)
    logits[np.arange(25), np.arange(25)] += 20
    chances = scipy.special.softmax(_SCALES[:, None, None] * logits.astype(float), axis=2)
    expected = (chances.max(axis=2) - (chances.argmax(axis=2) == labels)).T
    found = SINGLE_LABEL.calibrator(300, aims).evidence(logits, labels)
    np.testing.assert_allclose(found, expected, atol=1e-4)
