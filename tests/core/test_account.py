"""One rule for every total, and a limit that holds when runs follow each other's results."""

import functools
import os
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import stateful
from hypothesis import strategies as st

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core import accounting, limit
from jax_privacy.core.account import Account, Overspent
from jax_privacy.core.accounting import Event, Selection, account, sigma_for
from jax_privacy.core.limit import Limit
from jax_privacy.core.one_step import gaussian_deltas
from jax_privacy.core.plan import Plan
from jax_privacy.jobs.ledgers import Ledgers
from jax_privacy.stages.solve import solve
from jax_privacy.stored.ledger import Ledger
from tests.core.test_ledger import composed, entry


def run_at(epsilon, rate, steps, accountant="pld"):
    plan = Plan(10**6, round(rate * 10**6), steps, 1.0, 1.0, 1e-5, accountant)
    return solve(plan, "noise_multiplier", epsilon).events


def test_a_total_is_at_the_smallest_delta_and_never_below_a_part():
    mixed = Account((entry("1"), entry("2", delta=1e-7))).total()
    assert mixed.guarantee == account(mixed.events, 1e-7, "pld")
    loose = [entry(name, *run_at(1.0, 0.001, 20, "rdp"), accountant="rdp") for name in "12"]
    total = Account(tuple(loose)).total()
    assert account(total.events, 1e-5, "pld").epsilon < total.guarantee.epsilon
    assert total.guarantee == loose[0].guarantee


def test_a_total_takes_each_ancestor_once_and_no_stranger():
    line = entry("a"), entry("b", parents=("a",)), entry("c", parents=("b",)), entry("d")
    assert Account(line).adding(line).total(["c", "b"]).entries == line[:3]


def test_an_automatic_account_lists_apart_what_it_cannot_count():
    apart = entry("2", Event("", 1.0, 0.0, 1)), entry("3", caveats=("seed",)), entry("4", unit="x")
    found = Account(is_automatic=True).with_limit(1.0, 1e-5).admit([entry("1"), *apart])
    assert (len(found.entries), found.counted("image").entries) == (4, (entry("1"),))


def needed(runs):
    """The smallest limit that admits these runs."""

    def excess(epsilon):
        return Limit(epsilon, 1e-5).with_rule_for(runs[0]).share_used(runs) - 1

    return scipy.optimize.brentq(excess, 0.5, 30, xtol=1e-6)


@pytest.mark.parametrize(
    ("epsilon", "rate", "steps", "count", "most"),
    [(1, 1.0, 100, 9, 1.0001), (3, 0.33, 100, 4, 1.03), (3, 0.08, 875, 4, 1.03)],
)
def test_the_filter_costs_little(epsilon, rate, steps, count, most):
    events = run_at(epsilon, rate, steps)
    assert 1 <= needed([events] * count) / account(events * count, 1e-5, "pld").epsilon <= most


def test_the_first_run_chooses_the_rule_and_may_take_the_whole_budget():
    search = (Selection("search", (run_at(1, 1.0, 10),), 7.0),)
    for events, rule in [
        (run_at(3, 1.0, 9), "gdp"),
        (run_at(3, 0.004, 5000), "rdp"),
        (search, "rdp"),
    ]:
        assert Account().with_limit(7.0, 1e-5).admit([entry("1", *events)]).limit.rule == rule
        first = Account().with_limit(3.0, 1e-5).admit([entry("1", *events)])
        with pytest.raises(Overspent):
            first.admit([entry("2", *run_at(2.5, 1.0, 9))])


@pytest.mark.parametrize("step", [(0.33, 2.0, 20), (0.004, 0.6, 100), (0.9, 30.0, 3)])
def test_a_sampled_runs_mu_bounds_its_whole_profile(step):
    mu = limit._mu_down_to(events := (Event("", *step),), 1e-10)
    epsilons = np.linspace(0, 1.2 * account(events, 1e-10, "pld").epsilon, 3001)
    deltas = accounting.loss_distribution(events, 0.1).deltas(epsilons)
    assert (deltas <= gaussian_deltas(mu, epsilons) + 1.001e-10).all()
    assert (deltas > gaussian_deltas(0.99 * mu, epsilons) + 1e-10).any()


@pytest.mark.slow
def test_a_second_run_that_is_chosen_by_the_firsts_result_keeps_to_the_limit():
    first = Event("", 1.0, sigma_for(2, 1e-5), 1)
    ledger = Account().with_limit(3.0, 1e-5).admit([entry("1", first)])
    mu, places = 1 / first.noise_multiplier, np.linspace(-8, 8, 801)
    chances = scipy.stats.norm.pdf(places) * (places[1] - places[0])

    def delta_of_the_worst_choice(excess):
        curves, seconds = [], []
        for rate in (1.0, 256 / 60_000):
            sigma = scipy.optimize.brentq(
                lambda x, q=rate: excess(Event("", q, x, 100)), 0.4, 99, rtol=1e-4
            )
            seconds.append(second := Event("", rate, sigma * 1.001, 100))
            losses = accounting.loss_distribution([second], 3.0)
            curves.append(losses.deltas(3 - mu * mu / 2 + mu * places))
        return chances @ np.max(curves, axis=0), seconds

    delta, (_, sampled) = delta_of_the_worst_choice(
        lambda second: account([first, second], 1e-5, "pld").epsilon - 3
    )
    assert delta > 1.3e-5, "composing as if they had been planned together is no filter"
    with pytest.raises(Overspent, match="follow each other's results"):
        ledger.admit([entry("2", sampled)])
    delta, _ = delta_of_the_worst_choice(
        lambda second: ledger.adding([entry("2", second)]).share_used("image") - 1
    )
    assert delta <= 1e-5


EVENTS = [Event("", 1.0, 5.0, 1), Event("", 1.0, 40.0, 16), Event("", 0.25, 4.0, 8)]
LIMIT = 2.0


class Killed(Exception):  # noqa: N818
    pass


class Project(stateful.RuleBasedStateMachine):
    """Runs on one data set, as the jobs drive their ledgers. `spent` is the truth."""

    def __init__(self):
        super().__init__()
        self.home = tempfile.TemporaryDirectory(dir=os.environ["XDG_DATA_HOME"])
        self.folder, self.generation = Path(self.home.name), 0
        self.spent, self.records, self.looked = {}, {}, []
        self.start_ledger()

    def teardown(self):
        self.home.cleanup()

    def start_ledger(self):
        self.generation += 1
        self.ledger = Ledger.at(self.folder / f"{self.generation}.ledger")
        self.ledger.write(Account().with_limit(LIMIT, 1e-5))
        self.is_known = False

    def ledgers(self, own, is_named):
        config = jax_privacy.base_config()
        config.data.path = str(self.folder)
        config.privacy.ledger = str(self.ledger.path) if is_named or not self.is_known else ""
        return Ledgers.of(config, False, own, None, self.records.get(own.id))

    def new(self, event, parent=None):
        ancestors = Account(tuple(self.spent.values())).total([parent]).entries
        own = entry(os.urandom(8).hex(), event, parents=tuple(x.id for x in ancestors))
        return [*ancestors, own]

    def admit(self, ledgers, entries, once_admitted=lambda: None):
        try:
            ledgers.admit(entries, once_admitted)
        except (Overspent, Killed):
            return
        self.is_known = True
        self.spent |= {each.id: each for each in entries}
        self.records[entries[-1].id] = ledgers.as_entered(entries[-1].id)
        quoted = Account(ledgers.counted(entries[-1].id).entries).total().guarantee.epsilon
        truth = [one for each in self.spent.values() for one in each.events]
        assert true_epsilon(tuple(accounting.pooled(truth))) * (1 - 1e-4) <= quoted <= LIMIT

    @stateful.rule(event=st.sampled_from(EVENTS), is_named=st.booleans(), parent=st.integers(0, 9))
    def start(self, event, is_named, parent):
        entries = self.new(event, [*self.spent, *[None] * 10][parent])
        self.admit(self.ledgers(entries[-1], is_named), entries)

    @stateful.rule(event=st.sampled_from(EVENTS), resumes=st.booleans())
    def kill_as_it_enters(self, event, resumes):
        def kill():
            self.records[own.id] = ledgers.as_entered(own.id)
            raise Killed

        (own,) = self.new(event)
        self.admit(ledgers := self.ledgers(own, True), [own], kill)
        if resumes:
            self.admit(self.ledgers(own, False), [own])

    @stateful.precondition(lambda self: self.spent)
    @stateful.rule(which=st.integers(0, 99))
    def resume(self, which):
        own = [*self.spent.values()][which % len(self.spent)]
        self.admit(self.ledgers(own, True), [own])

    @stateful.rule(event=st.sampled_from(EVENTS))
    def look_for_room_beside_others(self, event):
        """As each run of a sweep does, long before it enters."""
        for _ in range(2):
            self.looked.append((self.ledgers((entries := self.new(event))[-1], True), entries))

    @stateful.precondition(lambda self: self.looked)
    @stateful.rule()
    def enter_after_looking(self):
        self.admit(*self.looked.pop())

    @stateful.precondition(lambda self: self.is_known)
    @stateful.rule()
    def lose_the_ledger(self):
        self.ledger.path.unlink()
        with pytest.raises(UserError, match="is gone"):
            self.ledgers(self.new(EVENTS[0])[-1], False)
        self.looked.clear()
        self.start_ledger()

    @stateful.invariant()
    def the_filter_holds(self):
        runs = [each.events for each in self.spent.values()]
        assert Limit(LIMIT, 1e-5, "gdp").share_used(runs) <= 1


true_epsilon = functools.cache(composed)


@pytest.mark.slow
def test_every_quoted_total_covers_all_that_was_spent_and_the_limit_holds():
    settings = hypothesis.settings(max_examples=12, stateful_step_count=20)
    stateful.run_state_machine_as_test(Project, settings=settings)
