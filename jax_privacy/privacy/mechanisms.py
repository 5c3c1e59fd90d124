"""How batches are drawn, how their sums are noised, and what the accountant is told of it.

The three must agree, so one object holds them all. It takes its numbers from the plan.
"""

import dataclasses
from typing import ClassVar, Protocol

import numpy as np

from jax_privacy.privacy.accounting import Event
from jax_privacy.privacy.secret import Secret

_NOISE_BLOCK = 1 << 16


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

    def sample(self, plan: Numbers, secret: Secret, step: int, records: int) -> np.ndarray:
        """The batch, as increasing indices below `records`. No record affects another's chance."""

    def noise(self, plan: Numbers, secret: Secret, step: int, size: int) -> np.ndarray:
        """`size` float32 values to add to a sum that one record moves by at most 1 in L2."""

    def events(self, plan: Numbers, steps: int) -> tuple[Event, ...]:
        """Events whose composition is no more private than the first `steps` noisy sums."""


@dataclasses.dataclass(frozen=True)
class PoissonGaussian:
    """DP-SGD: each record joins with probability exactly B/N, and the noise is independent."""

    name: ClassVar[str] = "poisson"

    def sample(self, plan: Numbers, secret: Secret, step: int, records: int) -> np.ndarray:
        tickets = secret.generator("sampling", step).integers(plan.num_examples, size=records)
        return np.flatnonzero(tickets < plan.batch_size)

    def noise(self, plan: Numbers, secret: Secret, step: int, size: int) -> np.ndarray:
        # Drawn in float64. JAX's float32 sampler has only 2²³ values, and none beyond 5.42.
        noise = np.zeros(size, np.float32)
        if plan.noise_multiplier > 0:
            generator = secret.generator("noise", step)
            for start in range(0, size, _NOISE_BLOCK):
                block = noise[start : start + _NOISE_BLOCK]
                block[:] = plan.noise_multiplier * generator.standard_normal(block.size)
        return noise

    def events(self, plan: Numbers, steps: int) -> tuple[Event, ...]:
        rate = plan.batch_size / plan.num_examples
        return (Event("training", rate, plan.noise_multiplier, steps),)


MECHANISMS: dict[str, Mechanism] = {each.name: each for each in (PoissonGaussian(),)}
