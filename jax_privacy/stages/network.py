"""The third stage: the model for that data, which of its weights train, and where they start."""

import dataclasses
import functools
from typing import Any

from ml_collections import ConfigDict

from jax_privacy import files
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
        names = from_config.trainable_names(self.config.model.trainable, self.model)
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
        if (given := self.data.pretrained) is None:
            seed, model = self.config.seed, self.model
            fixed = self.blueprint.architecture.fixed_weights(
                seed, self.blueprint.preprocessing.image_shape
            )
            return model.initial_weights(seed) | fixed
        new_head = self.config.model.new_head
        return starting_weights.for_model(given, self.blueprint, self.model, new_head)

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
            found |= code_fingerprints.hooks(*self._for_hooks)
        if transform is not None:
            found |= code_fingerprints.optimizer(transform, self._for_hooks[2])
        return found

    @property
    def _for_hooks(self) -> tuple[Hooks, Model, dict[str, Any], int]:
        """The hooks, and the shapes of all that they are given."""
        shapes = {name: self.adapted.shapes[name] for name in self.trainable}
        return Hooks(self.config), self.model, shapes, len(self.data.gate.record_shapes.labels)
