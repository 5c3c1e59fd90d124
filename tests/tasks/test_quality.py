"""Scores and their intervals. The quick counts for resamples are tested against scikit-learn's."""

import numpy as np
import pytest
import scipy.stats
from sklearn import metrics

from jax_privacy.tasks import SINGLE_LABEL, TASKS, quality, resampling
from jax_privacy.tasks.answers import Answers


def scored(logits, labels):
    task = TASKS["single_label" if labels.ndim == 1 else "multi_label"]
    return task.scores(task.outcomes(logits, labels), labels)


def assessed(logits, labels, records=None, **attributes):
    names = [f"c{number}" for number in range(logits.shape[1])]
    records = np.arange(len(labels)) if records is None else records
    return quality.assess(scored(logits, labels), names, records, attributes, None)


def made_up(classes, several=False, count=200):
    generator = np.random.default_rng(0)
    labels = (
        generator.integers(-1, 2, (count, classes))
        if several
        else generator.integers(classes, size=count)
    )
    signal = labels == 1 if several else np.eye(classes)[labels]
    return np.round(signal + generator.normal(size=(count, classes))), labels  # With ties.


@pytest.mark.parametrize(("classes", "several"), [(2, False), (5, False), (3, True)])
def test_a_resample_counts_as_its_images_repeated_would(classes, several):
    scores = scored(*made_up(classes, several))
    answers = Answers(scores.labels, scores.predicted, scores.probabilities, classes, None)
    weights = np.random.default_rng(1).integers(0, 4, (2, 200))
    quick = resampling.weighted_counts(answers, weights.astype(float))
    for row, repeats in enumerate(weights):
        plain = quality.counted(answers.taking(np.repeat(np.arange(200), repeats)))
        for found, expected in zip(quick, plain, strict=True):
            np.testing.assert_allclose(found[row], expected)


def test_the_figures_are_the_usual_ones():
    logits, labels = made_up(5)
    found, scores = assessed(logits, labels), scored(logits, labels)
    assert [found[name] for name in ("auc", "balanced_accuracy", "precision")] == pytest.approx(
        [
            metrics.roc_auc_score(labels, scores.probabilities, multi_class="ovr"),
            metrics.balanced_accuracy_score(labels, scores.predicted),
            metrics.precision_score(labels, scores.predicted, average="macro"),
        ]
    )
    assert found["shortcoming"] is None


@pytest.mark.parametrize(
    ("hits", "words"), [(0, "As far as these images show"), (8, "By accuracy")]
)
def test_a_model_that_misses_a_rare_class_is_not_flattered(hits, words):
    labels = np.repeat([0, 1], [80, 1520])
    said = np.where(np.arange(1600) < hits, 0, 1)
    found = assessed(np.eye(2)[said], labels)
    assert (found["positive_class"], found["sensitivity"], found["specificity"]) == (
        "c0",
        hits / 80,
        1,
    )
    assert found["balanced_accuracy"] == pytest.approx(0.5 + hits / 160)
    assert words in found["shortcoming"]
    assert "no better than always naming the commonest class" in found["shortcoming"]


def test_intervals_resample_patients_and_not_images():
    logits, labels = made_up(2)
    alone = assessed(logits, labels)["intervals"]
    copies = logits.repeat(9, axis=0), labels.repeat(9)
    np.testing.assert_allclose(
        assessed(*copies, np.arange(1800) // 9)["intervals"]["auc"], alone["auc"]
    )
    assert np.ptp(assessed(*copies)["intervals"]["auc"]) < np.ptp(alone["auc"]) / 2
    accuracy = scored(logits, labels).metrics["accuracy"]
    width = 2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 200)
    assert np.ptp(alone["accuracy"]) == pytest.approx(width, rel=0.15)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("is_right", [True, False])
def test_a_score_of_all_or_nothing_has_the_exact_binomial_interval(several, is_right):
    truth = np.repeat([1, 0], [14 * 2, 23 * 2])
    said = np.where(truth == is_right, 5.0, -5.0)[:, None]
    inputs = (said, truth[:, None]) if several else (np.hstack([-said, said]), truth)
    found = assessed(*inputs, np.arange(len(truth)) // 2)["intervals"]
    patients = {"sensitivity": 14, "auc": 14, "specificity": 23, "accuracy": 37}
    for name, count in (patients | {"precision": 14 if is_right else 23}).items():
        exact = scipy.stats.binomtest(count * is_right, count).proportion_ci(method="exact")
        assert found[name] == pytest.approx([*exact])
    assert np.ptp(found["balanced_accuracy"]) == pytest.approx(np.ptp(found["sensitivity"]) / 2)


@pytest.mark.parametrize("sensitivity", [0.8, 0.9, 0.97])
def test_the_interval_for_a_few_patients_usually_holds_the_true_sensitivity(sensitivity):
    labels, coverage = np.repeat([1, 0], [14, 60]), 0
    for found in range(15):
        logits = np.eye(2)[np.repeat([1, 0], [found, 74 - found])]
        low, high = assessed(logits, labels)["intervals"]["sensitivity"]
        coverage += scipy.stats.binom.pmf(found, 14, sensitivity) * (low <= sensitivity <= high)
    assert coverage > 0.93


def test_breakdowns_by_text_and_by_band():
    logits, labels = made_up(2)
    sex = np.array(["F", "M", "", "F"] * 50, object)
    logits[sex == "M"] *= -1
    found = assessed(logits, labels, sex=sex, age=np.arange(200).astype(str).astype(object))["by"]
    assert {value: own["images"] for value, own in found["sex"].items()} == {
        "F": 100,
        "M": 50,
        "(others)": 50,
    }
    assert found["sex"]["M"]["auc"] < 0.5 < found["sex"]["F"]["auc"]
    assert list(found["age"]) == [
        *(f"{x} to under {x + 10}" for x in range(0, 100, 10)),
        "100 to under 200",
    ]


def test_dates_go_by_decade_so_that_no_row_is_one_patients_visit():
    days = (np.datetime64("2024-12-01T09:00") + np.arange(200) * np.timedelta64(1, "D")).astype(str)
    found = assessed(*made_up(2), date=days.astype(object))["by"]["date"]
    assert {name: own["images"] for name, own in found.items()} == {"2020s": 200}


@pytest.mark.filterwarnings("error")
def test_one_class_alone_and_a_model_that_has_diverged():
    assert assessed(np.zeros((5, 3)), np.zeros(5, int))["auc"] is None
    assert assessed(np.full((6, 2), np.nan), np.arange(6) % 2)["calibration_error"] is None


def test_many_classes_keep_three_numbers_for_an_image():
    logits = np.random.default_rng(0).normal(size=(50, 20_000))
    labels = logits.argmax(axis=1)
    assert SINGLE_LABEL.outcomes(logits, labels).shape == (50, 3)
    found = assessed(logits, labels)
    assert (found["balanced_accuracy"], found["auc"], found["per_class"]) == (1, None, {})


@pytest.mark.parametrize("classes", [("ill", "normal"), ("normal", "ill")])
@pytest.mark.parametrize("first_share", [0.1, 0.5, 0.9])
def test_the_healthy_class_is_never_the_positive_one(classes, first_share):
    labels = (np.arange(20) >= 20 * first_share).astype(int)
    found = quality.assess(scored(np.eye(2)[labels], labels), classes, np.arange(20), {}, None)
    assert found["positive_class"] == "ill"


def test_a_few_sure_and_right_answers_do_not_prove_a_perfect_calibration():
    labels = np.arange(25) % 2
    found = assessed(50 * np.eye(2)[labels], labels)
    assert found["intervals"]["calibration_error"] == pytest.approx([0, 0.137], abs=1e-3)


def test_each_class_has_intervals_and_the_worst_is_named():
    labels = np.repeat([0, 1, 2], [100, 14, 40])
    predicted = np.where((labels == 2) & (np.arange(154) % 4 == 0), 0, labels)
    scores = SINGLE_LABEL.scores(SINGLE_LABEL.outcomes(np.eye(3)[predicted], labels), labels)
    found = quality.assess(scores, "abc", np.arange(154), {}, None)
    assert found["worst_class_accuracy"] == found["per_class"]["c"]["sensitivity"] == 0.75
    ends = [found["per_class"][name]["intervals"]["sensitivity"] for name in "bc"]
    np.testing.assert_allclose(ends, [[0.025 ** (1 / 14), 1], [0.61, 0.88]], atol=0.03)
