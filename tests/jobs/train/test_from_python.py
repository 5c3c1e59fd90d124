"""Callbacks, kept models, feature vectors, and whole runs with bands or a schedule."""

import numpy as np
import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.stored.ledger import Ledger
from tests import helpers, own

pytestmark = pytest.mark.slow


def test_callbacks_get_each_row_of_the_learning_curve_once_however_the_run_went(here):
    config = own.config({"training.eval_every": 1})
    helpers.crash_after(2, config, here / "run")
    resumed, finished = [], []
    result = jax_privacy.train(config, "run", callbacks=[resumed.append, dict.clear])
    jax_privacy.train(config, "run", callbacks=[finished.append])
    stored = helpers.read_lines(here / "run" / "metrics.jsonl")
    assert resumed == finished == result["learning_curve"]
    assert [{**row, "format_version": 1} for row in resumed] == stored
    assert [row["step"] for row in resumed] == [1, 2, 3, 4]
    diagnostics = helpers.read_lines(here / "run" / "private" / "diagnostics.jsonl")[-1]
    assert diagnostics.keys() & resumed[-1].keys() <= {"step"}


def test_a_callback_that_fails_loses_nothing(here):
    config = own.config({"training.eval_every": 1})
    with pytest.raises(ZeroDivisionError):
        jax_privacy.train(config, "run", callbacks=[lambda row: 1 / (row["step"] - 3)])
    assert helpers.saved_steps(here / "run")[-1] == 3
    assert jax_privacy.train(config, "run")["steps"] == 4


def test_a_kept_model_is_that_of_a_shorter_run_with_its_own_epsilon(here, command):
    config = own.config({"training.keep_every": 2, "privacy.seed": 0})
    whole = jax_privacy.train(config, "whole")
    short = jax_privacy.train(own.config({"training.steps": 2, "privacy.seed": 0}), "short")
    kept = jax_privacy.load_model("whole/models/2", config)
    assert kept.privacy["epsilon"] == short["epsilon"] < whole["epsilon"]
    assert kept.evaluate(config)["loss"] == pytest.approx(short["loss"], rel=1e-5)
    assert command("verify", "whole/models/2").status == 0


def test_a_kept_model_states_its_ledgers_total_with_the_whole_run(here, command):
    config = own.config({"training.keep_every": 1, "privacy.ledger": "project.ledger"})
    jax_privacy.train(config, "run")
    first, last = (
        helpers.read_json(here / "run" / x / "privacy.json") for x in ("models/1", "release")
    )
    assert first["epsilon"] < first["total_epsilon"] == pytest.approx(last["ledger"]["epsilon"])
    assert len(Ledger.at(here / "project.ledger").read().entries) == 1
    assert command("verify", "run/models/1").status == 0

    child = own.config({"model.weights": "run/models/1", "privacy.ledger": "project.ledger"})
    jax_privacy.train(child, "child")
    total = helpers.read_json(here / "child" / "release" / "privacy.json")["ledger"]["epsilon"]
    assert total == pytest.approx(
        Ledger.at("project.ledger").read().total().guarantee.epsilon, rel=1e-3
    )


def test_kept_models_follow_their_sweeps_total_and_are_not_one_parent(here, sweep, command):
    for rates in ([1.0], [1.0, 2.0]):
        sweep([{"optimizer.learning_rate": x} for x in rates], "--config.training.keep_every=2")
    run = min(here.glob("sweep/runs/*"), key=lambda x: (x / "result.json").stat().st_mtime)
    kept, last = (helpers.read_json(run / x / "privacy.json") for x in ("models/2", "release"))
    assert kept["sweep"]["runs"] == 2
    assert kept["sweep"]["epsilon"] == pytest.approx(last["sweep"]["epsilon"])
    assert command("verify", run / "models" / "2").status == 0
    parents = [{"model.weights": str(run / "models" / step)} for step in "24"]
    assert "differ in their private parent" in sweep(parents, "--select=loss", "--dry_run").err


def test_a_finished_search_or_audit_can_be_entered_in_a_ledger_once(here, sweep, command):
    entering = ["--config.privacy.ledger=project.ledger"]
    for flags in ([], entering, entering):
        assert sweep([{}], "--select=loss", *flags).status == 0
        assert command(*own.audit(), "--count=20", "--workdir=a", *flags).status == 0
    assert [x.kind for x in Ledger.at("project.ledger").read().entries] == ["search", "audit"]
    assert helpers.read_json(here / "sweep" / "release" / "privacy.json")["ledger"]["runs"] == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"privacy.bands": 3}, "one of 3 cohorts"), ({"training.batch_schedule": "3:2"}, "update 3")],
)
def test_bands_and_schedules_resume_exactly_and_are_stated(changes, words, here, command):
    config = own.config({**changes, "training.steps": 7, "privacy.seed": 0})
    jax_privacy.train(config, "alone")
    helpers.crash_after(5, config, here / "resumed")
    with pytest.raises(UserError, match=next(iter(changes))):
        jax_privacy.train(own.config({"training.steps": 7, "privacy.seed": 0}), "resumed")
    jax_privacy.train(config, "resumed")
    first, second = (helpers.flat(helpers.weights(here / x)) for x in ("alone", "resumed"))
    assert np.array_equal(first, second)
    assert words in (here / "alone" / "release" / "privacy.md").read_text()
    assert command("verify", "alone/release").status == 0


def feature_vectors(count, seed):
    labels = np.arange(count) % 3
    vectors = np.random.default_rng(seed).normal(size=(count, 12)) + 4 * np.eye(12)[labels]
    return {"images": vectors, "labels": labels}


def test_a_head_trains_on_feature_vectors_as_they_are(tmp_path, command):
    config = jax_privacy.base_config()
    config.training.update(batch_size=600, steps=20)
    config.privacy.seed = 0
    data = {"train": feature_vectors(600, 0), "test": feature_vectors(90, 1)}
    result = jax_privacy.train(config, tmp_path / "run", data)
    model = jax_privacy.load_model(tmp_path / "run")
    right = np.array(model.predict(data["test"]["images"])).astype(int) == data["test"]["labels"]
    assert right.mean() == pytest.approx(result["accuracy"])
    assert result["accuracy"] > 0.9
    assert command("verify", tmp_path / "run" / "release").status == 0
    for wrong in (np.zeros((2, 11)), np.zeros((2, 8, 8), np.uint8)):
        with pytest.raises(UserError, match="vectors of length 12"):
            model.predict(wrong)
    config.augment.flip = True
    with pytest.raises(UserError, match="feature vectors, not images"):
        jax_privacy.train(config, tmp_path / "flipped", data)
