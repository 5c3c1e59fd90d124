"""What `budget` prints."""

import dataclasses
import math

from jax_privacy import files
from jax_privacy.errors import UserError
from jax_privacy.core.accounting import Event, Guarantee, account, sigma_for
from jax_privacy.stored.ledger import Budget, Entry, Ledger
from jax_privacy.stages.solve import largest_epsilon

_VERSION = 1


def of(path: str, as_json: bool) -> str:
    budget = Ledger.at(path).read()
    if not budget.entries:
        raise UserError(f"There is no ledger at {path}. The first run that names it makes one.")
    spent, left, unit = budget.spent, _left(budget), budget.entries[0].unit
    if as_json:
        entries = [{**_alone(each).as_json(), **each.as_json()} for each in budget.entries]
        figures = {"unit": unit, "total_epsilon": budget.total_epsilon, "epsilon_left": left}
        return files.to_json({**spent.as_json(), **figures, "entries": entries}, _VERSION).rstrip()
    lines = [
        f"{each.date}  {each.kind:<7}{_alone(each)}  {' '.join(each.folder.splitlines())}"
        + (" (not releasable)" if each.has_caveats else "")
        for each in budget.entries
    ]
    rows = {
        "spent": f"{spent} per {unit}, in all",
        "total": "no limit; privacy.total_epsilon sets one",
    }
    if budget.total_epsilon is not None:
        rows["total"] = f"ε = {budget.total_epsilon:g}"
        rows["left"] = f"enough for one more run at about ε = {left:g}" if left else "nothing"
    return "\n".join([*lines, "", *(f"{name:<7}{value}" for name, value in rows.items())])


def _alone(entry: Entry) -> Guarantee:
    return account(entry.events, entry.delta, "pld")


def _left(budget: Budget) -> float | None:
    """The ε of a run with full batches that would just fit. That is more than the difference."""
    limit, spent = budget.total_epsilon, budget.spent
    if limit is None:
        return None
    if spent.epsilon >= limit:
        return 0.0

    def total(epsilon: float) -> float:
        sigma = sigma_for(epsilon, spent.delta)
        run = dataclasses.replace(budget.entries[-1], id="", events=(Event("", 1.0, sigma, 1),))
        return budget.adding([run]).spent.epsilon

    return largest_epsilon(total, limit, 0.8 * math.sqrt(limit**2 - spent.epsilon**2))
