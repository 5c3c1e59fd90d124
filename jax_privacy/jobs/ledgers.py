"""The ledgers that a job enters: its data's automatic one, and any that is named."""

import contextlib
import dataclasses
import shlex
from collections.abc import Callable, Iterator, Sequence

from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.core.account import Account, Entry
from jax_privacy.core.claims import Counted
from jax_privacy.errors import UserError, choices, flag
from jax_privacy.stored.ledger import Entered, Ledger

OFF = "none"


@dataclasses.dataclass(frozen=True)
class Ledgers:
    """The automatic ledger has every run on its data, so a named one can start from it."""

    named: Ledger | None = None
    automatic: Ledger | None = None
    # The automatic one that the job entered before its data was moved.
    earlier: Ledger | None = None
    # privacy.total_epsilon.
    limit: float | None = None

    @classmethod
    def recorded(cls, job: Entered) -> "Ledgers":
        named, automatic = (x and Ledger.at(x) for x in (job["ledger"], job["automatic_ledger"]))
        return cls(named or None, automatic or None)

    @classmethod
    def of(
        cls,
        config: ConfigDict,
        is_public: bool,
        entry: Entry,
        inherited: str | None,
        job: Entered | None = None,
        was_entered: bool = False,
    ) -> "Ledgers":
        """`inherited` is its parent's ledger, and `job` its own record if it has begun."""
        setting, before = config.privacy.ledger, cls.recorded(job) if job else cls()
        is_off, automatic = setting.casefold() == OFF, before.automatic
        if not (is_off or is_public):
            automatic = Ledger.automatic(config.data.name, config.data.path)
        usual = automatic and automatic.named()
        named = before.named if is_off or not setting else Ledger.at(setting)
        if not (named or is_off) and entry.is_releasable:
            usual = named = usual or (Ledger.at(inherited) if inherited else None)
        if was_entered and named and named == before.named and not named.read().get(entry.id):
            raise UserError(
                f"This run was entered in the ledger {named.path}, which does not list it now. "
                "Restore that ledger, or give another as privacy.ledger."
            )
        if named and usual and not named.exists:
            _require_no_other(named, usual)
        if config.privacy.total_epsilon and not (named or automatic):
            raise UserError(
                "privacy.total_epsilon is a ledger's limit, so name its file in privacy.ledger."
            )
        earlier = before.automatic if before.automatic != automatic else None
        return cls(named, automatic, earlier, config.privacy.total_epsilon)

    def __iter__(self) -> Iterator[Ledger]:
        return (each for each in dict.fromkeys((self.named, self.automatic)) if each)

    @property
    def main(self) -> Ledger | None:
        return self.named or self.automatic

    def as_entered(self, entry_id: str) -> Entered:
        named, automatic = (str(x.path) if x else None for x in (self.named, self.automatic))
        return Entered(id=entry_id, ledger=named, automatic_ledger=automatic)

    def lack(self, entry_id: str) -> bool:
        return any(not each.read().get(entry_id) for each in self)

    def after(self, entries: Sequence[Entry], is_spent: bool = False) -> dict[Ledger, Account]:
        """What each would hold with these entries, the job's own last. It writes nothing."""
        found: dict[Ledger, Account] = {}
        own, carried = entries[-1], self.earlier.read().entries if self.earlier else ()
        for ledger in reversed([*self]):
            before = ledger.read()
            if not before.get(own.id):
                before = self._with_limit(ledger, before, own, is_spent)
                before = before.admit(carried, is_spent=True)
            found[ledger] = before.admit(entries, is_spent)
            carried = before.counted(own.unit).entries
        return found

    def admit(
        self,
        entries: Sequence[Entry],
        once_admitted: Callable[[], None] = lambda: None,
        is_spent: bool = False,
    ) -> None:
        """Checks and enters in one step. `once_admitted` runs just before anything is written."""
        with contextlib.ExitStack() as locks:
            for ledger in self:
                locks.enter_context(ledger.locked())
            accounts = self.after(entries, is_spent)
            once_admitted()
            for ledger in self:
                if ledger == self.named and not ledger.exists:
                    console.say(f"Starting a new ledger at {ledger.path}.")
                ledger.write(accounts[ledger], None if ledger == self.named else self.named)

    def counted(self, entry_id: str) -> Counted | None:
        """What a statement of that job counts, or None if it is in no ledger."""
        accounts = [each.read() for each in self]
        if not (own := next(filter(None, (x.get(entry_id) for x in accounts)), None)):
            return None
        counted = accounts[0].counted(own.unit)
        for each in accounts[1:]:
            counted = counted.adding(each.counted(own.unit).entries)
        counted = counted.adding([own])
        everything = {each.id for account in accounts for each in account.entries}
        return Counted.of(counted, len(everything) - len(counted.entries))

    def _with_limit(self, ledger: Ledger, account: Account, own: Entry, is_spent: bool) -> Account:
        """A run can give a ledger its first limit, but only `budget` can change one."""
        if self.limit is None or ledger != self.main:
            return account
        if account.limit is None:
            return account.with_limit(self.limit, own.guarantee.delta)
        if account.limit.epsilon != self.limit and not is_spent:
            raise UserError(
                f"privacy.total_epsilon is {self.limit:g}, but the ledger's limit is "
                f"{account.limit.epsilon:g}. Leave it out, or change the limit with:\n  "
                f"jax-privacy budget {shlex.quote(str(ledger.path))} --total_epsilon={self.limit:g}"
            )
        return account


def _require_no_other(new: Ledger, usual: Ledger) -> None:
    """A mistyped or deleted ledger would start again with no limit."""
    start = f"jax-privacy budget {shlex.quote(str(new.path))} --total_epsilon=TOTAL"
    if new == usual:
        raise UserError(
            f"The ledger {new.path}, which counts the runs on this data, is gone. Restore it, or "
            f"give another as privacy.ledger, or start it again with:\n  {start}"
        )
    if usual.exists:
        problem = (
            f"There is no ledger at {new.path}, and this data has one already. To start a second, "
            f"run: {start}"
        )
        raise UserError(choices(problem, ("To use its own", flag("privacy.ledger", usual.path))))
