"""A search spends what it says, chooses on validation data, and shows only what it paid for."""

import collections
import re
import shutil

import numpy as np
import pytest

import jax_privacy
from jax_privacy.core import held_out
from jax_privacy.core.plan import Plan
from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.jobs.search.methods import COMPOSITION, RANDOM_STOPPING, Design, Grid
from jax_privacy.measuring.noisy_scores import NoisyScores
from jax_privacy.release import contents
from jax_privacy.stored.ledger import Ledger
from tests import helpers, own
from tests.core.test_ledger import composed

SOLVED = ["--config.privacy.solve_for=noise_multiplier", "--config.privacy.accountant=pld"]
SEARCH = [*SOLVED, "--select=loss", "--total_epsilon=3"]


def rates(count):
    return [{"optimizer.learning_rate": 0.01 * 3**power} for power in range(count)]


def inner_runs(here):
    return [x.parent for x in here.glob("sweep/private/search/runs/*/result.json")]


def inner_results(here):
    return [helpers.read_json(x / "result.json") for x in inner_runs(here)]


def noisy_loss(run):
    release = contents.Release.open(run)
    noise = held_out.noise_of(Plan.from_json(release.statement()).own_events)
    return NoisyScores.from_json(release.scores(), noise).estimate("loss")


@pytest.fixture
def three_draws(monkeypatch):
    monkeypatch.setattr(Design, "draw", lambda *_: [4, 0, 4])


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "method"), [(3, COMPOSITION), (10, RANDOM_STOPPING)])
def test_the_method_that_leaves_more_is_used(rows, method, here):
    config = own.config({"privacy.accountant": "pld", "privacy.solve_for": "noise_multiplier"})
    grid = Grid([config] * rows, 1, 8, ())
    design, epsilon = grid.within(3.0)
    assert design.method == method
    assert 2.99 < design.plan_of_winner().epsilon <= 3
    other = ({COMPOSITION, RANDOM_STOPPING} - {method}).pop()
    assert grid.design(other, epsilon).plan_of_winner().epsilon > 3


def test_the_draws_are_as_the_accountant_assumes():
    design = Design(RANDOM_STOPPING, (Plan(10, 10, 1, 5.0, 1.0, 1e-5),) * 10, 1)
    draws = [design.draw(np.random.default_rng(seed)) for seed in range(3000)]
    counts, mean = np.array(list(map(len, draws))), design.plan_of_winner().selection.mean_runs
    assert (counts.mean(), counts.var()) == (
        pytest.approx(mean, rel=0.02),
        pytest.approx(mean, rel=0.1),
    )
    pairs = collections.Counter(tuple(each[:2]) for each in draws if len(each) > 1)
    assert len(pairs) == 100, "a row can be drawn twice"
    assert max(pairs.values()) < 55


@pytest.mark.slow
def test_composition_releases_the_best_and_states_the_total(here, sweep, command):
    outcome = sweep(rates(3), *SEARCH)
    assert (outcome.status, "plain composition" in outcome.out) == (0, True), outcome.err
    runs, result = inner_results(here), helpers.read_json(here / "sweep/result.json")
    facts = helpers.read_json(here / "sweep/release/privacy.json")
    total = composed([event for run in runs for event in Plan.from_json(run).events])
    assert 2.98 < total == pytest.approx(facts["epsilon"], rel=1e-3)
    assert facts["epsilon"] == facts["total_epsilon"] == result["epsilon"] <= 3
    assert result["selected"]["validation_score"] == min(noisy_loss(x) for x in inner_runs(here))
    assert result["selected"]["validation_score"] not in [run["loss"] for run in runs]
    assert facts["scores_held_out"]
    assert (facts["releasable"], [run["releasable"] for run in runs]) == (True, [False] * 3)
    on_test = jax_privacy.load_model("sweep/release", own.config()).evaluate(
        own.config({"data.eval_half": 2})
    )
    assert result["loss"] == pytest.approx(on_test["loss"], rel=1e-5)
    assert "total of the search" in command("verify", "sweep/release").out

    assert sweep(rates(3), *SEARCH).out == outcome.out
    assert command("table", "sweep").out in outcome.out
    for changed in (sweep(rates(4), *SEARCH), sweep(rates(3), *SEARCH, "--total_epsilon=4")):
        assert (changed.status, "holds a search with other" in changed.err) == (2, True)
    assert sweep(rates(3), *SOLVED).status == 2


@pytest.mark.slow
def test_random_stopping_shows_only_the_winner(here, sweep, command, three_draws):
    flags = ["--config.privacy.hide_size=true", "--config.privacy.ledger=ledger"]
    outcome = sweep(rates(10), *SEARCH, *flags)
    assert (outcome.status, "random stopping" in outcome.out) == (0, True), outcome.err
    shown = [x for x in (here / "sweep").rglob("*") if x.is_file() and "private" not in x.parts]
    texts = [outcome.out, outcome.err, *(x.read_text(errors="replace") for x in shown)]
    text = "\n".join([*texts, (here / "ledger").read_text()])
    by_merit = sorted(inner_runs(here), key=noisy_loss)
    best, *losers = (helpers.read_json(x / "result.json") for x in by_merit)
    assert (len(losers), repr(best["loss"]) in text) == (2, True)
    assert not any(repr(run["loss"]) in text for run in losers)
    assert not re.search(r"run-\d|\b3 run|/3\]", text)
    configs = map(helpers.read_json, here.glob("sweep/private/search/runs/*/config.json"))
    assert {each["seed"] for each in configs} == {0}, "or the weights would number the winner"
    assert len({run["num_examples"] for run in (best, *losers)}) == 1

    facts = helpers.read_json(here / "sweep/release/privacy.json")
    assert best["epsilon"] < 2.98 < facts["epsilon"] <= 3
    assert Ledger.at("ledger").read().total().guarantee.epsilon == pytest.approx(facts["epsilon"])
    assert command("verify", "sweep").status == 0

    child = own.config({"model.weights": "sweep/release", "privacy.ledger": "ledger"})
    assert jax_privacy.train(child, "child")["epsilon"] > facts["epsilon"]
    assert [each.kind for each in Ledger.at("ledger").read().entries] == ["search", "run"]
    assert command("verify", "child").status == 0

    stated = contents.Release.open("sweep").statement()
    cheaper = {**stated["selection"], "mean_runs": 20.0}
    contents.write_statement(here / "sweep/release", {**stated, "selection": cheaper})
    assert "epsilon is stated as" in command("verify", "sweep").err


@pytest.mark.slow
def test_a_search_resumes_its_draws_and_never_trains_one_twice(here, sweep, monkeypatch):
    draws = iter([[1, 2], [3, 4, 5]])
    monkeypatch.setattr(Design, "draw", lambda *_: next(draws))
    with helpers.crashing_after(3):
        sweep(rates(10), *SEARCH)
    shutil.move("sweep/private/search/runs/run-0", "aside")
    assert "was deleted" in sweep(rates(10), *SEARCH).err
    shutil.move("aside", "sweep/private/search/runs/run-0")
    assert sweep(rates(10), *SEARCH).status == 0
    assert len(inner_results(here)) == 2


@pytest.mark.slow
def test_a_run_that_diverges_loses_and_one_that_fails_stops_the_search(here, sweep):
    diverging = {"optimizer.learning_rate": 3e38, "optimizer.weight_decay": 1e30}
    assert sweep([diverging, *rates(1)], "--select=accuracy").status == 0
    assert len(inner_results(here)) == 1
    shutil.rmtree("sweep")
    outcome = sweep([*rates(1), {"training.devices": 99}], "--select=accuracy")
    assert (outcome.status, (here / "sweep/release").exists()) == (1, False)


@pytest.mark.slow
def test_a_search_that_would_overspend_is_told_what_fits(here, sweep):
    ledger = ["--config.privacy.ledger=ledger", "--config.privacy.total_epsilon=2"]
    refusal = sweep(rates(2), *SEARCH, *ledger)
    assert (refusal.status, (here / "sweep").exists()) == (2, False)
    fits = re.search(r"--total_epsilon=\d\.\d+", refusal.err)[0]
    assert 1.99 < float(fits.partition("=")[2]) <= 2
    assert sweep(rates(2), *SEARCH, *ledger, fits, "--dry_run").status == 0


@pytest.mark.parametrize(
    ("cells", "words", "message"),
    [
        ([{}], ["--select=speed"], "Choose one of"),
        ([{}], ["--total_epsilon=3"], "needs a metric"),
        ([{}], ["--select=auc", "--total_epsilon=nan"], "must be positive"),
        ([{}], ["--select=auc", "--total_epsilon=3"], "solve_for not epsilon"),
        ([{}, {"data.holdout": 0.3}], ["--select=auc"], "differ in data.holdout"),
        ([{"data.holdout": 0.0}], ["--select=auc"], "nothing to choose on"),
    ],
)
def test_mistakes_spend_nothing(cells, words, message, here, sweep):
    outcome = sweep(cells, *words)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (here / "sweep").exists()


@pytest.mark.parametrize("splits", [["train", "test"], ["train", "val", "test"]])
def test_validation_and_test_share_no_person_and_take_none_from_training(splits, here):
    rows = [
        (f"img/{'ab'[n % 2]}/{n}.png", "ab"[n % 2], n // 2, splits[n // 2 % len(splits)])
        for n in range(40)
    ]
    table = {**own.as_table(here, ["patient", "split"], rows), "data.group_column": "patient"}
    validation, test = (
        dataset.load(DataSettings.of(own.config(table | {f"data.{k}": x for k, x in each.items()})))
        for each in dataset.validation_and_test(DataSettings.of(own.config(table)))
    )
    people = [set(x.groups) for x in (test.train, validation.evaluation, test.evaluation)]
    assert sum(map(len, people)) == len(set.union(*people)) == 20
    assert len(people[0]) == len({row[2] for row in rows if row[3] == "train"})
