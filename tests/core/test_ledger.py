"""A ledger's total is true, its limit holds among processes, and damage is never forgiven."""

import dataclasses
import json
import shlex

import dp_accounting
import pytest
from dp_accounting import pld

from jax_privacy import UserError
from jax_privacy.core.account import Entry, Overspent
from jax_privacy.core.accounting import Event, Selection, account
from jax_privacy.jobs.ledgers import Ledgers
from jax_privacy.stored.ledger import Ledger
from tests import helpers


def entry(name, *events, delta=1e-5, accountant="pld", **changes):
    events = events or (Event("training", 1.0, 5.0, 1),)
    found = Entry(name, "image", events, account(events, delta, accountant))
    return dataclasses.replace(found, **changes)


def enter(ledger, entries, limit=None, **options):
    Ledgers(ledger, limit=limit).admit(entries, **options)
    return ledger.read()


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
        enter(ledger, entries)
    assert ledger.read().entries == (first, second)
    assert ledger.read().total().guarantee.epsilon == pytest.approx(composed(events), rel=1e-3)


def test_a_search_is_stored_whole(ledger):
    search = entry("1", Selection("search", ((Event("a", 0.1, 2.0, 50),),), 7.0))
    enter(ledger, [search], None)
    assert (ledger.read().entries, ledger.read().total().guarantee.accountant) == ((search,), "rdp")


def test_the_limit_stays_when_a_later_run_names_none_and_a_larger_delta_makes_no_room(ledger):
    enter(ledger, [entry("1")], 1.0)
    before = ledger.path.read_bytes()
    for late in (entry("2"), entry("2", delta=0.1)):
        with pytest.raises(Overspent):
            enter(ledger, [late], None, once_admitted=pytest.fail)
    assert ledger.path.read_bytes() == before
    assert enter(ledger, [entry("2")], None, is_spent=True).share_used("image") > 1
    enter(ledger, [entry("1")], None)  # What is in it already can still resume.


def test_only_budget_changes_a_limit(ledger, command):
    assert command("budget", ledger.path, "--total_epsilon=1").status == 0
    assert not enter(ledger, [entry("1")], 1.0).limit.was_changed
    with pytest.raises(UserError, match="limit is 1") as refusal:
        enter(ledger, [entry("2")], 2.0)
    assert "The limit was 1" in command(*shlex.split(str(refusal.value).splitlines()[-1])[1:]).err
    limit = enter(ledger, [entry("2")], 2.0).limit
    assert (limit.epsilon, limit.was_changed, limit.is_proven) == (2, True, False)
    for wrong in ("--total_epsilon=nan", "--total_epsilon=0", "--delta=0.1"):
        assert command("budget", ledger.path, wrong).status == 2


def test_units_are_never_added(ledger):
    enter(ledger, [entry("1")], None)
    with pytest.raises(UserError, match="per image, but this run's is per patient_id"):
        enter(ledger, [entry("2", unit="patient_id")], None)


def test_a_link_leads_to_the_same_ledger(ledger, tmp_path):
    enter(ledger, [entry("1")], None)
    (tmp_path / "link").symlink_to(ledger.path)
    enter(Ledger.at(tmp_path / "link"), [entry("2")], None)
    assert len(ledger.read().entries) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-30],
        lambda text: "[]",
        lambda text: '{"format_version": 1}',
        lambda text: text.replace("5.0", "50.0"),
        lambda text: text.replace('"epsilon": 3.0', '"epsilon": 30.0'),
        lambda text: json.dumps({**json.loads(text), "entries": []}),
    ],
)
def test_a_damaged_ledger_is_refused_and_left_as_it_is(damage, ledger, command):
    enter(ledger, [entry("1")], 3.0)
    ledger.path.write_text(damaged := damage(ledger.path.read_text()))
    with pytest.raises(UserError, match="restore it from a backup"):
        enter(ledger, [entry("2")], None)
    assert command("budget", ledger.path).status == 2
    assert ledger.path.read_text() == damaged


ENTERING = """
import os, sys, time
from jax_privacy.core.account import Entry, Overspent
from jax_privacy.core.accounting import Event, Guarantee
from jax_privacy.jobs.ledgers import Ledgers
from jax_privacy.stored.ledger import Ledger
path, name = sys.argv[1:]
entry = Entry(name, "image", (Event("", 1.0, 5.0, 1),), Guarantee(0.7, 1e-5, "pld"))
open(f"{name}.ready", "w").close()
while sum(each.endswith(".ready") for each in os.listdir()) < 8:
    time.sleep(0.01)
try:
    # The pause leaves the others time to read a stale ledger, if nothing keeps them out.
    Ledgers(Ledger.at(path), limit=1.4).admit([entry], once_admitted=lambda: time.sleep(0.5))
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
    assert (
        budget.total().guarantee.epsilon
        <= 1.4
        < budget.adding([entry("more")]).total().guarantee.epsilon
    )


def test_what_is_left_is_a_run_that_just_fits(ledger, command):
    enter(ledger, [entry("1")], 1.0)
    found = json.loads(command("budget", ledger.path, "--json").out)
    assert (found["epsilon"], found["total_epsilon"]) == (
        ledger.read().total().guarantee.epsilon,
        1,
    )
    sigma = dp_accounting.get_sigma_gaussian(found["epsilon_left"], 1e-5)
    total = composed([Event("", 1.0, 5.0, 1), Event("", 1.0, sigma, 1)])
    assert total == pytest.approx(1, abs=0.002)
    assert f"at about ε = {found['epsilon_left']}" in command("budget", ledger.path).out
    assert "no ledger at" in command("budget", "missing.json").err
