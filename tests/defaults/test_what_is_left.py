"""What a finished run on private data leaves behind, and what `evaluate` then scores."""

import json
import os
import shutil

import numpy as np
import pytest

import jax_privacy
from jax_privacy.settings import override
from tests import helpers
from tests.defaults import cohorts
from tests.defaults.cohorts import cohort, in_a_table

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_others(folder):
    """The files that another user could read."""
    return [
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.is_file()
        and all(x.stat().st_mode & 0o044 for x in (path, *path.parents) if folder in x.parents)
    ]


@pytest.mark.parametrize(
    "words", [["train"], ["sweep", "--epsilons=1,2"], ["sweep", "--seeds=2", "--select=loss"]]
)
def test_only_the_release_is_open_to_others_and_the_features_are_gone(words, here, sweep, command):
    data = in_a_table(here / "data", cohort(120, views=1, learnable=True)) | {"data.holdout": 0.3}
    outcome = command(*words, *cohorts.flags(data), "--workdir=job")
    assert outcome.status == 0, outcome.err
    found = open_to_others(here / "job")
    assert {path.parent.name for path in found} == {"release"}
    assert "privacy.md" in {path.name for path in found}
    assert list((here / "job").rglob("*.npy")) == []


def test_a_run_on_public_data_stays_open(tmp_path, command):
    data = in_a_table(tmp_path / "data", cohort()) | {"data.public": True, "training.batch_size": 9}
    assert command("train", *cohorts.flags(data), "--workdir=job").status == 0
    names = {path.name for path in open_to_others(tmp_path / "job")}
    assert {"result.json", "report.html", "metrics.jsonl", "config.json"} <= names


def test_evaluate_scores_all_but_what_was_trained_on(tmp_path, command):
    def scored(scans, name, model="run"):
        data = in_a_table(tmp_path / name, scans, patient_id="{patient}")
        outcome = command("evaluate", *cohorts.flags(data | grouped), f"--model={model}")
        return json.loads(outcome.out)["evaluation_examples"] if outcome.out else outcome.err

    old, new = cohort(), cohort(20, seed=1, spelling="NEW{}")
    grouped = {"data.group_column": "patient_id", "training.keep_every": 2}
    data = in_a_table(tmp_path / "old", old, patient_id="{patient}") | grouped
    assert command("train", *cohorts.flags(data), "--workdir=run").status == 0
    held_out = helpers.read_json(tmp_path / "run" / "result.json")["evaluation_examples"]
    assert scored(new, "new") == 60
    shutil.rmtree(tmp_path / "old")
    renumbered = [x._replace(number=x.number + 1000) for x in old]
    assert scored(new + renumbered, "both") == scored(new + renumbered, "both", "run/models/2")
    assert scored(new + renumbered, "both") == 60 + held_out
    later_scans = [x._replace(patient=x.patient.lower()) for x in cohort(seed=2)]
    assert scored(later_scans, "later") == held_out
    shutil.copytree(tmp_path / "run" / "release", tmp_path / "elsewhere" / "model")
    assert scored(renumbered, "again", "elsewhere/model") == 150


def test_the_last_bits_of_the_weights_do_not_show_a_record(tmp_path):
    """Only one record has the last 2,000 features. Without it, their weights are noise alone."""

    def coarse_share(has_it, seed):
        vectors = np.zeros((64, 2002), np.float32)
        vectors[:, :2] = np.random.default_rng(0).standard_normal((64, 2))
        vectors[0, 2:] = has_it * np.random.default_rng(1).uniform(1, 2, 2000)
        config = jax_privacy.base_config()
        settings = {"training.steps": 1, "training.batch_size": 64, "data.num_examples": 64}
        settings |= {"training.ema_decay": 0, "optimizer.learning_rate": 1, "data.holdout": 0}
        override(config, {**settings, "privacy.seed": seed, "privacy.accountant": "rdp"})
        config.model.function = from_zero
        data = {"train": {"images": vectors, "labels": np.arange(64) % 2}}
        jax_privacy.train(config, tmp_path / f"{has_it}{seed}", data)
        weights = helpers.flat(helpers.weights(tmp_path / f"{has_it}{seed}"))
        smallest = weights[np.argsort(np.abs(weights))[:20]]
        return np.mean(smallest.view(np.uint32) % 4 == 0)

    def from_zero(vectors, classes):
        import haiku as hk

        return hk.Linear(classes, w_init=hk.initializers.Constant(0))(vectors)

    # What cancels in a float's sum leaves zeros in its last bits. Now every weight has those.
    assert [coarse_share(has_it, seed) for has_it in (0, 1) for seed in (0, 1)] == [1] * 4


def trained(tmp_path, name, vectors, labels, changes):
    config = jax_privacy.base_config()
    settings = {
        "privacy.epsilon": 3,
        "privacy.statistics_noise_multiplier": 0,
        "task.balance": True,
    }
    settings |= {"privacy.clip_norm": 0.25, "training.steps": 30, "training.cap_batch_size": True}
    settings |= {"optimizer.max_noise_step": 0.0035, "optimizer.momentum": 0.9, "data.holdout": 0}
    override(config, {**settings, "privacy.accountant": "rdp", "training.devices": 1, **changes})
    jax_privacy.train(config, tmp_path / name, {"train": {"images": vectors, "labels": labels}})
    return jax_privacy.load_model(tmp_path / name)


def test_the_threshold_of_a_small_cohort_is_its_share_of_positives(tmp_path):
    labels = (np.arange(270) < 80).astype(int)
    vectors = np.random.default_rng(0).standard_normal((270, 8), np.float32)
    vectors[:, 0] += 4 * labels - 2
    found = []
    for seed in range(9):
        trained(tmp_path, str(seed), vectors, labels, {"privacy.seed": seed})
        stated = helpers.read_json(tmp_path / str(seed) / "release" / "model.json")
        found.append(stated["calibration"]["thresholds"][1])
    assert np.median(found) == pytest.approx(80 / 270, rel=0.15)
    assert np.ptp(found) < 0.15


def test_calibration_that_is_mostly_noise_changes_little(tmp_path):
    generator = np.random.default_rng(0)
    labels = np.eye(5, dtype=int)[generator.choice(4, 720, p=[0.5, 0.25, 0.15, 0.1])]
    vectors = (4 * labels + generator.normal(0, 0.3, labels.shape)).astype(np.float32)
    for seed in range(3):
        changes = {"privacy.seed": seed, "data.exclusive": False}
        said = trained(tmp_path, str(seed), vectors, labels, changes).predict(vectors)
        assert np.mean([x == [str(y)] for x, y in zip(said, labels.argmax(1), strict=True)]) > 0.97
