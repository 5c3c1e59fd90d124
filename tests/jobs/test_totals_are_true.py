"""Totals that were once false, or lost."""

import json
import shutil

import numpy as np
import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core.plan import Plan
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.stored.ledger import Ledger
from tests import helpers, own
from tests.core.test_ledger import composed

pytestmark = pytest.mark.slow
NAMED, OFF = {"privacy.ledger": "ledger"}, {"privacy.ledger": "none"}


def train(name, *changes, data=None):
    jax_privacy.train(own.config({k: x for each in changes for k, x in each.items()}), name, data)
    return stated(name)


def stated(folder):
    return jax_privacy.release.contents.Release.open(folder).statement()


def assert_quotes(facts, runs):
    """All the runs here have one plan."""
    expected = composed(Plan.from_json(facts).own_events * runs)
    assert facts["total_epsilon"] == pytest.approx(expected, rel=1e-3)
    assert facts["total"]["runs"] == runs


def test_a_sweep_and_a_ledger_are_counted_as_their_union(here, sweep, command):
    cells = [{"optimizer.learning_rate": 1.0, **OFF}, {"optimizer.learning_rate": 2.0, **NAMED}]
    sweep(cells[:1])
    train("other", NAMED)
    sweep(cells[1:])
    facts = max(map(stated, here.glob("sweep/runs/*")), key=lambda x: bool(x["ledger"]))
    assert (facts["sweep"]["runs"], facts["ledger"]["runs"]) == (2, 2)
    assert_quotes(facts, 3)
    assert [command("verify", each).status for each in here.glob("sweep/runs/*")] == [0, 0]


def test_groups_with_no_name_are_never_added(here):
    def data(size):
        images = np.random.default_rng(0).integers(0, 256, (80, 4, 4), np.uint8)
        groups = np.arange(80) // size
        return {"train": {"images": images, "labels": groups % 2, "groups": groups}}

    small = {"data.holdout": 0.0, "data.images_per_group": 2, "data.classes": ("0", "1")}
    train("visits", small, NAMED, data=data(1))
    with pytest.raises(UserError, match="say what the groups are"):
        train("patients", small, NAMED, data=data(4))
    shutil.move(here / "own.py", (elsewhere := here / "elsewhere").mkdir() or elsewhere)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(elsewhere)
        train("visits", small, data=data(1))
        listed = train("patients", small, data=data(4))["ledger"]
        assert (listed["runs"], listed["left_out"]) == (1, 1)
        for name in ("first", "second"):
            facts = train(name, small, {"data.group_column": "patient"}, data=data(4))
        assert_quotes(facts, 2)


def test_a_reworded_statement_has_todays_total_and_an_untouched_one_keeps_its_hash(here):
    first = train("first", NAMED)
    train("second", NAMED)
    assert train("first", NAMED) == first
    assert_quotes(train("first", {"statement.owner": "A hospital"}), 2)


@pytest.mark.parametrize("is_handed_over", [False, True])
def test_a_child_inherits_all_that_its_parent_quotes_and_its_ledger(is_handed_over, here, command):
    train("other", NAMED)
    train("parent", NAMED)
    shutil.copytree("img", "copy")
    parent = shutil.copytree("parent/release", "given") if is_handed_over else "parent"
    assert_quotes(train("child", {"model.weights": parent, "data.path": "copy"}), 3)
    assert len(Ledger.at("ledger").read().entries) == 3 - is_handed_over
    assert command("verify", "child").status == 0


def test_runs_on_the_same_data_are_counted_though_no_ledger_is_named(here, command):
    train("first")
    train("baseline", {"privacy.mode": "clip_only"})
    said = command("train", *own.flags({"data.path": "./img/"}), "--workdir=second").out
    assert_quotes(facts := stated("second"), 2)
    assert (facts["releasable"], facts["ledger"]["left_out"]) == (True, 1)
    assert ("for the 2 runs" in said, "1 more run(s) of its ledger" in said) == (True, True)
    assert str(here) not in json.dumps(facts)
    shown = command("budget", Ledger.automatic("folder", "img").path).out
    assert "baseline (not releasable)" in shown.partition("Listed apart")[2]
    assert "with a new run" in command("plan", *own.flags()).out
    assert_quotes(train("third", NAMED), 3)
    assert train("apart", OFF)["ledger"] is None
    assert train("public", {"data.public": True})["ledger"] is None


def test_a_run_that_names_no_ledger_is_held_to_the_limit_of_its_datas(here):
    limit = 1.1 * jax_privacy.plan(own.config()).epsilon
    train("first", NAMED, {"privacy.total_epsilon": limit})
    with pytest.raises(UserError, match="its total of"):
        train("second")


def test_a_lost_ledger_is_noticed_and_can_be_rebuilt(here, sweep):
    train("run", NAMED)
    assert sweep([NAMED], "--select=loss").status == 0
    with pytest.raises(UserError, match="this data has one already"):
        train("new", {"privacy.ledger": "legder"})
    (here / "ledger").unlink()
    for changes in (NAMED, {}):
        with pytest.raises(UserError, match="is gone"):
            train("new", changes)
    assert train("run", {"privacy.ledger": "again"})["ledger"]["runs"] == 2
    assert sweep([{"privacy.ledger": "again"}], "--select=loss").status == 0
    assert [each.kind for each in Ledger.at("again").read().entries] == ["run", "search"]


def test_a_run_killed_just_after_its_entry_stays_in_its_ledger(here, monkeypatch):
    public = {"data.public": True}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(RunFolder, "begin", lambda *_: 1 / 0)
        train("run", NAMED, public)
    assert train("run", public)["ledger"]["runs"] == 1


@pytest.mark.parametrize("flags", [["--select=loss"], []])
def test_a_finished_search_or_sweep_is_reworded(flags, here, sweep, command):
    for words in ([], ["--config.statement.owner=A hospital"]):
        assert sweep([{}], *flags, *words).status == 0
    folder = "sweep" if flags else next(here.glob("sweep/runs/*"))
    assert stated(folder)["particulars"]["owner"] == "A hospital"
    assert command("verify", folder).status == 0


def test_the_automatic_ledger_is_the_owners_alone(here):
    helpers.crash_after(1, own.config(), "run")
    assert not Ledger.automatic("folder", "img").path.stat().st_mode & 0o077
