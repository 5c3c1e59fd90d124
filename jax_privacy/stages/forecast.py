"""What a run can be expected to give, said before anything is spent. All of it is an estimate."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jax_privacy.core import held_out
from jax_privacy.core.accounting import sigma_for
from jax_privacy.core.plan import Plan
from jax_privacy.data.dataset import ClassSize
from jax_privacy.measuring import intervals
from jax_privacy.tasks.quality import TOO_FEW

# A class is learned once its records are this many times the noise of the whole plan, and this
# many at any ε. Both were fitted to heads on pretrained features: see docs/results.md.
_RECORDS_PER_NOISE, _FEWEST_RECORDS = 30, 10
_TYPICAL_RATE = 0.8
# How much noisier a count of the tally is than the whole plan, for two classes and for more.
_NOISE_OF_A_COUNT = (1.6, 2.6)
_EPSILONS = (0.5, 1, 2, 3, 4, 6, 8, 10, 16)


@dataclasses.dataclass(frozen=True)
class Forecast:
    plan: Plan
    classes: Sequence[ClassSize]

    @classmethod
    def of(cls, plan: Plan, classes: Sequence[ClassSize]) -> "Forecast | None":
        """None for public data, whose classes are not counted, and for a run without noise."""
        return cls(plan, classes) if classes and plan.noise_multiplier and plan.steps else None

    @property
    def needed(self) -> int:
        noise = held_out.noise_of(self.plan.own_events).deviation
        return max(math.ceil(_RECORDS_PER_NOISE * noise), _FEWEST_RECORDS)

    @property
    def too_small(self) -> list[ClassSize]:
        needed = self.needed
        return sorted((x for x in self.classes if x.trained < needed), key=lambda x: x.trained)

    def in_a_line(self) -> str:
        small = self.too_small
        if not small:
            return f"every class has the {self.needed:,} records that it needs (an estimate)"
        names = ", ".join(repr(each.name) for each in small[:5])
        more = f" and {len(small) - 5:,} more" * (len(small) > 5)
        return (
            f"too few records to learn {names}{more} at this ε, which needs about "
            f"{self.needed:,} each (an estimate)"
        )

    def in_full(self) -> str:
        assumption = "That assumes pretrained features; training from scratch needs far more."
        lines = [f"Forecast: {self.in_a_line()}.", assumption, *self._help(), *self._widths()]
        return "\n".join(lines)

    def _widths(self) -> list[str]:
        if not self.plan.scores_held_out:
            return []
        noise = held_out.noise_of(self.plan.own_events)
        covariance = (noise.deviation * _NOISE_OF_A_COUNT[len(self.classes) > 2]) ** 2 * np.eye(2)

        def width(records: int) -> str:
            counts = records * np.array([1 - _TYPICAL_RATE, _TYPICAL_RATE])
            found = intervals.share(counts, covariance, noise.weight_variance)
            half = 50 * (found.high - found.low)
            return f"as “{TOO_FEW}”" if found.is_mostly_noise else f"to about ±{half:.0f} points"

        rarest = min(self.classes, key=lambda each: each.held_out)
        return [
            f"The release will give the accuracy {width(sum(x.held_out for x in self.classes))}, "
            f"and the sensitivity to {rarest.name!r} {width(rarest.held_out)}. A larger "
            "data.holdout makes both more exact."
        ]

    def _help(self) -> list[str]:
        if not (small := self.too_small):
            return []
        times = self.needed / max(small[0].trained, 1)
        ways = [f"{times:.1f} times as many records of {small[0].name!r}"]
        ways += ["fewer classes, by merging the small ones"] * (len(self.classes) > 2)
        now = sigma_for(self.plan.epsilon, self.plan.delta)
        enough = (x for x in _EPSILONS if sigma_for(x, self.plan.delta) * times <= now)
        if small[0].trained >= _FEWEST_RECORDS and (epsilon := next(enough, None)):
            ways.append(f"privacy.epsilon={epsilon:g}")
        return [f"What would help: {'; or '.join(ways)}."]
