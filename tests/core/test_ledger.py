"""A ledger's total is true, its limit holds among processes, and damage is never forgiven."""

import dataclasses
import json

import dp_accounting
import pytest
from dp_accounting import pld

from jax_privacy import UserError
from jax_privacy.core.accounting import Event, Selection
from jax_privacy.stored.ledger import Entry, Ledger, Overspent
from tests import helpers


def entry(name, *events, **changes):
    events = events or (Event("training", 1.0, 5.0, 1),)
    found = Entry(name, "run", "runs/a", "2026-01-01", "image", 1e-5, events, False, True, False)
    return dataclasses.replace(found, **changes)


def composed(events):
    accountant = pld.PLDAccountant(value_discretization_interval=5e-4)
    for each in events:
        noisy = dp_accounting.GaussianDpEvent(each.noise_multiplier)
        accountant.compose(
            dp_accounting.PoissonSampledDpEvent(each.sampling_rate, noisy), each.steps
        )
    return accountant.get_epsilon(1e-5)


@pytest.fixture
def ledger(tmp_path):
    return Ledger.at(tmp_path / "project" / "ledger.json")


def test_the_total_is_dp_accountings_and_an_entry_counts_once(ledger):
    events = [Event("a", 0.1, 2.0, 50), Event("b", 0.5, 9.0, 20), Event("c", 1.0, 30.0, 2)]
    first, second = entry("1", events[0]), entry("2", *events[1:])
    for entries in ([first], [first, second], [second]):
        ledger.enter(entries, None)
    assert ledger.read().entries == (first, second)
    assert ledger.read().spent.epsilon == pytest.approx(composed(events), rel=1e-3)


def test_a_search_is_stored_whole(ledger):
    search = entry("1", Selection("search", ((Event("a", 0.1, 2.0, 50),),), 7.0))
    ledger.enter([search], None)
    assert (ledger.read().entries, ledger.read().spent.accountant) == ((search,), "rdp")


def test_the_limit_stays_when_a_later_run_names_none_and_a_larger_delta_makes_no_room(ledger):
    ledger.enter([entry("1")], 1.0)
    before = ledger.path.read_bytes()
    for late in (entry("2"), entry("2", delta=0.1)):
        with pytest.raises(Overspent):
            ledger.enter([late], None, once_admitted=pytest.fail)
    assert ledger.path.read_bytes() == before
    assert ledger.enter([entry("2")], None, is_spent=True).is_overspent
    ledger.enter([entry("1")], None)  # What is in it already can still resume.


def test_a_new_limit_is_announced(ledger, capsys):
    ledger.enter([entry("1")], 1.0)
    assert ledger.enter([entry("2")], 2.0).total_epsilon == 2
    assert "total was 1, and is now 2" in capsys.readouterr().err


def test_units_are_never_added(ledger):
    ledger.enter([entry("1")], None)
    with pytest.raises(UserError, match="per image, but this run's is per patient_id"):
        ledger.enter([entry("2", unit="patient_id")], None)


def test_a_link_leads_to_the_same_ledger(ledger, tmp_path):
    ledger.enter([entry("1")], None)
    (tmp_path / "link").symlink_to(ledger.path)
    Ledger.at(tmp_path / "link").enter([entry("2")], None)
    assert len(ledger.read().entries) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-30],
        lambda text: "[]",
        lambda text: '{"format_version": 1}',
        lambda text: text.replace("5.0", "50.0"),
        lambda text: text.replace('"total_epsilon": 3.0', '"total_epsilon": null'),
        lambda text: json.dumps({**json.loads(text), "entries": []}),
    ],
)
def test_a_damaged_ledger_is_refused_and_left_as_it_is(damage, ledger, command):
    ledger.enter([entry("1")], 3.0)
    ledger.path.write_text(damaged := damage(ledger.path.read_text()))
    with pytest.raises(UserError, match="restore it from a backup"):
        ledger.enter([entry("2")], None)
    assert command("budget", ledger.path).status == 2
    assert ledger.path.read_text() == damaged


ENTERING = """
import os, sys, time
from jax_privacy.core.accounting import Event
from jax_privacy.stored.ledger import Budget, Entry, Ledger, Overspent
path, name = sys.argv[1:]
entry = Entry(name, "run", "", "", "image", 1e-5, (Event("", 1.0, 5.0, 1),), False, True, False)
open(f"{name}.ready", "w").close()
while sum(each.endswith(".ready") for each in os.listdir()) < 8:
    time.sleep(0.01)
try:
    # The pause leaves the others time to read a stale ledger, if nothing keeps them out.
    Ledger.at(path).enter([entry], 1.4, once_admitted=lambda: time.sleep(0.5))
except Overspent:
    sys.exit(2)
"""


@pytest.mark.slow
def test_eight_processes_that_start_together_never_overspend(ledger, tmp_path):
    processes = [
        helpers.start(ledger.path, n, program=ENTERING, log=tmp_path / "log", cwd=tmp_path)
        for n in range(8)
    ]
    statuses = [each.wait() for each in processes]
    assert sorted(statuses) == [0] * 3 + [2] * 5
    budget = ledger.read()
    assert {each.id for each in budget.entries} == {str(n) for n in range(8) if not statuses[n]}
    assert budget.spent.epsilon <= 1.4 < budget.adding([entry("more")]).spent.epsilon


def test_what_is_left_is_a_run_that_just_fits(ledger, command):
    ledger.enter([entry("1")], 1.0)
    found = json.loads(command("budget", ledger.path, "--json").out)
    assert (found["epsilon"], found["total_epsilon"]) == (ledger.read().spent.epsilon, 1)
    sigma = dp_accounting.get_sigma_gaussian(found["epsilon_left"], 1e-5)
    total = composed([Event("", 1.0, 5.0, 1), Event("", 1.0, sigma, 1)])
    assert total == pytest.approx(1, abs=0.002)
    assert f"at about ε = {found['epsilon_left']}" in command("budget", ledger.path).out
    assert "no ledger at" in command("budget", "missing.json").err
