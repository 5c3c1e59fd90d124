"""A statement claims only what holds, and what it does not cover stays in private/."""

import re

import pytest

import jax_privacy
from jax_privacy import files
from jax_privacy.core.accounting import Guarantee, round_up
from jax_privacy.release import plain_words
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
    words = [*own.audit({"data.public": public}), "--canaries=mislabelled", "--count=20"]
    outcome = command(*words, "--workdir=audit")
    assert outcome.status == 0
    home = here / ("audit" if public else "audit/private/figures")
    assert [path.parent for path in here.glob("audit/**/*.png")] == [home]
    assert helpers.read_json(home / "audit.json")["correct"] >= 0
    assert (helpers.read_json(here / "audit/audit.json")["correct"] is None) == (not public)
    assert command(*words, "--workdir=audit").out == outcome.out


def test_the_first_screen_is_in_plain_words(here, command):
    rows = [(f"img/{'ab'[n % 2]}/{n}.png", "ab"[n % 2], n) for n in range(40)]
    changes = {**own.as_table(here, ["PatientID"], rows), "data.group_column": "PatientID"}
    changes |= {"statement.owner": "<b>Ward *7*", "statement.purpose": "Triage\n# study"}
    changes |= {"privacy.ledger": "ledger"}
    for name in ("first", "run"):
        jax_privacy.train(own.config(changes), name)
    facts = helpers.read_json(here / "run/release/privacy.json")
    screen, technical = (here / "run/release/privacy.md").read_text().split("## The guarantee")
    quoted = Guarantee.from_json(facts["ledger"])
    assert re.findall(r"ε = [\d.]+", screen) == [f"ε = {round_up(facts['total_epsilon'])}"]
    assert f"**{quoted}** per patient" in screen
    assert not re.search("group|record|Poisson|neighbour", screen)
    for words in (r"Owner: &lt;b>Ward \*7\*", "Purpose: Triage # study", f"Date: {files.today()}"):
        assert words in screen
    assert facts["total_true_positive_rate"] > facts["best_true_positive_rates"]["0.01"]
    assert f"μ = {round_up(facts['mu'])}" in technical
    assert command("verify", "run").status == 0


@pytest.mark.parametrize(
    ("column", "person"),
    [("patient_id", "patient"), ("Subject No.", "subject"), ("patient_visit", ""), ("id", "")],
)
def test_only_a_persons_id_is_taken_for_a_person(column, person):
    assert plain_words.person_of(column) == person
