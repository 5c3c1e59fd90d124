"""The third stage: the model for that data, which of its weights train, and where they start."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from jax_privacy import files
from jax_privacy.core.plan import Plan
from jax_privacy.core.recipe import State
from jax_privacy.data import doubts
from jax_privacy.models.architecture import Arrays
from jax_privacy.models.lora import Lora
from jax_privacy.models.model import Model
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.settings.hooks import in_use as hooks_in_use
from jax_privacy.stages import (
    code_fingerprints,
    from_config,
    hook_trials,
    planning,
    starting_weights,
)
from jax_privacy.stages.data import Asked, Data
from jax_privacy.stages.hooks import Hooks

# A user's code is tried and fingerprinted before there is a plan, and so with this one.
_ANY_PLAN = Plan(10_000, 100, 1000, 1.0, 1.0, 1e-5)


@dataclasses.dataclass(frozen=True)
class Network:
    """Each part is made when it is first wanted, since tracing a model takes a while."""

    data: Data

    @classmethod
    def of(cls, asked: Asked) -> "Network":
        return cls(Data.of(asked))

    @property
    def config(self) -> ConfigDict:
        return self.data.config

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        data, given = self.data, self.data.pretrained
        return Blueprint(
            from_config.architecture(self.config, given, planning.takes_statistics(self.config)),
            data.classes,
            from_config.preprocessing(
                self.config, data.image_shape, given.statistics if given else None, data.slices
            ),
            data.task,
        )

    @functools.cached_property
    def model(self) -> Model:
        return self.blueprint.model()

    @functools.cached_property
    def chosen(self) -> frozenset[str]:
        """The weights that model.trainable names."""
        names = from_config.weight_names(self.config, "model.trainable", self.model)
        return frozenset(name for name in names if self.blueprint.architecture.is_trainable(name))

    @functools.cached_property
    def lora(self) -> Lora | None:
        rank = self.config.model.lora_rank
        return Lora.of(self.model, self.chosen, rank) if rank else None

    @functools.cached_property
    def adapted(self) -> Model:
        return self.model.wrapped(self.lora.around) if self.lora else self.model

    @property
    def trainable(self) -> frozenset[str]:
        if not self.lora:
            return self.chosen
        factors = self.adapted.shapes.keys() - self.model.shapes.keys()
        return self.chosen & {*self.model.head_names} | factors

    def starting_weights(self) -> Arrays:
        """The whole model's, before anything is measured."""
        given, new_head = self.data.pretrained, self.config.model.new_head
        if given and given.architecture:
            return starting_weights.for_model(given, self.blueprint, self.model, new_head)
        seed, architecture = self.config.seed, self.blueprint.architecture
        fixed = architecture.fixed_weights(seed, self.blueprint.preprocessing.image_shape)
        weights = self.model.initial_weights(seed) | fixed
        if given is None:
            return weights
        return weights | starting_weights.own(given, self.config, self.blueprint, self.model)

    @property
    def origin(self) -> str:
        """Where any pretrained weights and the head come from, in words."""
        given = self.data.pretrained
        return (
            starting_weights.in_words(given, self.config, self.blueprint, self.model)
            if given
            else ""
        )

    @functools.cached_property
    def doubts(self) -> list[str]:
        """All the reasons to refuse a new run."""
        of_hooks = hook_trials.mistakes(*self._for_hooks) if hooks_in_use(self.config) else ()
        return [*self.data.doubts, *of_hooks]

    def refuse_doubts(self) -> None:
        doubts.refuse(() if self.data.asked.kept else self.doubts)

    @functools.cached_property
    def fingerprints(self) -> dict[str, Any]:
        """What must stay the same for a run to resume, beyond its settings."""
        given, transform = self.data.pretrained, self.config.optimizer.transform
        inputs = given and {"statistics": given.statistics, "classes": given.classes}
        found = {
            "training data": self.data.fingerprint,
            "classes": list(self.data.classes),
            "pretrained weights": given and starting_weights.sha256(given),
            "pretrained weights' inputs and classes": inputs and files.json_sha256(inputs),
        }
        if self.config.model.function:
            found |= code_fingerprints.model(self.model)
        if hooks_in_use(self.config):
            found |= code_fingerprints.hooks(hook_trials.trials(*self._for_hooks))
        if transform is not None:
            found |= code_fingerprints.optimizer(self._optimizer, self._trainable_shapes)
        return found

    @functools.cached_property
    def hooks(self) -> Hooks:
        """Until a recipe shows them its own state, they see a made-up one."""

        @functools.cache
        def state() -> State:
            generator = np.random.default_rng(0)
            weights = {
                name: generator.standard_normal(like.shape, np.float32) / 10
                for name, like in self._trainable_shapes.items()
            }
            with jax.core.eval_context():
                return State(np.int32(1), weights, {}, self._optimizer.init(weights), {})

        return Hooks(self.config, state)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return from_config.transformation(self.config, _ANY_PLAN)

    @property
    def _trainable_shapes(self) -> dict[str, Any]:
        return {name: self.adapted.shapes[name] for name in sorted(self.trainable)}

    @property
    def _for_hooks(self) -> tuple[Hooks, Model, int]:
        return self.hooks, self.model, len(self.data.gate.record_shapes.labels)
