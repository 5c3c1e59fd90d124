"""What `budget` does: it sets a ledger's limit, and prints what is spent and what is left."""

import math
from typing import Any

from jax_privacy import console, files
from jax_privacy.core.account import Account, Entry
from jax_privacy.core.accounting import Event, Guarantee, sigma_for
from jax_privacy.core.limit import Limit
from jax_privacy.errors import UserError
from jax_privacy.stages.solve import largest_fitting
from jax_privacy.stored.ledger import Ledger

_VERSION = 1
_USUAL_DELTA = 1e-5


def set_limit(path: str, epsilon: float, delta: float | None) -> None:
    if not (0 < epsilon < math.inf and (delta is None or 0 < delta < 1)):
        raise UserError("--total_epsilon must be positive and finite, and --delta from 0 to 1.")
    with (ledger := Ledger.at(path)).locked():
        before = ledger.read()
        deltas = [each.guarantee.delta for each in before.entries] or [_USUAL_DELTA]
        after = before.with_limit(epsilon, delta or (before.limit or Limit(0, min(deltas))).delta)
        ledger.write(after)
    if before.limit and before != after:
        console.say(
            f"The limit was {before.limit.epsilon:g}. Later statements say that it changed."
        )


def of(path: str, as_json: bool) -> str:
    if not (ledger := Ledger.at(path)).exists:
        raise UserError(
            f"There is no ledger at {path}. The first run that names it makes one, and so does "
            "--total_epsilon."
        )
    account = ledger.read()
    releasable = [each for each in account.entries if each.is_releasable] or account.entries
    # An automatic ledger may have several units, and then the latest is the one that is summed.
    unit = releasable[-1].unit if releasable else "image"
    total, limit, left = account.counted(unit).total(), account.limit, _left(account, unit)
    spent = Guarantee(0.0, limit.delta if limit else _USUAL_DELTA, "pld")
    spent, unit = (total.guarantee, total.unit) if total.entries else (spent, "record")
    counted = {each.id for each in total.entries}
    if as_json:
        figures: dict[str, Any] = {
            "unit": unit,
            "total_epsilon": limit and limit.epsilon,
            "epsilon_left": left,
            "entries": [{**x.as_json(), "is_counted": x.id in counted} for x in account.entries],
        }
        return files.to_json({**spent.as_json(), **figures}, _VERSION).rstrip()
    lines = [_line(each) for each in total.entries]
    if apart := [_line(each) for each in account.entries if each.id not in counted]:
        lines += ["", "Listed apart: not releasable, or with another unit.", *apart]
    rows = {"spent": f"{spent} per {unit}, in all", "total": "no limit; --total_epsilon sets one"}
    if limit:
        rows["total"] = f"ε = {limit.epsilon:g} at δ = {limit.delta}"
        rows["left"] = f"enough for one more run at about ε = {left:g}" if left else "nothing"
    return "\n".join([*lines, "", *(f"{name:<7}{x}" for name, x in rows.items())]).lstrip()


def _line(entry: Entry) -> str:
    place = " ".join(entry.folder.splitlines()) + " (not releasable)" * (not entry.is_releasable)
    return f"{entry.date}  {entry.id[:8]}  {entry.kind:<7}{entry.guarantee}  {place}"


def _left(account: Account, unit: str) -> float | None:
    """The ε of a run with full batches that would just fit. That is more than the difference."""
    if (limit := account.limit) is None:
        return None
    if account.share_used(unit) >= 1:
        return 0.0
    runs = [each.events for each in account.counted(unit).entries]

    def share(epsilon: float) -> float:
        events = (Event("", 1.0, sigma_for(epsilon, limit.delta), 1),)
        if not runs:
            return epsilon / limit.epsilon
        # The filter is stricter than the total, and far quicker to ask.
        return float(limit.with_rule_for(runs[-1]).share_used([*runs, events]) ** 0.5)

    return largest_fitting(share, limit.epsilon)
