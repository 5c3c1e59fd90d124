"""What a job is about to spend: its entries, the check that they fit, and advice if they do not."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path

from jax_privacy import console, files
from jax_privacy.core import account, claims
from jax_privacy.core.account import Entry, Overspent
from jax_privacy.core.plan import Plan
from jax_privacy.data import ids
from jax_privacy.errors import UserError
from jax_privacy.jobs.ledgers import Ledgers
from jax_privacy.stages import planning
from jax_privacy.stages.lineage import Lineage
from jax_privacy.stages.solve import largest_fitting
from jax_privacy.stored.ledger import Entered

_CAVEATS = {
    "privacy.tan_batch_size": "It is a TAN trial, whose noise is not set by its config's budget.",
    "data.shadow": "It is a shadow model of an attack, and was trained on held-out records too.",
}


def caveats_of(lineage: Lineage) -> list[str]:
    """Why the ε of a run with this config and this parent is no guarantee."""
    return lineage.caveats() + [text for name, text in _CAVEATS.items() if lineage.config[name]]


@dataclasses.dataclass(frozen=True)
class Spending:
    """Of a run, a search or an audit. With no ledger, nothing is refused."""

    lineage: Lineage
    plan: Plan
    is_public: bool
    merges_copies: bool
    kind: str = "run"
    folder: Path = Path()
    id: str = dataclasses.field(default_factory=account.new_id)
    # Its record, if it has begun; and whether it got as far as its entry.
    record: Entered | None = None
    was_entered: bool = False
    # Where a sweep has chosen it, so that the runs on one array's groups can be added.
    sweeps_unit: str = ""
    # The same job at another ε, where that is not simply the config's.
    plan_at: Callable[[float], Plan] | None = None

    @property
    def unit(self) -> str:
        name = self.lineage.group_name
        if name == ids.UNNAMED != self.lineage.config.data.group_column:
            return self.sweeps_unit or account.unnamed_unit(self.id)
        return self.lineage.unit

    @functools.cached_property
    def ledgers(self) -> Ledgers:
        config, inherited, own = self.lineage.config, self.lineage.ledger, self.entries()[-1]
        return Ledgers.of(config, self.is_public, own, inherited, self.record, self.was_entered)

    @property
    def entered(self) -> Entered:
        return self.ledgers.as_entered(self.id)

    def entries(self, plan: Plan | None = None) -> list[Entry]:
        """Those that it inherits from its parent, and last its own."""
        config, plan = self.lineage.config, plan or self.plan
        caveats = caveats_of(self.lineage)
        own = Entry.of(
            plan,
            ancestors := self.lineage.entries(self.unit),
            id=self.id,
            unit=self.unit,
            caveats=(*caveats, *[claims.SEEDED] * (config.privacy.seed is not None)),
            counts_records=not (plan.hides_size or config.data.num_examples),
            merges_copies=self.merges_copies,
            kind=self.kind,
            folder=str(self.folder.resolve()),
            date=files.today(),
        )
        return [*ancestors, own]

    def require_room(self) -> None:
        try:
            self.ledgers.after(self.entries())
        except Overspent as refusal:
            raise self._with_advice(refusal) from None

    def enter(
        self, once_admitted: Callable[[], None] = lambda: None, is_spent: bool = False
    ) -> None:
        """Call it before anything is released."""
        try:
            self.ledgers.admit(self.entries(), once_admitted, is_spent)
        except Overspent as refusal:
            raise self._with_advice(refusal) from None
        if (counted := self.ledgers.counted(self.id)) and self.ledgers.main:
            total, limit = account.Total(counted.entries), counted.listing["limit"]
            within = f", of a total of {limit['epsilon']:g}" if limit else ""
            spent = f"{total.runs:,} run(s) spend {total.guarantee} per {total.unit}"
            if math.isinf(total.guarantee.epsilon):
                spent = "a run without noise is counted, so the data has no guarantee"
            console.say(f"{'ledger':<14}{spent}{within}, in {self.ledgers.main.path}")
            if self.plan.hides_size and any(each.counts_records for each in total.entries):
                console.warn("A run in the ledger counted N exactly, so it cannot be hidden now.")

    def outlook(self) -> str:
        """For `plan`: what its ledger would hold with it; or nothing, if it would be alone."""
        ledger = self.ledgers.main
        if not ledger or not (self.ledgers.named or self.ledgers.limit or ledger.exists):
            return ""
        try:
            after = self.ledgers.after(entries := self.entries())[ledger]
        except Overspent as refusal:
            return f"a new run would be refused. {refusal}"
        total = after.counted(self.unit).adding(entries).total()
        within = f", within its total of {after.limit.epsilon:g}" if after.limit else ""
        return f"{total.guarantee} with a new run{within}"

    def _with_advice(self, refusal: Overspent) -> UserError:
        if math.isinf(self.plan.epsilon):
            return UserError(f"{refusal} No run without noise can fit.")
        console.say("The ledger has no room for this. Finding what would still fit.")
        plan_at = self.plan_at or self._plan_at

        def share(epsilon: float) -> float:
            try:
                after = self.ledgers.after(self.entries(plan_at(epsilon)))
            except Overspent as too_much:
                return too_much.share
            return max(each.share_used(self.unit) for each in after.values())

        fits = largest_fitting(share, refusal.limit.epsilon)
        if not fits:
            return UserError(f"{refusal} Nothing more fits; see `jax-privacy budget`.")
        advice = f"privacy.epsilon={fits:g}"
        if self.plan_at:
            advice = f"--total_epsilon={math.floor(self.plan_at(fits).epsilon * 1000) / 1000:g}"
        if self.lineage.config.privacy.solve_for == "epsilon":
            advice += ", with privacy.solve_for=noise_multiplier"
        return UserError(f"{refusal} The largest that still fits is {advice}.")

    def _plan_at(self, epsilon: float) -> Plan:
        config = planning.at_epsilon(self.lineage.config, epsilon)
        prior = planning.prior_events(config, self.lineage)
        return planning.solution(config, self.plan.num_examples, prior)
