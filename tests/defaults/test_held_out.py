"""Scores are released only where a held-out record really has the guarantee."""

import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.stored.ledger import Ledger
from tests import helpers, own
from tests.defaults import cohorts


def test_a_slice_gets_no_released_scores(here):
    sliced = {**helpers.save_npz(here / "data.npz"), "data.eval_split": "test[:8]"}
    assert jax_privacy.plan(own.config(helpers.save_npz(here / "data.npz"))).scores_held_out
    assert not jax_privacy.plan(own.config(sliced)).scores_held_out
    with pytest.raises(UserError, match="a slice goes by position"):
        jax_privacy.plan(own.config({**sliced, "privacy.release_scores": True}))


def test_no_one_record_decides_what_is_held_out(here):
    with pytest.raises(UserError, match="test split has a single record"):
        jax_privacy.plan(own.config(helpers.save_npz(here / "data.npz", test=1)))


def test_a_search_never_mixes_exact_scores_with_noisy_ones(sweep):
    outcome = sweep([{"training.steps": 0}, {}], "--select=accuracy", "--dry_run")
    assert (outcome.status, "no noisy scores" in outcome.err) == (2, True)


@pytest.mark.slow
def test_a_parent_may_not_have_learned_the_held_out_images_without_noise(here):
    data = helpers.save_npz(here / "data.npz", size=8)
    public = {"data.train_split": "test", "data.public": True, "privacy.mode": "none"}
    jax_privacy.train(own.config(data | public), "parent")
    with pytest.raises(UserError, match="in the evaluation split"):
        jax_privacy.plan(own.config({**data, "model.weights": "parent"}))


@pytest.mark.slow
def test_runs_are_added_only_under_one_pattern_and_earlier_ones_are_not_called_filtered(
    here, command
):
    data = cohorts.in_folders(here / "x", cohorts.cohort(40, 2), "{label}/{patient}_{view}.png")
    by_scan, by_patient = ({**data, "data.group_pattern": x} for x in (r"(MRN\d+_\d)", r"(MRN\d+)"))
    jax_privacy.train(own.config(by_scan), "by_scan")
    with pytest.raises(UserError, match="group_pattern that it had"):
        jax_privacy.plan(own.config({**by_patient, "model.weights": "by_scan"}))
    jax_privacy.train(own.config(by_patient), "first")
    assert command("budget", "ledger", "--total_epsilon=20").status == 0
    jax_privacy.train(own.config({**by_patient, "privacy.ledger": "ledger"}), "second")
    stated = helpers.read_json(here / "second/release/privacy.json")
    assert (stated["total"]["runs"], stated["ledger"]["left_out"]) == (2, 1)
    assert not Ledger.at("ledger").read().limit.is_proven
