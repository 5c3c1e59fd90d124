"""Scores under the guarantee: how private they are, how precise, and how honest their intervals."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from sklearn.metrics import roc_auc_score

from jax_privacy import RunError
from jax_privacy.core import held_out
from jax_privacy.core.accounting import Event, sigma_for
from jax_privacy.core.plan import Plan
from jax_privacy.core.vault import Vault
from jax_privacy.data.split import Split
from jax_privacy.measuring.noisy_scores import NoisyScores
from jax_privacy.measuring.tally import Tally
from jax_privacy.tasks import for_labels, subgroups
from tests import toys

AT_3 = (Event("training", 1.0, sigma_for(3.0, 1e-5), 1),)
SAMPLED = (Event("training", 0.08, 3.5, 875),)
GAP = 1.8
PLAN = Plan(4, 4, 4, 6.0, 1.0, 1e-5, "rdp", scores_held_out=True)


def scored(logits, labels):
    task = for_labels(labels)
    return task.scores(task.outcomes(logits, labels), labels)


def cohort(count, generator):
    labels = generator.integers(2, size=count)
    margins = generator.normal(GAP * (labels - 0.5))
    return scored(np.stack([0 * margins, margins], axis=1), labels)


def released(scores, generator, events=AT_3):
    tally = Tally(True, (0.5, 0.5), {})
    total = held_out.noisy_sum(
        tally.vectors(scores, {}), np.arange(scores.count), events, generator
    )
    return NoisyScores(
        tally, total, held_out.noise_of(events), ("a", "b"), 1, "image", "image"
    ).as_json()


@pytest.mark.slow
def test_with_2000_records_the_noise_is_small():
    generator = np.random.default_rng(0)
    scores = cohort(2000, generator)
    exact = scores.metrics["accuracy"], roc_auc_score(scores.labels, scores.probabilities[:, 1])
    draws = [released(scores, generator) for _ in range(100)]
    errors = np.abs([(x["accuracy"], x["auc"]) for x in draws] - np.array(exact))
    assert (errors <= [0.005, 0.015]).all(axis=1).mean() >= 0.9
    assert errors.std(axis=0).min() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("count", "events"), [(200, AT_3), (2000, AT_3), (200, SAMPLED)])
def test_the_intervals_hold_the_true_values(count, events):
    generator, right = np.random.default_rng(1), scipy.stats.norm.cdf(GAP / 2)
    truths = dict.fromkeys(("accuracy", "balanced_accuracy", "sensitivity", "specificity"), right)
    truths["auc"] = scipy.stats.norm.cdf(GAP / 2**0.5)
    found = [released(cohort(count, generator), generator, events)["intervals"] for _ in range(400)]
    for name, truth in truths.items():
        lows, highs = np.array([each[name] for each in found]).T
        assert 0.93 <= np.mean((lows <= truth) & (truth <= highs)) < 0.995, name


def test_a_figure_that_is_mostly_noise_is_not_given():
    generator = np.random.default_rng(0)
    found = released(cohort(6, generator), generator)
    assert (found["auc"], found["left_out"]["auc"], found["roc"]) == (None, "too few cases", {})


@pytest.mark.parametrize(("classes", "several"), [(2, False), (7, False), (150, False), (5, True)])
def test_every_image_has_a_vector_of_length_at_most_one(classes, several):
    generator = np.random.default_rng(0)
    labels = generator.integers(-1, 2, (60, classes)) if several else np.arange(60) % classes
    logits = generator.normal(size=(60, classes)) * np.geomspace(1e-3, 1e4, 60)[:, None]
    logits[0] = np.nan
    labels[1] = 1
    logits[1] = 1
    tally = Tally(not several, (0.3,) * classes, {"sex": ["f", "m"], "site": ["x"]})
    cells = {name: generator.choice(["f", "m", "x", ""], 60) for name in tally.subgroups}
    rows = tally.vectors(scored(logits, labels), cells)
    assert np.sqrt(rows.multiply(rows).sum(axis=1)).max() == pytest.approx(1)


def split_of(values, groups):
    return Split(values.__getitem__, np.zeros(len(values), np.int32), np.array(groups, object))


def held_out_sum(values, groups, plan=PLAN, trained="abcd", **options):
    gate = toys.gate_of(
        split_of(np.zeros((4, 1)), list(trained)),
        plan,
        held_out=split_of(values, groups) if len(values) else None,
        **options,
    )
    return gate.sum_of_held_out(
        lambda split: scipy.sparse.csr_array(split.read(np.arange(len(split)))), values.shape[1]
    )


@pytest.mark.parametrize(("extra", "moved"), [(1e9, 1), (np.nan, 0), (0.01, 0.03)])
@pytest.mark.parametrize("others", [0, 5])
def test_a_held_out_person_moves_the_sum_by_at_most_one(extra, moved, others):
    values, groups = (
        np.random.default_rng(0).normal(size=(others, 9)),
        list(map(str, range(others))),
    )
    with_them = held_out_sum(np.vstack([values, np.full((7, 9), extra)]), [*groups, *"z" * 7])
    assert np.linalg.norm(with_them - held_out_sum(values, groups)) == pytest.approx(
        moved, abs=1e-9
    )


def test_the_noise_and_the_sampling_are_those_of_the_runs_own_events():
    assert held_out_sum(np.zeros((1, 40_000)), ["z"]).std() == pytest.approx(6 / 4**0.5, rel=0.02)
    plan, ids = dataclasses.replace(PLAN, batch_size=1, noise_multiplier=0.01), np.arange(2000)
    turns = np.rint(held_out_sum(np.eye(2000), ids, plan)).astype(int)
    assert np.bincount(turns, minlength=5) / 2000 == pytest.approx(
        scipy.stats.binom(4, 0.25).pmf(range(5)), abs=0.03
    )


def test_the_records_are_scored_once(tmp_path):
    first, again = (held_out_sum(x * np.eye(3), list("xyz"), folder=tmp_path) for x in (1, -1))
    assert (first == again).all()


def test_scoring_twice_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Vault, "once", lambda _, name, draw: draw())
    with pytest.raises(AssertionError):
        test_the_records_are_scored_once(tmp_path)


def test_a_record_on_both_sides_or_a_plan_that_does_not_pay_gets_no_scores():
    with pytest.raises(RunError, match="both trained on and held out"):
        held_out_sum(np.eye(2), ["z", "a"])
    with pytest.raises(IndexError):
        held_out_sum(np.eye(2), ["y", "z"], dataclasses.replace(PLAN, scores_held_out=False))


@pytest.mark.parametrize("values", [["f", "m", "x"], list(map(str, range(13))), ["1", "2", "old"]])
def test_neighbours_that_are_both_accepted_name_the_same_groups(values):
    generator, accepted = np.random.default_rng(0), 0
    for _ in range(300):
        cells = np.repeat(values, generator.choice([0, 0, 1, 9, 10, 10, 10, 30, 30], len(values)))
        more = np.append(cells, generator.choice(values, 2))
        owners = np.arange(len(more)).clip(max=len(cells))
        before, after = (
            subgroups.for_a_release(cells, owners[:-2]),
            subgroups.for_a_release(more, owners),
        )
        if not (before.rare or after.rare):
            accepted += 1
            assert before.common == after.common
    assert accepted > 20


def test_the_owners_groups_have_round_edges_and_no_small_cell():
    dates = np.array([f"19{50 + n % 20}-03-{10 + n % 17}" for n in range(60)] + ["1931-02-03"])
    assert list(subgroups.for_the_owner(dates, np.arange(61))) == ["1950s", "1960s"]
    cells = np.array(["a"] * 20 + ["b"] * 6 + ["c"] * 6)
    assert list(subgroups.for_the_owner(cells, np.arange(32))) == ["a", subgroups.OTHERS]


def test_a_search_can_tell_a_good_model_from_a_poor_one_by_each_metric():
    generator, tally = np.random.default_rng(0), Tally(True, (0.5, 0.5), {})
    good = cohort(500, generator)
    poor = scored(generator.normal(size=(500, 2)), good.labels)
    first, second = (
        NoisyScores(
            tally,
            held_out.noisy_sum(tally.vectors(each, {}), np.arange(500), AT_3, generator),
            held_out.noise_of(AT_3),
            ("a", "b"),
            None,
            "image",
            "image",
        )
        for each in (good, poor)
    )
    for metric in ("accuracy", "balanced_accuracy", "auc"):
        assert first.estimate(metric) > 0.75 > 0.6 > second.estimate(metric)
    assert first.estimate("loss") < second.estimate("loss")
