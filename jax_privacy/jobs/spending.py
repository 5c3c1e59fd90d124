"""A run's place in its ledger: its entries, the check that they fit, and the total around it."""

import dataclasses
import math
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from jax_privacy import console, files
from jax_privacy.errors import UserError
from jax_privacy.core.accounting import pooled, remainder
from jax_privacy.stored.ledger import Entry, Ledger, Overspent
from jax_privacy.core.plan import PARENT, Plan
from jax_privacy.stages.solve import largest_epsilon
from jax_privacy.core.claims import OtherRuns
from jax_privacy.stages import planning
from jax_privacy.stages.lineage import Lineage
from jax_privacy.stages.setup import Setup


def new_id() -> str:
    return secrets.token_hex(16)


def ledger_of(config: ConfigDict, entry_id: str, entered_in: str | None) -> Ledger | None:
    """What was entered in a ledger stays with it. The setting can only say where it has moved."""
    path = config.privacy.ledger or entered_in
    if not path:
        return None
    ledger = Ledger.at(path)
    if entered_in and not ledger.read().holds(entry_id):
        raise UserError(
            f"This run was entered in the ledger {entered_in}, but {ledger.path} does not list it. "
            "Restore that ledger, or give the place that it has moved to as privacy.ledger."
        )
    return ledger


@dataclasses.dataclass(frozen=True)
class Spending:
    """What a run, a search or an audit is about to spend. With no ledger, nothing is refused."""

    setup: Setup
    plan: Plan
    kind: str
    folder: Path
    id: str
    ledger: Ledger | None
    # The same job at another ε, where that is not simply the config's; and how to ask for it.
    plan_at: Callable[[float], Plan] | None = None
    setting: str = "privacy.epsilon"

    def require_room(self) -> None:
        if self.ledger:
            try:
                self.ledger.require_room(self.entries(), self._limit)
            except Overspent as refusal:
                raise self._with_advice(refusal) from None

    def enter(
        self, once_admitted: Callable[[], None] = lambda: None, is_spent: bool = False
    ) -> str | None:
        """Call it before anything is released. It returns the ledger's path."""
        if self.ledger is None:
            return None
        try:
            budget = self.ledger.enter(self.entries(), self._limit, once_admitted, is_spent)
        except Overspent as refusal:
            raise self._with_advice(refusal) from None
        console.say(f"{'ledger':<14}{budget}")
        if self.plan.hides_size and any(each.counts_records for each in budget.entries):
            console.warn("A run in the ledger counted N exactly, so it cannot be hidden now.")
        return str(self.ledger.path)

    def entries(self, plan: Plan | None = None) -> list[Entry]:
        lineage, merges_copies = self.setup.lineage, self.setup.data.merges_copies
        return _entries(plan or self.plan, lineage, self.id, self.kind, self.folder, merges_copies)

    @property
    def _limit(self) -> float | None:
        limit: float | None = self.setup.config.privacy.total_epsilon
        return limit

    def _with_advice(self, refusal: Overspent) -> UserError:
        before, limit = refusal.before, refusal.before.total_epsilon
        assert limit is not None
        if math.isinf(self.plan.epsilon):
            return UserError(f"{refusal} No run without noise can fit.")
        console.say("The ledger has no room for this. Finding what would still fit.")
        plan_at = self.plan_at or self._plan_at
        spent = before.spent.epsilon if before.entries else 0.0
        fits = largest_epsilon(
            lambda epsilon: before.adding(self.entries(plan_at(epsilon))).spent.epsilon,
            limit,
            guess=math.sqrt(max(limit**2 - spent**2, 0)) * 0.8,
        )
        if fits and self.plan_at:
            fits = math.floor(self.plan_at(fits).epsilon * 1000) / 1000
        if not fits:
            return UserError(f"{refusal} Nothing more fits; see `jax-privacy budget`.")
        advice = f"{self.setting}={fits:g}"
        if self.setup.config.privacy.solve_for == "epsilon":
            advice += ", with privacy.solve_for=noise_multiplier"
        return UserError(f"{refusal} The largest that still fits is {advice}.")

    def _plan_at(self, epsilon: float) -> Plan:
        config = planning.at_epsilon(self.setup.config, epsilon)
        prior = planning.prior_events(config, self.setup.lineage)
        return planning.solution(config, self.plan.num_examples, prior)


def around(ledger: Ledger | None, run_ids: Sequence[str], plan: Plan) -> OtherRuns | None:
    """What a statement says of all in the ledger that its own plan does not include."""
    if ledger is None:
        return None
    entries = ledger.read().entries
    others = [each for each in entries if each.id not in run_ids]
    merges_copies = any(each.merges_copies for each in entries if each.id == run_ids[0])
    # A model that was kept from the middle of a run, and its children, have only part of an entry.
    own = [one for each in entries if each.id in run_ids for one in each.events]
    rest = [*(one for each in others for one in each.events), *remainder(own, plan.events, "")]
    return OtherRuns(
        runs=len(entries),
        others=tuple(pooled(rest, "the ledger")),
        counts_records=any(each.counts_records for each in others),
        has_other_guarantees=any(
            each.has_caveats or (merges_copies and not each.merges_copies) for each in others
        ),
    )


def outlook(config: ConfigDict, plan: Plan, group_name: str) -> str:
    """For `plan`: what the config's ledger would hold with a new run of this plan."""
    lineage = Lineage(config, group_name)
    # Only the data could tell whether copies are merged, and the total does not depend on it.
    entries = _entries(plan, lineage, new_id(), "run", Path(), merges_copies=False)
    after = Ledger.at(config.privacy.ledger).read().adding(entries, config.privacy.total_epsilon)
    if after.total_epsilon is None:
        return f"{after.spent} with a new run"
    verdict = "which would be refused as past" if after.is_overspent else "within"
    return f"{after.spent} with a new run, {verdict} its total of {after.total_epsilon:g}"


def _entries(
    plan: Plan, lineage: Lineage, entry_id: str, kind: str, folder: Path, merges_copies: bool
) -> list[Entry]:
    """One for each ancestor whose budget the plan includes, and last its own."""
    config = lineage.config
    own = Entry(
        id=entry_id,
        kind=kind,
        folder=str(folder.resolve()),
        date=files.today(),
        unit=lineage.group_name or "image",
        delta=plan.delta,
        events=(),
        counts_records=not (plan.hides_size or config.data.num_examples),
        merges_copies=merges_copies,
        has_caveats=config.privacy.seed is not None or bool(config.privacy.tan_batch_size),
    )
    line = [own]
    if its := lineage.circumstances:
        ancestor = dataclasses.replace(
            own,
            kind="parent",
            folder=str(Path(config.model.weights).expanduser().resolve()),
            counts_records=not its.size_is_hidden,
            merges_copies=its.merges_copies,
            has_caveats=its.seeded or bool(its.caveats),
        )
        line += [dataclasses.replace(ancestor, id=each) for each in lineage.run_ids]
    events = [(min(each.name.count(PARENT), len(line) - 1), each) for each in plan.events]
    return [
        dataclasses.replace(entry, events=tuple(x for at, x in events if at == generation))
        for generation, entry in enumerate(line)
    ][::-1]
