"""Runs and audits enter their ledger once, before they release anything, and state its total."""

import json
import re
import shutil

import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.stored.ledger import Ledger
from tests import helpers, own
from tests.core.test_ledger import composed, enter, entry

pytestmark = pytest.mark.slow

LEDGER = {"privacy.ledger": "ledger.json"}
SOLVED = {**LEDGER, "privacy.solve_for": "noise_multiplier", "privacy.accountant": "pld"}


def entries():
    return Ledger.at("ledger.json").read().entries


def test_mixed_runs_add_up_with_a_parent_counted_once(here, command):
    parent = own.config({"task.balance": True})
    jax_privacy.train(parent, "parent")
    child = own.config({**LEDGER, "model.weights": "parent", "training.batch_size": 16})
    grandchild = own.config({**LEDGER, "model.weights": "child", "training.steps": 3})
    sibling = own.config({**LEDGER, "model.weights": "parent", "privacy.noise_multiplier": 6})
    for name, config in (("child", child), ("grandchild", grandchild), ("sibling", sibling)):
        jax_privacy.train(config, name)
    parent.privacy.ledger = "ledger.json"
    jax_privacy.train(parent, "parent")

    events = [*jax_privacy.plan(grandchild).events, jax_privacy.plan(sibling).events[-1]]
    shown = json.loads(command("budget", "ledger.json", "--json").out)
    assert [each["kind"] for each in shown["entries"]] == ["run"] * 4
    # No total is below one of its parts, and the grandchild's own is by the looser accountant.
    expected = max(composed(events), jax_privacy.plan(grandchild).epsilon)
    assert shown["epsilon"] == pytest.approx(expected, rel=1e-3)
    for name in ("sibling", "parent"):
        facts = helpers.read_json(here / name / "release/privacy.json")
        assert facts["epsilon"] < facts["total_epsilon"] == pytest.approx(shown["epsilon"])
        assert "The 4 run(s) of its ledger" in command("verify", name).out
        assert facts["statement_sha256"] in (here / name / "report.html").read_text()


@pytest.mark.parametrize("moment", ["before its entry", "after its entry", "in training"])
def test_a_run_that_is_killed_counts_once(moment, here, monkeypatch):
    def crash(*_):
        raise helpers.Crash

    config = own.config(LEDGER)
    if moment == "in training":
        helpers.crash_after(3, config, "run")
    else:
        with monkeypatch.context() as patch, pytest.raises(helpers.Crash):  # noqa: PT012
            if moment == "after its entry":
                patch.setattr(RunFolder, "begin", crash)
            else:
                patch.setattr("jax_privacy.stored.ledger.Ledger.write", crash)
            jax_privacy.train(config, "run")
        assert [path.name for path in (here / "run").iterdir()] == ["private"]
    assert len(entries()) == (moment != "before its entry")
    for _ in range(2):
        jax_privacy.train(config, "run")
    assert len(entries()) == 1


def test_a_resume_keeps_to_its_ledger(here):
    helpers.crash_after(3, own.config(LEDGER), "run")
    shutil.move("ledger.json", "moved.json")
    for changes in (LEDGER, {}):
        with pytest.raises(UserError, match="does not list it"):
            jax_privacy.train(own.config(changes), "run")
    assert not (here / "ledger.json").exists()
    jax_privacy.train(own.config({"privacy.ledger": "moved.json"}), "run")
    assert helpers.read_json(here / "run/release/privacy.json")["ledger"]["runs"] == 1


def test_plan_refuses_a_ledger_of_another_unit_as_train_does(here, command):
    enter(Ledger.at("ledger.json"), [entry("1", unit="patient")], 100.0)
    for job in ("plan", "train"):
        refusal = command(job, *own.flags(LEDGER))
        assert refusal.status == 2
        assert "per patient, but this run's is per image" in refusal.err


def test_an_overspend_is_refused_with_the_largest_epsilon_that_fits(here, command):
    def train(epsilon, *more):
        flags = own.flags({**SOLVED, "privacy.epsilon": epsilon})
        return command("train", *flags, *more, f"--workdir={epsilon}")

    assert train(2, "--config.privacy.total_epsilon=3").status == 0
    for epsilon, verdict in ((1, "within"), (2.9, "would be refused")):
        assert verdict in command("plan", *own.flags({**SOLVED, "privacy.epsilon": epsilon})).out
    refusal = train(2.9)
    assert (refusal.status, (here / "2.9").exists(), "compiling" in refusal.err) == (
        2,
        False,
        False,
    )
    fits = float(re.search(r"privacy\.epsilon=(\d\.\d+)", refusal.err)[1])
    assert train(fits + 0.002).status == 2
    said, account = train(fits).out, Ledger.at("ledger.json").read()
    assert f"to quote        {account.total().guarantee} per image, for the 2 runs" in said
    assert f"to quote is {account.total().guarantee}" in command("verify", fits).out
    assert 0.999 < account.share_used("image") <= 1
    assert "admitted by a" in (here / str(fits) / "release/privacy.md").read_text()
    assert "No run without noise" in train(8, "--config.privacy.mode=none").err


def test_an_audit_is_entered_once_and_can_be_refused(here, command):
    words = [*own.audit({**LEDGER, "privacy.total_epsilon": 0.5}), "--count=20"]
    assert [command(*words, "--workdir=audit").status for _ in range(2)] == [0, 0]
    assert [each.kind for each in entries()] == ["audit"]
    refusal = command(*words, "--config.training.steps=400", "--workdir=long")
    assert (refusal.status, (here / "long").exists()) == (2, False)


def test_a_sweep_is_refused_whole_or_each_release_states_the_total(here, sweep):
    cells = [{"optimizer.learning_rate": rate, **LEDGER} for rate in (1.0, 2.0)]
    one = jax_privacy.plan(own.config({"privacy.accountant": "pld"})).epsilon
    assert sweep(cells, f"--config.privacy.total_epsilon={one * 1.1}").status == 2
    assert not (here / "sweep").exists()
    assert sweep(cells).status == 0
    stated = [helpers.read_json(x) for x in here.glob("sweep/runs/*/release/privacy.json")]
    assert [each["ledger"]["runs"] for each in stated] == [2, 2]
