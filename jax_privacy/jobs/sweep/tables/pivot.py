"""A sweep's rows as methods against one setting, for a paper's table and for the plot."""

import collections
import dataclasses
import math
from typing import Any

from jax_privacy.jobs.sweep.definition import EPSILON, METRICS, require_axes
from jax_privacy.jobs.sweep.results import RowResult, SweepResult


@dataclasses.dataclass(frozen=True)
class Pivot:
    found: SweepResult
    x: str
    metric: str
    # Each method's rows, by their place on the x-axis. A run without noise is at an ε of infinity.
    methods: dict[str, dict[Any, RowResult]]

    @classmethod
    def of(cls, found: SweepResult, x: str, metric: str) -> "Pivot":
        require_axes(x, metric)
        methods: dict[str, dict[Any, RowResult]] = collections.defaultdict(dict)
        for row, name in zip(found.rows, _names(found, x), strict=True):
            place, number, numbered = _place(row, x), 1, name
            while place in methods[numbered]:
                number += 1
                numbered = f"{name} ({number})"
            methods[numbered][place] = row
        return cls(found, x, metric, dict(methods))

    @property
    def places(self) -> list[Any]:
        found = list(dict.fromkeys(place for rows in self.methods.values() for place in rows))
        return sorted(found) if self.is_numeric else found

    @property
    def is_numeric(self) -> bool:
        return all(type(x) in (int, float) for rows in self.methods.values() for x in rows)

    @property
    def metric_name(self) -> str:
        name = self.metric.replace("_", " ").capitalize().replace("Auc", "AUC")
        return f"{name}, %" if METRICS[self.metric] == 100 else name

    @property
    def accounting(self) -> str:
        finite = (x.guarantee for x in self.found.rows if math.isfinite(x.guarantee.epsilon))
        return "; ".join(sorted({f"δ = {each.delta}, {each.accountant}" for each in finite}))


def _place(row: RowResult, x: str) -> Any:
    if x != EPSILON:
        value = row.settings.get(x)
        return value if type(value) in (int, float) else str(value)
    epsilon = row.guarantee.epsilon
    if not 0 < epsilon < math.inf:
        return epsilon
    # Rounded up to three digits, which also brings a solved 0.9998 to the 1 that was asked for.
    unit = 10.0 ** (math.floor(math.log10(epsilon)) - 2)
    asked = row.settings.get(EPSILON)
    is_solved = asked is not None and 0.99 * asked <= epsilon <= asked
    return asked if is_solved else float(f"{math.ceil(epsilon / unit) * unit:.3g}")


def _names(found: SweepResult, x: str) -> list[str]:
    """A row's own label, and as few of the varying settings as tell it from the others."""
    ignored = {x, "privacy.mode"} | (
        {EPSILON, "privacy.noise_multiplier"} if x == EPSILON else set()
    )
    varying = [name for name in found.varying_settings if name not in ignored]
    names = []
    for row in found.rows:
        peers = [each for each in found.rows if each.name == row.name]
        told = [
            f"{name.rpartition('.')[2]}={row.settings[name]}"
            for name in varying
            if name in row.cell and row.settings.get(name) is not None and _differ(peers, name)
        ]
        mode = {"none": "non-private", "clip_only": "no noise"}.get(
            row.settings.get("privacy.mode", "")
        )
        # A label that every row has tells nothing, unless there is nothing else to show.
        label = [] if told and len(peers) == len(found.rows) else [row.name]
        names.append(", ".join(label + told + row.remarks + ([mode] if mode else [])))
    return names


def _differ(rows: list[RowResult], name: str) -> bool:
    return len({repr(row.settings.get(name)) for row in rows}) > 1
