"""What a run trains, and the state that it carries from one update to the next."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jax_privacy.core import clipping
from jax_privacy.core.plan import Plan
from jax_privacy.data.batch import Batch
from jax_privacy.models.model import Model, Weights
from jax_privacy.training.clipping_rules import Rule, flat
from jax_privacy.training.objective import Objective


class State(NamedTuple):
    """`weights` and their moving `average` are the trainable ones; `step` counts updates done."""

    step: Any
    weights: Weights
    average: Weights
    optimizer: Any
    frozen: Weights
    # C, where it adapts.
    clip_norm: Any = None

    @property
    def last(self) -> Weights:
        return {**self.frozen, **self.weights}

    @property
    def released(self) -> Weights:
        return {**self.last, **self.average}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides what an update computes. `record` has the shapes of a single record."""

    plan: Plan
    objective: Objective
    optimizer: optax.GradientTransformation
    ema_decay: float
    trainable: frozenset[str]
    record: Batch
    clipping_rule: Rule = flat
    # For this many updates, only the head is trained.
    head_steps: int = 0
    # If set, the model is this one, which nothing trains, and then the head's matrix and bias.
    before_dense: Model | None = None
    # Whether that matrix is stored as (classes, features).
    dense_is_transposed: bool = False
    record_gradient: clipping.RecordGradient | None = None
    # Gives the recipe whose hooks are shown that state, all of which ε covers.
    showing: Callable[["Recipe", State], "Recipe"] | None = None

    def at(self, state: State) -> "Recipe":
        return self.showing(self, state) if self.showing else self

    def clip_norm(self, state: State) -> Any:
        return state.clip_norm if self.plan.clip_quantile else self.plan.clip_norm

    @property
    def has_outer_product_gradients(self) -> bool:
        """Whether a record's gradient is its one input times the gradient of its logits."""
        is_plain = self.clipping_rule is flat and self.objective.precision == "float32"
        is_whole = self.trainable == self.head and len(self.head) == 2 and not self.record_gradient
        return bool(self.before_dense) and is_plain and is_whole and self.views_per_record == 1

    @property
    def is_unclipped(self) -> bool:
        """Whether a step needs only the gradient of its records' summed loss."""
        return self.plan.clip_norm is None and not (self.head_steps or self.record_gradient)

    @property
    def head(self) -> frozenset[str]:
        return self.trainable & {*self.objective.model.head_names}

    @functools.cached_property
    def views_per_record(self) -> int:
        return int(self.record.labels.shape[0]) * self.objective.views_per_image(self.record)

    def initial_state(self, start: Weights) -> State:
        weights = {name: start[name] for name in sorted(self.trainable)}
        frozen = {name: value for name, value in start.items() if name not in self.trainable}
        average = dict(weights) if self.ema_decay else {}
        clip_norm = np.float32(self.plan.clip_norm) if self.plan.clip_quantile else None
        return State(np.int32(0), weights, average, self.optimizer.init(weights), frozen, clip_norm)

    @functools.cached_property
    def state_shapes(self) -> State:
        shapes: State = jax.eval_shape(self.initial_state, self.objective.model.shapes)
        return shapes

    @property
    def trainable_size(self) -> int:
        return sum(like.size for like in self.state_shapes.weights.values())

    @property
    def noise_size(self) -> int:
        return self.trainable_size + bool(self.plan.clip_quantile)
