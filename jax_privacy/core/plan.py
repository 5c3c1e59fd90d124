"""The one object that the sampler, the clipping, the noise and the accountant all read."""

import dataclasses
import functools
import math
import numbers
from typing import Any, NotRequired, cast

import numpy as np

from jax_privacy.core import mechanisms
from jax_privacy.core.accounting import (
    Event,
    Guarantee,
    GuaranteeJson,
    Selection,
    Spend,
    account,
    check_accounting,
    spend_as_json,
    spend_from_json,
)
from jax_privacy.core.mechanisms import Mechanism, PoissonGaussian, Schedule
from jax_privacy.core.secret import Secret
from jax_privacy.errors import UserError

# Within this range, what float32 loses in squaring a gradient is far below the clip norm.
CLIP_NORM_RANGE = (1e-9, 1e9)
# With adaptive clipping, a record adds this to one more entry of the noisy sum if its gradient is
# within C, and takes it away if not.
VOTE = 0.2
# The name of the event for a noisy N, and what a parent's events have before their names.
RECORD_COUNT, PARENT = "record count", "parent model's "


class PlanJson(GuaranteeJson):
    noise_multiplier: float
    clip_norm: float | None
    steps: int
    batch_size: int
    num_examples: int
    sampling_rate: float
    # The fields of each of `Plan.others`.
    other_mechanisms: list[dict[str, Any]]
    batch_schedule: NotRequired[list[list[float]]]
    noise_schedule: NotRequired[list[list[float]]]
    clip_quantile: NotRequired[float]
    bands: NotRequired[int]
    selection: NotRequired[dict[str, Any]]
    rounds_noise: NotRequired[bool]
    scores_held_out: NotRequired[bool]


@dataclasses.dataclass(frozen=True)
class Plan:
    """A whole training run, as the accountant sees it. An invalid plan cannot be made.

    Training by it is (ε, δ)-differentially private for adding or removing one record, with N
    public. `others` are the further releases that the result depends on; ε covers them too.
    With a `selection`, the run is the one that it picked, and ε is that of the whole search.
    """

    num_examples: int
    batch_size: int
    steps: int
    noise_multiplier: float
    clip_norm: float | None
    delta: float
    accountant: str = "pld"
    others: tuple[Spend, ...] = ()
    mechanism: Mechanism = dataclasses.field(default_factory=PoissonGaussian)
    selection: Selection | None = None
    # Whether each noisy sum is rounded to its `grid`.
    rounds_noise: bool = False
    # Whether the held-out records are scored once, under the same `own_events`.
    scores_held_out: bool = False
    # If set, `clip_norm` is only where C starts, and it follows this quantile of the norms.
    clip_quantile: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.num_examples, numbers.Integral) and self.num_examples >= 1):
            raise UserError(f"data.num_examples is {self.num_examples}. It must be 1 or more.")
        if not (
            isinstance(self.batch_size, numbers.Integral)
            and 1 <= self.batch_size <= self.num_examples
        ):
            raise UserError(
                f"training.batch_size is {self.batch_size}. It must lie between 1 and the "
                f"number of training records, {self.num_examples:,}."
            )
        low, high = CLIP_NORM_RANGE
        if self.clip_norm is None:
            if self.noise_multiplier != 0:
                raise UserError("Noise without clipping protects nothing. Set privacy.clip_norm.")
        elif not low <= self.clip_norm <= high:
            raise UserError(
                f"privacy.clip_norm is {self.clip_norm}. It must lie between {low:g} and {high:g}."
            )
        _ = self.update_events  # Checks σ and the steps.
        check_accounting(self.delta, self.accountant)
        if self.selection and self.own_events not in self.selection.candidates:
            raise UserError("The run is not one of the candidates that it was selected from.")

    @property
    def sampling_rate(self) -> float:
        return self.batch_size / self.num_examples

    @property
    def schedule(self) -> Schedule:
        return getattr(self.mechanism, "schedule", ())

    @property
    def noise_schedule(self) -> Schedule:
        return getattr(self.mechanism, "noise_schedule", ())

    @property
    def bands(self) -> int:
        return len(self.mechanism.coefficients)

    def batch_size_at(self, step: int) -> int:
        return self.mechanism.batch_size(self, step)

    def noise_multiplier_at(self, step: int) -> float:
        return self.mechanism.noise_multiplier(self, step)

    @property
    def examples(self) -> int:
        """The expected number, over all the updates."""
        return self.mechanism.examples(self, self.steps)

    @property
    def update_events(self) -> tuple[Event, ...]:
        """A gradient and its vote come from one sample, and so are one longer vector."""
        length = math.hypot(1, VOTE) if self.clip_quantile else 1
        return tuple(
            dataclasses.replace(each, noise_multiplier=each.noise_multiplier / length)
            for each in self.mechanism.events(self, self.steps)
        )

    @property
    def events(self) -> tuple[Spend, ...]:
        if self.selection:
            return (*self.prior_events, self.selection)
        return (*self.others, *self.update_events)

    @property
    def prior_events(self) -> tuple[Spend, ...]:
        """What was spent before the run was planned, which the runs of a search share."""
        return tuple(x for x in self.others if x.name == RECORD_COUNT or x.name.startswith(PARENT))

    @property
    def new_events(self) -> tuple[Spend, ...]:
        """All but those of the parent model."""
        return tuple(each for each in self.events if not each.name.startswith(PARENT))

    @property
    def own_events(self) -> tuple[Event, ...]:
        """The updates and the statistics of this one run."""
        own = [x for x in self.others if isinstance(x, Event) and x not in self.prior_events]
        return (*own, *self.update_events)

    @property
    def hides_size(self) -> bool:
        return any(each.name == RECORD_COUNT for each in self.others)

    @functools.cached_property
    def guarantee(self) -> Guarantee:
        return account(self.events, self.delta, self.accountant)

    @property
    def epsilon(self) -> float:
        return self.guarantee.epsilon

    def guarantee_after(self, steps: int) -> Guarantee:
        return dataclasses.replace(self, steps=steps).guarantee

    def sample(self, secret: Secret, step: int, records: int) -> np.ndarray:
        self.require_step(step)
        return self.mechanism.sample(self, secret, step, records)

    def noise(self, secret: Secret, step: int, size: int) -> np.ndarray:
        """That update's own draw. With bands, `NoiseSupply` mixes earlier ones into it."""
        self.require_step(step)
        return mechanisms.noise(self.noise_multiplier_at(step), secret, step, size)

    def grid(self, noise_multiplier: float) -> float:
        """The power of two to which a sum with that noise is rounded, or 0 if it is not.

        A float's last bits show the sizes of the two numbers that were added, and so whether a
        record added anything. Rounding to about σ/1024 clears them, and costs no accuracy.
        """
        is_rounded = self.rounds_noise and noise_multiplier > 0
        return 2.0 ** (math.floor(math.log2(noise_multiplier)) - 10) if is_rounded else 0.0

    def require_step(self, step: int) -> None:
        """Randomness exists only for the updates that were paid for, numbered from 0."""
        if not 0 <= step < self.steps:
            raise IndexError(f"Update {step} lies outside the plan of {self.steps} updates.")

    def as_json(self) -> PlanJson:
        found: dict[str, Any] = {
            **self.guarantee.as_json(),
            "noise_multiplier": self.noise_multiplier,
            "clip_norm": self.clip_norm,
            "steps": self.steps,
            "batch_size": self.batch_size,
            "num_examples": self.num_examples,
            "sampling_rate": self.sampling_rate,
            "other_mechanisms": list(map(spend_as_json, self.others)),
        }
        optional = {
            "batch_schedule": list(map(list, self.schedule)),
            "noise_schedule": list(map(list, self.noise_schedule)),
            "clip_quantile": self.clip_quantile,
            "bands": self.bands > 1 and self.bands,
            "selection": self.selection and spend_as_json(self.selection),
            "rounds_noise": self.rounds_noise,
            "scores_held_out": self.scores_held_out,
        }
        return cast(PlanJson, found | {name: x for name, x in optional.items() if x})

    def as_stored(self) -> PlanJson:
        """With the accountant that was asked for, so that `from_json` gives this plan again."""
        return {**self.as_json(), "accountant": self.accountant}

    @classmethod
    def from_json(cls, record: PlanJson) -> "Plan":
        selection = spend_from_json(record["selection"]) if "selection" in record else None
        if isinstance(selection, Event):
            raise UserError("A plan's selection must list its candidates.")
        schedule = record.get("batch_schedule", ())
        return cls(
            record["num_examples"],
            record["batch_size"],
            record["steps"],
            record["noise_multiplier"],
            record["clip_norm"],
            record["delta"],
            record["accountant"],
            tuple(map(spend_from_json, record["other_mechanisms"])),
            mechanisms.of(schedule, int(record.get("bands", 1)), record.get("noise_schedule", ())),
            selection,
            bool(record.get("rounds_noise")),
            bool(record.get("scores_held_out")),
            float(record.get("clip_quantile", 0)),
        )
