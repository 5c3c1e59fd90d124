"""How batches are drawn, how their noise is correlated, and what the accountant is told of it.

The three must agree, so one object holds them all. It takes its numbers from the plan.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np

from jax_privacy.core.accounting import Event
from jax_privacy.core.secret import Secret
from jax_privacy.errors import UserError

_NOISE_BLOCK = 1 << 16
# Each update from which a multiple holds, with that multiple.
Schedule = tuple[tuple[int, float], ...]


class Numbers(Protocol):
    """What a mechanism reads of the plan: N, B and σ."""

    @property
    def num_examples(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    @property
    def noise_multiplier(self) -> float: ...


class Mechanism(Protocol):
    """Each is a pure function of its arguments, so that a resumed run draws the same again."""

    # Its "sampling" in a privacy statement.
    name: ClassVar[str]

    @property
    def coefficients(self) -> np.ndarray:
        """With unit norm. An update's noise nₜ solves Σⱼ cⱼ nₜ₋ⱼ = zₜ, where zₜ is `noise`'s."""

    def batch_size(self, plan: Numbers, step: int) -> int:
        """The expected size, by which that update's sum is divided."""

    def noise_multiplier(self, plan: Numbers, step: int) -> float:
        """The standard deviation of that update's draw."""

    def examples(self, plan: Numbers, steps: int) -> int:
        """The sum of the expected sizes of the first `steps` batches."""

    def sample(self, plan: Numbers, secret: Secret, step: int, records: int) -> np.ndarray:
        """The batch, as increasing indices below `records`. No record affects another's chance."""

    def events(self, plan: Numbers, steps: int) -> tuple[Event, ...]:
        """Events whose composition is no more private than the first `steps` noisy sums."""


def noise(sigma: float, secret: Secret, step: int, size: int) -> np.ndarray:
    """`size` independent float32 values, for a sum that one record moves by at most 1 in L2."""
    # Drawn in float64. JAX's float32 sampler has only 2²³ values, and none beyond 5.42.
    values = np.zeros(size, np.float32)
    if sigma > 0:
        generator = secret.generator("noise", step)
        for start in range(0, size, _NOISE_BLOCK):
            block = values[start : start + _NOISE_BLOCK]
            block[:] = sigma * generator.standard_normal(block.size)
    return values


def _multiple(schedule: Schedule, step: int) -> float:
    return [1.0, *(x for start, x in schedule if start <= step)][-1]


def _joins(plan: Numbers, secret: Secret, step: int, records: int, expected: int) -> np.ndarray:
    """True for each record with probability exactly `expected`/N."""
    tickets = secret.generator("sampling", step).integers(plan.num_examples, size=records)
    return np.asarray(tickets < expected)


@dataclasses.dataclass(frozen=True)
class PoissonGaussian:
    """DP-SGD: each record joins with probability B/N, and the noise is independent.

    From each update in `schedule`, B is that multiple of the plan's, and at most N. From each in
    `noise_schedule`, so is σ.
    """

    name: ClassVar[str] = "poisson"
    coefficients: ClassVar[np.ndarray] = np.ones(1)

    schedule: Schedule = ()
    noise_schedule: Schedule = ()

    def batch_size(self, plan: Numbers, step: int) -> int:
        size = round(_multiple(self.schedule, step) * plan.batch_size)
        return min(max(size, 1), plan.num_examples)

    def noise_multiplier(self, plan: Numbers, step: int) -> float:
        return _multiple(self.noise_schedule, step) * plan.noise_multiplier

    def examples(self, plan: Numbers, steps: int) -> int:
        return sum(size * length for size, _, length in self._stretches(plan, steps))

    def sample(self, plan: Numbers, secret: Secret, step: int, records: int) -> np.ndarray:
        return np.flatnonzero(_joins(plan, secret, step, records, self.batch_size(plan, step)))

    def events(self, plan: Numbers, steps: int) -> tuple[Event, ...]:
        return tuple(
            Event("training", size / plan.num_examples, sigma, length)
            for size, sigma, length in self._stretches(plan, steps)
        )

    def _stretches(self, plan: Numbers, steps: int) -> list[tuple[int, float, int]]:
        """Each batch size and σ, and for how many updates they hold."""
        starts = {start for start, _ in self.schedule + self.noise_schedule if start < steps}
        return [
            (self.batch_size(plan, start), self.noise_multiplier(plan, start), end - start)
            for start, end in itertools.pairwise([*sorted({0, *starts}), steps])
        ]


@dataclasses.dataclass(frozen=True)
class Banded:
    """Noise that partly cancels over `bands` updates (Choquette-Choo et al. 2023).

    Each record is in one of that many cohorts, which take turns. So its gradients are too far apart
    to share any noise, and each of its turns is one step of DP-SGD at that many times the rate.
    """

    name: ClassVar[str] = "cyclic poisson"

    bands: int

    @property
    def coefficients(self) -> np.ndarray:
        """Those of the square root of the running sum."""
        values = np.cumprod([1.0, *(1 - 1 / (2 * j) for j in range(1, self.bands))])
        return np.asarray(values / np.linalg.norm(values))

    def batch_size(self, plan: Numbers, step: int) -> int:
        return plan.batch_size

    def noise_multiplier(self, plan: Numbers, step: int) -> float:
        return plan.noise_multiplier

    def examples(self, plan: Numbers, steps: int) -> int:
        return plan.batch_size * steps

    def cohorts(self, secret: Secret, records: int) -> np.ndarray:
        """Drawn for each record alone. Equal shares would let one record move another's."""
        return secret.generator("cohorts", 0).integers(self.bands, size=records)

    def sample(self, plan: Numbers, secret: Secret, step: int, records: int) -> np.ndarray:
        has_turn = self.cohorts(secret, records) == step % self.bands
        joins = _joins(plan, secret, step, records, self.bands * plan.batch_size)
        return np.flatnonzero(has_turn & joins)

    def events(self, plan: Numbers, steps: int) -> tuple[Event, ...]:
        if not 1 <= self.bands <= plan.num_examples // plan.batch_size:
            raise UserError(
                f"privacy.bands is {self.bands}. It must be at most N/B, which is "
                f"{plan.num_examples // plan.batch_size:,}."
            )
        rate = self.bands * plan.batch_size / plan.num_examples
        return (Event("training", rate, plan.noise_multiplier, -(-steps // self.bands)),)


def of(
    schedule: Sequence[Sequence[float]] = (),
    bands: int = 1,
    noise_schedule: Sequence[Sequence[float]] = (),
) -> Mechanism:
    both = (tuple((int(at), float(x)) for at, x in each) for each in (schedule, noise_schedule))
    return Banded(bands) if bands > 1 else PoissonGaussian(*both)
