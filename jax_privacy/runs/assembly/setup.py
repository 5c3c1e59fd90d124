"""Everything that a run needs, put together and checked before anything is compiled."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jax_privacy import files
from jax_privacy.data import dataset
from jax_privacy.data.augment import Views
from jax_privacy.data.dataset import Dataset, Loader
from jax_privacy.data.records import Records
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError
from jax_privacy.models import registry
from jax_privacy.models.model import Model
from jax_privacy.models.networks.scattering_nets import STATISTICS
from jax_privacy.models.pretrained import Pretrained
from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.secret import Secret
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.runs.assembly import (
    code_fingerprints,
    from_config,
    lineage,
    planning,
    starting_weights,
)
from jax_privacy.training import feature_statistics
from jax_privacy.training.features import CachedViews, FeatureCache
from jax_privacy.training.objective import Objective
from jax_privacy.training.recipe import Recipe


@dataclasses.dataclass
class Setup:
    """With a `features_folder`, a network with a fixed body trains its head on cached features."""

    config: ConfigDict
    features_folder: Path | None = None
    load_data: Loader = dataset.load

    @functools.cached_property
    def pretrained(self) -> Pretrained | None:
        return starting_weights.load(self.config)

    @functools.cached_property
    def data_settings(self) -> DataSettings:
        settings = DataSettings.of(self.config)
        if self.pretrained and not settings.channels:
            settings = dataclasses.replace(settings, channels=self.pretrained.channels)
        return settings

    @functools.cached_property
    def data(self) -> Dataset:
        return self.load_data(self.data_settings)

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        given = self.pretrained
        return Blueprint(
            from_config.architecture(self.config, given.architecture if given else {}),
            self.data.classes,
            from_config.preprocessing(
                self.config, self.data.image_shape, given.statistics if given else None
            ),
            self.config.model.function,
        )

    @functools.cached_property
    def model(self) -> Model:
        return self.blueprint.model()

    @functools.cached_property
    def train_split(self) -> Split:
        return self._as_trained(self.data.train, self.config.augment.flip)

    @functools.cached_property
    def evaluation_split(self) -> Split | None:
        return (
            None if self.data.evaluation is None else self._as_trained(self.data.evaluation, False)
        )

    @property
    def caches_features(self) -> bool:
        return self._halves is not None

    def keep_copies(self) -> None:
        """For a run that began so. Call it before any record is made."""
        self.data = dataclasses.replace(self.data, train=self.data.listed, merges_copies=False)

    def records(self) -> Records:
        return Records(self.train_split, self.config.data.images_per_group)

    def solve(self) -> Plan:
        return planning.solved_plan(self.config, len(self._image_records))

    def require_sound_parent(self) -> None:
        lineage.require_same_records(self.config, self.data)
        lineage.require_unseen(self.config, self.data_settings, lambda _: self.data)

    @functools.cached_property
    def fingerprints(self) -> dict[str, Any]:
        """What must stay the same for a run to resume, beyond its settings."""
        given, transform = self.pretrained, self.config.optimizer.transform
        inputs = given and {"statistics": given.statistics, "classes": given.classes}
        found = {
            "training data": self.data.listed.fingerprint[:32],
            "classes": list(self.data.classes),
            "pretrained weights": given and starting_weights.sha256(given),
            "pretrained weights' inputs and classes": inputs and files.json_sha256(inputs),
        }
        if self.config.model.function:
            found |= code_fingerprints.model(self.model)
        if transform is not None:
            shapes = {name: self.model.shapes[name] for name in self._trainable}
            found |= code_fingerprints.optimizer(transform, shapes)
        return found

    def recipe(self, plan: Plan) -> Recipe:
        config, augment = self.config, self.config.augment
        views: Views = from_config.augmentation(config, self.blueprint.preprocessing)
        record = self._image_records.shapes
        model = self.model
        if self._halves:
            model = self._halves[1]
            views = CachedViews(augment.multiplicity if augment.flip else 1, augment.flip)
            shape = (self._image_records.slots, 1 + augment.flip, *model.input_shape)
            record = record._replace(inputs=jax.ShapeDtypeStruct(shape, np.float32))
        elif self._needs_statistics:
            raise UserError(
                "model.feature_statistics needs cached features: one host, no augment.crop_padding "
                "and no data.loaded_size. Change those, or set it to none."
            )
        if self.pretrained:
            self._whole_start()
        return Recipe(
            plan,
            Objective(model, views, config.training.precision),
            from_config.transformation(config, plan),
            config.training.ema_decay,
            self._trainable,
            record,
        )

    def initial_weights(self, plan: Plan, secret: Secret) -> dict[str, np.ndarray]:
        """Those of the model that is trained, which may be only a head."""
        weights = self._whole_start()
        if self._needs_statistics:
            kind = self.config.model.feature_statistics
            weights |= feature_statistics.measure(kind, self.records(), plan, secret)
        return {name: weights[name] for name in self._halves[1].shapes} if self._halves else weights

    def fixed_body(self) -> dict[str, np.ndarray]:
        """The weights behind the cached features, which a release needs as well."""
        if not self._halves:
            return {}
        weights = self._whole_start()
        return {name: weights[name] for name in self._halves[0].shapes}

    def _whole_start(self) -> dict[str, np.ndarray]:
        if self.pretrained is None:
            return self.model.initial_weights(self.config.seed)
        is_changed = self.blueprint.architecture.get("normalise_features", False) != (
            self.pretrained.architecture.get("normalise_features", False)
        )
        new_head = self.config.model.new_head or is_changed
        return starting_weights.fitted(self.pretrained, self.model, self.data.classes, new_head)

    @property
    def _needs_statistics(self) -> bool:
        return planning.takes_statistics(self.config)

    @functools.cached_property
    def _image_records(self) -> Records:
        return Records(self.data.train, self.config.data.images_per_group)

    @functools.cached_property
    def _trainable(self) -> frozenset[str]:
        names = from_config.trainable_names(self.config.model.trainable, self.model)
        return frozenset(name for name in names if not name.startswith(STATISTICS))

    @functools.cached_property
    def _halves(self) -> tuple[Model, Model] | None:
        """The feature extractor and the head, if the features can be computed once."""
        network: Any = self.blueprint.network
        inputs = self.blueprint.preprocessing
        is_cropped = self.config.augment.crop_padding or inputs.size != inputs.loaded_size
        alone = jax.process_count() == 1
        if not (self.features_folder and alone and hasattr(network, "features")) or is_cropped:
            return None
        if (
            self.config.model.trainable == "all"
            and self.blueprint.architecture["name"] != "scattering"
        ):
            return None
        extractor = Model(network.features, inputs.input_shape)
        if self._trainable & extractor.shapes.keys():
            return None
        return extractor, Model(network.head, extractor.output_shape)

    def _as_trained(self, split: Split, flip: bool) -> Split:
        if not self._halves:
            return split
        assert self.features_folder is not None
        blueprint = self.blueprint
        cache = FeatureCache(
            self.features_folder,
            self._halves[0],
            self.fixed_body(),
            blueprint.preprocessing,
            registry.body_of(blueprint.architecture),
        )
        return cache.features_of(split, flip)
