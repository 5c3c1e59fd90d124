"""The private counts, covariance and calibration: what one record can do, and what they achieve."""

import dataclasses

import numpy as np
import pytest
import scipy.special

from jax_privacy.core import gate, statistics
from jax_privacy.core.gate import Gate
from jax_privacy.core.plan import Plan
from jax_privacy.measuring import classes, feature_statistics
from jax_privacy.models import layers
from jax_privacy.tasks import TASKS
from jax_privacy.tasks.calibration import Aims, Counts
from tests import toys

NAMES = (statistics.MEANS, statistics.COVARIANCE, statistics.CLASS_COUNTS, statistics.CALIBRATION)
AIMS = Aims(None, None, 0.0, None, 20)


def plan_for(count, sigma):
    return Plan(
        count, 1, 1, 1.0, 1.0, 1e-5, "rdp", tuple(statistics.event(sigma, 1, x) for x in NAMES)
    )


def counts(values, labels, groups, plan, seed):
    classes.class_counts(toys.gate_for(values, plan, labels, groups, seed=seed), values.shape[1])


def calibration(values, labels, groups, plan, seed, aims=AIMS):
    task = TASKS["single_label" if labels.ndim == 1 else "multi_label"]
    calibrator = task.calibrator(values.shape[1], aims)
    gate = toys.gate_for(values, plan, labels, groups, seed=seed)
    found = classes.calibration(gate, calibrator, lambda _: calibrator.evidence(values, labels))
    return dataclasses.replace(task, calibration=found)


def covariance(values, labels, groups, plan, seed):
    gate = toys.gate_for(values, plan, labels, groups, seed=seed, slots=3)
    gate.second_moment(statistics.COVARIANCE, lambda batch: batch.inputs)


# What is released, how many classes there are, and whether an image has several.
RELEASES = {
    "counts": (counts, 5, False),
    "counts of several labels": (counts, 9, True),
    "covariance": (covariance, 5, False),
    "histogram": (calibration, 2, False),
    "histograms of several labels": (calibration, 9, True),
    "temperatures": (calibration, 5, False),
}


def sums(name, last, monkeypatch, sigma=2.0):
    """Before and after noise, for 20 records and any `last` one: its value and its images."""
    release, size, several = RELEASES[name]
    generator = np.random.default_rng(0)
    value, images = last or (0, 0)
    with np.errstate(invalid="ignore"):
        extreme = np.tile(value * np.arange(size), (images, 1))
    values = np.vstack([generator.normal(size=(40, size)), extreme])
    labels = generator.integers(2, size=(40, size) if several else 40)
    labels = np.concatenate([labels, np.ones((images, *labels.shape[1:]), int)])
    groups = np.concatenate([np.arange(40) // 2, np.full(images, -1)])
    seen = []

    def noting(gate, name, step, total, noisy=Gate._noisy):
        seen.append((total(), noisy(gate, name, step, total)))
        return seen[-1][1]

    with monkeypatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(Gate, "_noisy", noting)
        release(values, labels, groups, plan_for(20, sigma), 0)
    (found,) = seen
    return found


@pytest.mark.parametrize("name", RELEASES)
def test_one_record_moves_the_sum_by_at_most_one(name, monkeypatch):
    without = sums(name, None, monkeypatch)[0]
    moves = [
        np.linalg.norm(sums(name, last, monkeypatch)[0] - without)
        for last in ((1e6, 1), (-3, 50), (np.nan, 1), (np.inf, 3))
    ]
    assert 0.2 < np.max(moves) <= 1 + 1e-9


@pytest.mark.parametrize("name", NAMES)
def test_the_noise_is_as_planned_and_its_own(name):
    def noise(name, plan=None):
        gate = toys.gate_for(np.zeros((1, 20_000)), plan or plan_for(9, 3.0))
        return gate.sum_of_records(name, 0, lambda batch: batch.inputs[:, 0], 2.0)

    assert noise(name).std() == pytest.approx(6, rel=0.02)
    assert all(abs(np.corrcoef(noise(name), noise(x))[0, 1]) < 0.03 for x in {*NAMES} - {name})
    with pytest.raises(IndexError):
        noise(name, dataclasses.replace(plan_for(9, 3.0), others=()))


def test_the_covariance_has_its_noise():
    gate = toys.gate_for(np.zeros((1, 300)), plan_for(10, 3.0))
    found = gate.second_moment(statistics.COVARIANCE, lambda batch: batch.inputs)
    assert found[np.triu_indices(300, 1)].std() == pytest.approx(3 / np.sqrt(2), rel=0.02)


def unbounded_sum(blocks, bound):
    return sum(np.nan_to_num(x).sum(axis=0) for x in blocks) / bound


def each_image_a_record(split, rows_of):
    return [rows_of(np.arange(len(split)))]


def unbounded_second_moment(blocks):
    return sum(np.einsum("rsa,rsb->ab", each, each) for each in blocks)


@pytest.mark.parametrize(
    ("name", "owner", "function", "fault"),
    [
        ("counts", gate, "means_by_record", each_image_a_record),
        ("counts of several labels", statistics, "bounded_sum", unbounded_sum),
        ("covariance", statistics, "bounded_second_moment", unbounded_second_moment),
        ("histogram", gate, "means_by_record", each_image_a_record),
        ("temperatures", gate, "means_by_record", each_image_a_record),
    ],
)
def test_a_planted_fault_is_caught(name, owner, function, fault, monkeypatch):
    monkeypatch.setattr(owner, function, fault)
    with pytest.raises(AssertionError):
        test_one_record_moves_the_sum_by_at_most_one(name, monkeypatch)


def rare_class(count, seed, rare=1):
    """A class of 5%, and logits that rank it well but are far from its log-odds."""
    generator = np.random.default_rng(seed)
    has_it = generator.random(count) < 0.05
    score = 0.6 * (generator.normal(size=count) + 2.5 * has_it) - 0.2
    logits = np.stack([0 * score, score], axis=1)
    return (logits, has_it.astype(int)) if rare else (logits[:, ::-1], (~has_it).astype(int))


@pytest.mark.parametrize("rare", [0, 1])
@pytest.mark.parametrize("sensitivity", [0, 0.8])
def test_a_rare_class_gets_its_true_risk_and_the_threshold_asked_for(rare, sensitivity):
    (logits, labels), found = rare_class(50_000, 99, rare), []
    for seed in range(9):
        aims, secret = Aims(None, None, sensitivity, None, 3200), seed
        plan = plan_for(3200, 3.1 if sensitivity else 5.3)  # As own_images has them at ε=3.
        task = calibration(*rare_class(3200, seed, rare), None, plan, secret, aims)
        said = task.scores(task.outcomes(logits, labels), labels).predicted
        recalls = [np.mean(said[labels == each] == each) for each in (rare, 1 - rare)]
        found.append(
            [task.probabilities(logits)[:, rare].mean(), *recalls, task.calibration.positive]
        )
    risk, sensitivities, specificities, positive = np.transpose(found)
    assert (positive == rare).all()
    assert np.abs(risk - 0.05).max() < 0.02
    if sensitivity:
        assert np.abs(sensitivities - sensitivity).max() < 0.1
    else:
        assert ((sensitivities + specificities) / 2).min() > 0.87


def test_many_classes_get_their_temperature_and_balanced_thresholds():
    generator = np.random.default_rng(0)
    true_logits = generator.normal(0, 2, (5000, 4))
    labels = (true_logits + generator.gumbel(size=(5000, 4))).argmax(axis=1)
    weights = np.array([1, 1, 0.5, 0.1])
    logits = (true_logits + np.log(weights)) / 3
    task = calibration(
        logits,
        labels,
        None,
        plan_for(5000, 5.0),
        0,
        Aims(Counts(np.array([2000, 1500, 1000, 500]), 5.0), weights, 0, None, 5000),
    )
    error = task.probabilities(logits) - scipy.special.softmax(true_logits, axis=1)
    assert np.abs(error).mean() < 0.02
    assert task.thresholds(4) == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=1e-4)
    assert task.predictions(np.array([[0.5, 0.2, 0.1, 0.2]]), "abcd") == [("d", 0.2)]


@pytest.mark.parametrize("size", [2, 3])
def test_a_calibration_is_finite_however_little_the_counts_say(size):
    for seed in range(10):
        found = calibration(
            np.zeros((3, size)),
            np.zeros(3, int),
            None,
            plan_for(3, 50.0 * (seed > 0)),
            seed,
        )
        assert np.isfinite(found.probabilities(np.ones((1, size))) / found.thresholds(size)).all()


def test_common_classes_are_weighed_down_after_clipping_and_never_up():
    labels = np.repeat([0, 1, 2], [900, 90, 10])
    counts = classes.class_counts(toys.gate_for(labels, plan_for(1000, 0.01), labels), 3)
    weights = classes.class_weights(counts.at_least_their_noise, 1000)
    assert weights[0] < 0.5
    assert (weights[1:] == 1).all()

    trainer = toys.toy(100 * np.eye(4))
    trainer._records = toys.records_of(
        100 * np.eye(4, dtype="f")[:, None], weights=np.array([0.25, 7, -1, np.nan])
    )
    recipe = dataclasses.replace(trainer.updater.recipe, record=trainer._records.shapes)
    trainer.updater = type(trainer.updater)(recipe, trainer.updater.layout)
    np.testing.assert_allclose(toys.noisy_sums(trainer)[0], [0.25, 1, 0, 0], atol=1e-6)


def test_centring_and_whitening_even_out_a_backbones_features():
    generator = np.random.default_rng(0)
    features = (
        30 * generator.normal(size=16) + generator.normal(size=(4000, 1, 16)) * ([6] + [1] * 15)
    ).astype("f")
    found = feature_statistics.measure("whiten", toys.gate_for(features, plan_for(4000, 0.01)))
    x = features[:, 0] - features[:, 0].mean(axis=1, keepdims=True)
    x = x / np.linalg.norm(x, axis=1, keepdims=True) - found[layers.FEATURE_MEAN]
    assert np.linalg.norm(x.mean(axis=0)) < 1e-3
    before, after = (
        np.linalg.eigvalsh(np.cov(each.T)) for each in (x, x @ found[layers.FEATURE_WHITENING])
    )
    assert after[-1] / after.sum() < before[-1] / before.sum() / 2
