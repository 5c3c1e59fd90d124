"""A statement claims only what holds, and what it does not cover stays in private/."""

import pytest

import jax_privacy
from tests import helpers, own

pytestmark = pytest.mark.slow

DECLARED = {"data.num_examples": 32, "data.classes": ("a", "b")}


@pytest.mark.parametrize("declared", [False, True])
def test_the_membership_test_is_one_that_the_release_does_not_answer(declared, here):
    jax_privacy.train(own.config(DECLARED if declared else {}), "run")
    facts = helpers.read_json(here / "run/release/privacy.json")
    words = (here / "run/release/privacy.md").read_text()
    assert ("knows every other record" in words) == declared
    assert ("N was counted" in words) == ("was read from the labels" in words) == (not declared)
    source = "declared" if declared else "counted"
    assert (facts["num_examples_source"], facts["classes_source"]) == (source, source)


@pytest.mark.parametrize("declared", [False, True])
def test_a_counted_class_with_few_records_gets_a_warning(declared, here, command):
    # Many images, but all of one person.
    rows = [
        (f"img/{'ab'[n % 2]}/{n}.png", "common" if n < 25 else "rare", min(n, 25))
        for n in range(40)
    ]
    changes = {**own.as_table(here, ["patient"], rows), "data.group_column": "patient"}
    changes |= {"data.holdout": 0, "data.classes": "common,rare" if declared else ""}
    warned = command("train", *own.flags(changes)).err.partition("fewer than 10 training records")[
        2
    ]
    assert warned.splitlines()[1:2] == ([] if declared else ["  rare"])


def test_a_child_claims_no_more_than_its_parent(here):
    jax_privacy.train(own.config({"data.public": True}), "parent")
    jax_privacy.train(own.config({**DECLARED, "model.weights": "parent"}), "child")
    facts = helpers.read_json(here / "child/release/privacy.json")
    assert [facts[name] for name in ("num_examples_source", "classes_source", "copies")] == [
        "counted",
        "counted",
        "kept",
    ]


def test_a_columns_name_stays_text(here, command):
    column = "*id* [x](y) <b>"
    rows = [(f"img/{'ab'[n % 2]}/{n}.png", "ab"[n % 2], n) for n in range(40)]
    changes = {**own.as_table(here, [column], rows), "data.group_column": column}
    jax_privacy.train(own.config(changes), "run")
    assert r"share a \*id\* \[x\](y) &lt;b>," in (here / "run/release/privacy.md").read_text()
    assert command("verify", "run").status == 0


@pytest.mark.parametrize("public", [False, True])
def test_scores_of_private_training_images_stay_private(public, here, command):
    words = ["audit", *own.flags({"data.public": public}), "--canaries=mislabelled", "--count=20"]
    outcome = command(*words, "--workdir=audit")
    assert outcome.status == 0
    home = here / ("audit" if public else "audit/private/figures")
    assert [path.parent for path in here.glob("audit/**/*.png")] == [home]
    assert helpers.read_json(home / "audit.json")["correct"] >= 0
    assert (helpers.read_json(here / "audit/audit.json")["correct"] is None) == (not public)
    assert command(*words, "--workdir=audit").out == outcome.out
