"""What every task must do."""

import jax
import numpy as np
import pytest

from jax_privacy.tasks import SINGLE_LABEL, TASKS

CLASSES = 7
LOGITS = np.random.default_rng(0).normal(0, 3, (40, CLASSES)).astype(np.float32)
LABELS = {
    "single_label": np.arange(40) % CLASSES,
    "multi_label": np.random.default_rng(1).integers(2, size=(40, CLASSES)),
}


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param]


def scored(task, logits, labels):
    return task.scores(task.outcomes(logits, labels), labels)


@pytest.mark.slow
def test_the_loss_pulls_the_probabilities_towards_the_targets(task):
    targets = task.targets(LABELS[task.name], CLASSES)
    gradient = jax.grad(lambda logits: task.losses(logits, targets).sum())(LOGITS)
    error = task.probabilities(LOGITS) - targets
    np.testing.assert_allclose(
        gradient * np.abs(error).sum() / np.abs(gradient).sum(), error, atol=1e-5
    )


def test_the_loss_that_is_reported_is_the_one_that_is_trained(task):
    labels = LABELS[task.name]
    losses = task.losses(LOGITS, task.targets(labels, CLASSES))
    assert losses.shape == (len(labels),)
    assert scored(task, LOGITS, labels).metrics["loss"] == pytest.approx(
        float(losses.mean()), rel=1e-5
    )


def test_smoothing_moves_targets_towards_even_odds_in_proportion(task):
    targets = task.targets(LABELS[task.name], CLASSES)
    even = task.probabilities(np.zeros_like(LOGITS))
    np.testing.assert_allclose(task.smoothed(targets, 0.2), 0.8 * targets + 0.2 * even, atol=1e-6)


def test_a_perfect_model_scores_perfectly_and_its_opposite_does_not(task):
    labels = LABELS[task.name]
    logits = 1000 * (np.asarray(task.targets(labels, CLASSES)) - 0.5)
    best, worst = scored(task, logits, labels), scored(task, -logits, labels)
    assert (best.metrics["accuracy"], worst.metrics["accuracy"]) == (1, 0)
    assert best.metrics["loss"] == pytest.approx(0)
    assert (best.predicted == labels).all()


def test_an_images_outcome_does_not_depend_on_its_batch(task):
    labels = LABELS[task.name]
    together = task.outcomes(LOGITS, labels)
    assert together.dtype == np.float32
    assert (together[3:5] == task.outcomes(LOGITS[3:5], labels[3:5])).all()


@pytest.mark.filterwarnings("error")
def test_a_model_that_has_diverged_has_no_loss(task):
    assert scored(task, LOGITS * np.nan, LABELS[task.name]).metrics["loss"] is None


def test_a_negative_label_gives_no_loss(task):
    """An audit's gradient canaries rely on it."""
    targets = task.targets(0 * LABELS[task.name] - 5, CLASSES)
    loss, gradient = jax.value_and_grad(lambda x: task.losses(x, targets).sum())(LOGITS)
    assert not loss
    assert not gradient.any()


def test_predictions_name_the_classes_that_are_scored(task):
    labels, names = LABELS[task.name], list("abcdefg")
    predicted = scored(task, LOGITS, labels).predicted
    chosen = np.asarray(task.targets(predicted, CLASSES)) == 1
    found = task.predictions(task.probabilities(LOGITS), names)
    assert [list(each.label) for each in found] == [list(np.array(names)[row]) for row in chosen]
    assert all(1 / CLASSES <= each.confidence <= 1 for each in found)


def test_uncertain_labels_are_not_scored():
    metrics = scored(
        TASKS["multi_label"], np.array([[9.0, 9, 9, -9]]), np.array([[1, 0, -1, -1]])
    ).metrics
    assert (metrics["accuracy"], metrics["loss"]) == (0.5, pytest.approx(9 / 4, rel=1e-4))


def test_top_five():
    logits = np.tile(-np.arange(CLASSES, dtype=np.float32), (3, 1))
    metrics = scored(SINGLE_LABEL, logits, np.array([0, 4, 5])).metrics
    assert (metrics["accuracy"], metrics["accuracy_top5"]) == (1 / 3, 2 / 3)
