"""The attack finds what a model memorised, and no more than a guarantee allows."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import jax_privacy
from jax_privacy import UserError
from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.jobs.attack import lira
from tests import helpers, own

MEMORISING = {"privacy.mode": "none", "training.steps": 60, "optimizer.learning_rate": 0.01}


@pytest.fixture
def noise(here):
    """Images of pure noise, with more pixels than there are records."""
    return helpers.save_npz(here / "noise.npz", 300, 300, size=64) | {"training.batch_size": 300}


def attacked(command, settings, *words):
    assert command("train", *own.flags(settings), "--workdir=run").status == 0
    outcome = command("attack", *own.flags(settings), "--model=run", "--workdir=attack", *words)
    assert outcome.status == 0, outcome.err
    return outcome.out


@pytest.mark.slow
def test_a_model_that_memorised_is_found_out_and_only_its_owner_sees_that(noise, command, here):
    found = json.loads(attacked(command, noise | MEMORISING, "--json"))
    assert (found["auc"] > 0.9, found["members"], found["others"]) == (True, 300, 300)
    assert not any(
        (here / "attack" / x).stat().st_mode & 0o077 for x in ("attack.json", "attack.png")
    )

    model, data = jax_privacy.load_model("run", own.config()), np.load("noise.npz")
    losses = [model.losses(data[f"{x}_images"], data[f"{x}_labels"]) for x in ("train", "test")]
    assert roc_auc_score(np.arange(600) < 300, -np.concatenate(losses)) == pytest.approx(
        found["auc"], abs=1e-4
    )
    assert losses[1].mean() == pytest.approx(
        helpers.read_json(here / "run/result.json")["loss"], rel=1e-4
    )
    assert model.losses(data["test_images"][:2], ["0", "1"]) == pytest.approx(
        losses[1][:2], rel=1e-4
    )
    assert np.array_equal(helpers.flat(model.weights), helpers.flat(helpers.weights(here / "run")))
    with pytest.raises(UserError, match="a class's name or number"):
        model.losses(data["test_images"][:2], ["0", "cat"])

    shutil.move("run/release", "alone")
    alone = command("attack", *own.flags(noise | MEMORISING), "--model=alone")
    assert f"{found['auc']:.3f}" in alone.out


@pytest.mark.slow
def test_with_shadows_a_private_model_stays_under_its_promise(noise, command, sweep, here):
    private = noise | {"privacy.seed": 0}
    found = json.loads(attacked(command, private, "--json", "--shadows=4"))
    assert (found["method"], found["shadows"], found["members"]) == ("LiRA", 4, 300)
    for method in found["by_method"].values():
        assert method["true_positive_rates"]["0.1"] <= found["promised_rates"]["0.1"] < 0.5
    results = sorted(here.glob("attack/private/shadows/runs/*/result.json"))
    assert "shadow model" in helpers.read_json(results[0])["not_releasable_because"][0]
    written = [each.stat().st_mtime_ns for each in results]
    assert "LiRA" in attacked(command, private, "--shadows=4")
    assert [each.stat().st_mtime_ns for each in results] == written


def test_each_pair_of_shadows_shares_out_equally_many_of_both_sides(here):
    settings = helpers.save_npz(here / "data.npz", 900, 300, size=4)
    whole, *shadows = (
        dataset.load(DataSettings.of(own.config({**settings, "data.shadow": n}))) for n in range(5)
    )
    for split, in_play in ((whole.train, 1 / 3), (whole.evaluation, 1)):
        was_in = np.array([np.isin(split.digests, each.train.digests) for each in shadows])
        assert (was_in.sum(axis=0) == 2).mean() == pytest.approx(in_play, abs=0.05)
        assert np.isin(was_in.sum(axis=0), (2, 4)).all()
        assert (was_in[0] != was_in[2]).any()


def test_lira_allows_for_how_hard_each_record_is():
    generator = np.random.default_rng(0)
    was_in = np.vstack([half := generator.random((4, 2000)) < 0.5, ~half])
    ease, is_member = generator.normal(0, 5, 2000), generator.random(2000) < 0.5
    target, shadows = (generator.normal(ease + 2 * each, 0.5) for each in (is_member, was_in))
    assert roc_auc_score(is_member, target) < 0.65
    assert roc_auc_score(is_member, lira.scores(target, shadows, was_in)) > 0.98
    assert lira.confidences(-np.log([0.5, 0.9])) == pytest.approx([0, np.log(9)])
