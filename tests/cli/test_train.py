import numpy as np
import pytest

import jax_privacy
from jax_privacy.core.plan import Plan
from tests import helpers, own
from tests.defaults import cohorts
from tests.helpers import read_json, read_lines, tiny_config, tiny_flags

pytestmark = pytest.mark.slow

LEARNING = {
    "data.train_split": "train",
    "data.eval_split": "test",
    "training.batch_size": 128,
    "training.steps": 40,
    "optimizer.learning_rate": 2.0,
}


def test_a_run_learns_and_leaves_its_folder(command, tmp_path):
    outcome = command("train", *tiny_flags({**LEARNING, "training.eval_every": 30}))
    assert outcome.status == 0, outcome.err
    (workdir,) = (tmp_path / "runs").glob("quickstart-*")
    result = read_json(workdir / "result.json")
    assert result["accuracy"] > 0.45
    assert result["epsilon"] == Plan(6000, 128, 40, 1.0, 1.0, 1e-5, "rdp").epsilon
    assert result["examples_per_second"] == pytest.approx(128 * 40 / result["seconds"])
    assert result["accuracy_top5"] > result["accuracy"] != result["accuracy_last"]
    assert f"{result['accuracy']:.2%}" in outcome.out
    for words in ("compiling, this takes a while", "winograd", "1 × cpu", "jaxlib", "σ = 1.0"):
        assert words in outcome.err

    rows = read_lines(workdir / "metrics.jsonl")
    assert [row["step"] for row in rows] == [30, 40]
    assert rows[0]["epsilon"] < rows[1]["epsilon"] == result["epsilon"]
    assert rows[0]["drawn_batch_size"] == pytest.approx(128, abs=10)
    assert b"accuracy" in next((workdir / "tensorboard").iterdir()).read_bytes()
    assert read_json(workdir / "config.json")["privacy"]["epsilon"] == result["epsilon"]
    released = {path.name for path in (workdir / "release").iterdir()}
    assert released == {
        "model.safetensors",
        "model.json",
        "privacy.json",
        "privacy.md",
        "README.md",
    }
    assert (workdir / "private").stat().st_mode & 0o777 == 0o700
    assert not (workdir / "private" / "secret").exists()

    again = command("train", *tiny_flags({**LEARNING, "training.per_device_batch_size": 4}))
    assert (again.status, again.out) == (0, outcome.out)
    assert "already finished" in again.err


def test_huge_noise_gives_chance_accuracy(command, tmp_path):
    flags = tiny_flags({**LEARNING, "privacy.noise_multiplier": 1000})
    assert command("train", *flags, "--workdir=run").status == 0
    assert read_json(tmp_path / "run" / "result.json")["accuracy"] < 0.2


@pytest.mark.parametrize(("devices", "size"), [(1, 32), (4, 8)])
def test_scoring_counts_each_image_once(devices, size, tmp_path):
    config = tiny_config({"training.per_device_batch_size": size, "training.devices": devices})
    result = jax_privacy.train(config, tmp_path)
    assert result["evaluation_examples"] == 101
    sample = np.load(helpers.ROOT / "jax_privacy/data/sample/fashion_mnist_sample.npz")
    chances = jax_privacy.load_model(tmp_path).probabilities(sample["test_images"][:101])
    labels = sample["test_labels"][:101]
    assert result["accuracy"] == (chances.argmax(axis=1) == labels).mean()
    assert (
        result["accuracy_top5"] == (chances.argsort(axis=1)[:, 5:] == labels[:, None]).sum() / 101
    )
    assert result["loss"] == pytest.approx(
        -np.log(chances[np.arange(101), labels]).mean(), rel=1e-5
    )
    assert result == read_json(tmp_path / "result.json")


def test_seed_sets_the_initial_weights_and_only_privacy_seed_repeats_a_run(tmp_path):
    def trained(name, **changes):
        result = jax_privacy.train(tiny_config(changes), tmp_path / name)
        return helpers.flat(helpers.weights(tmp_path / name)), result

    (first, result), (second, _) = trained("a"), trained("b")
    assert result["releasable"]
    assert (first != second).mean() > 0.99
    (first, result), (second, _) = (trained(name, **{"privacy.seed": 5}) for name in "cd")
    assert (first == second).all()
    assert not result["releasable"]
    assert "anyone who knows it" in result["not_releasable_because"][0]


def test_a_run_of_no_updates_and_no_evaluation(command, tmp_path):
    flags = tiny_flags({"training.steps": 0, "data.eval_split": "none"})
    assert command("train", *flags, "--workdir=run").status == 0
    result = read_json(tmp_path / "run" / "result.json")
    assert (result["epsilon"], result["accuracy"]) == (0, None)


def test_a_declared_count_fixes_the_plan_and_warns(command, tmp_path):
    outcome = command("train", *tiny_flags({"data.num_examples": 800}), "--workdir=run")
    assert "data.num_examples is 800" in outcome.err
    assert read_json(tmp_path / "run" / "result.json")["sampling_rate"] == 32 / 800


def test_a_baseline_that_diverges_is_told_what_to_change(here, command):
    flags = own.flags({"privacy.mode": "none", "optimizer.learning_rate": 1e3})
    assert "set privacy.mode=clip_only" in command("train", *flags).out
    said = command("train", *own.flags({"optimizer.learning_rate": 0.1})).out
    assert ("diverged" in said, "to quote" in said, "report.html" in said) == (False, False, True)


@pytest.mark.slow
def test_a_run_on_one_table_is_no_obstacle_to_another_with_other_columns(command, tmp_path):
    for seed, column in enumerate(("patient_id", "subject")):
        scans = cohorts.cohort(views=1, seed=seed)
        table = cohorts.in_a_table(tmp_path / column, scans, **{column: "{patient}"})
        outcome = command("train", *cohorts.flags(table))
        assert (outcome.status, f"per {column}" in outcome.out) == (0, True), outcome.err
