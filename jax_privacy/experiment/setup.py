"""Everything that a run needs, put together and checked before anything is compiled."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jax_privacy.data import dataset
from jax_privacy.data.dataset import Dataset, Split
from jax_privacy.data.records import Records
from jax_privacy.experiment import building, planning
from jax_privacy.experiment.building import Blueprint
from jax_privacy.models.model import Model
from jax_privacy.privacy.plan import Plan
from jax_privacy.training.objective import Objective
from jax_privacy.training.recipe import Recipe


@dataclasses.dataclass
class Setup:
    config: ConfigDict

    @functools.cached_property
    def data(self) -> Dataset:
        return dataset.load(planning.data_settings(self.config))

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        return Blueprint(
            building.architecture(self.config),
            self.data.classes,
            building.preprocessing(self.config, self.data.image_shape),
            self.config.model.function,
        )

    @functools.cached_property
    def model(self) -> Model:
        return self.blueprint.model()

    def solve(self) -> Plan:
        return planning.solved_plan(self.config, len(self.records(self.data.train)))

    def records(self, split: Split) -> Records:
        return Records(split, self.config.data.images_per_group)

    def fingerprints(self) -> dict[str, Any]:
        """What must stay the same for a run to resume, beyond its settings."""
        return {
            "training data": self.data.train.fingerprint[:16],
            "classes": list(self.data.classes),
        }

    def initial_weights(self) -> dict[str, np.ndarray]:
        return self.model.initial_weights(self.config.seed)

    def recipe(self, plan: Plan) -> Recipe:
        config = self.config
        views = building.augmentation(config, self.blueprint.preprocessing)
        record = self.records(self.data.train).empty(1)
        return Recipe(
            plan,
            Objective(self.model, views, config.training.precision),
            building.transformation(config, plan),
            config.training.ema_decay,
            building.trainable_names(config.model.trainable, self.model),
            jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), record),
        )
