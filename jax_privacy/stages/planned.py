"""The fourth stage: a network with its plan, checked before anything is compiled."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
import psutil
from ml_collections import ConfigDict

from jax_privacy import console, files
from jax_privacy.core.gate import Gate
from jax_privacy.core.plan import Plan
from jax_privacy.core.recipe import Recipe
from jax_privacy.data.augment import Augmentation
from jax_privacy.errors import UserError
from jax_privacy.measuring import feature_statistics
from jax_privacy.models.architecture import Arrays, BuiltIn
from jax_privacy.stages import from_config, pipelines, planning
from jax_privacy.stages.data import Asked
from jax_privacy.stages.network import Network
from jax_privacy.training.objective import Objective
from jax_privacy.tuning.memory import bytes_of_noise, gigabytes


@dataclasses.dataclass(frozen=True)
class Planned:
    network: Network
    plan: Plan
    # Cached features are whitened once, by `whitened`, and not in every update.
    whitens_once: bool = False

    @classmethod
    def of(cls, asked: Asked) -> "Planned":
        """For a look at a run that will not be released: any noisy count goes unpaid."""
        network = Network.of(asked)
        return cls(network, network.data.solve())

    @property
    def config(self) -> ConfigDict:
        return self.network.config

    @functools.cached_property
    def pipeline(self) -> pipelines.Pipeline:
        network, takes_statistics = self.network, planning.takes_statistics(self.config)
        blueprint, model = network.blueprint, network.model
        views = from_config.augmentation(self.config, blueprint.preprocessing)
        self._require_known_statistics()
        if takes_statistics and not self._features_folder:
            raise UserError(
                "model.feature_statistics needs cached features, and so one host. Set it to none."
            )
        if network.lora:
            return pipelines.EndToEnd(network.adapted, views, network.lora)
        is_fixed = pipelines.features_are_fixed(blueprint, views, network.chosen, model)
        # Hooks work on images, which then change at each update.
        if self._features_folder and is_fixed and not network.hooks.transforms:
            found = self._on_features(views)
            is_whitened = takes_statistics and self.config.model.feature_statistics == "whiten"
            return found.on_whitened(blueprint) if is_whitened and self.whitens_once else found
        return pipelines.EndToEnd(model, views)

    @functools.cached_property
    def recipe(self) -> Recipe:
        network, config, pipeline = self.network, self.config, self.pipeline
        if network.data.pretrained:
            network.starting_weights()  # Refuses weights that do not fit.
        record = pipeline.record(network.data.gate.record_shapes)
        if config.task.balance:
            record = record._replace(weights=jax.ShapeDtypeStruct((), np.float32))
        objective = Objective(
            pipeline.model,
            pipeline.views,
            config.training.precision,
            network.blueprint.task,
            config.task.label_smoothing,
        )
        found = Recipe(
            self.plan,
            objective,
            from_config.transformation(config, self.plan),
            config.training.ema_decay,
            network.trainable,
            record,
            head_steps=config.training.head_steps,
            before_dense=pipeline.before_dense,
            dense_is_transposed=pipeline.dense_is_transposed,
        )
        found = network.hooks.into(found)
        self._check(found)
        return found

    def inputs(self, gate: Gate) -> Gate:
        """The gate as training needs it: with the images' cached features, if they are fixed."""
        return gate.mapped(self.pipeline.for_training, self.pipeline.for_scoring)

    def initial_weights(self, inputs: Gate) -> Arrays:
        """The weights that the pipeline's model starts from. That may be only a head."""
        weights = self.network.starting_weights()
        if planning.takes_statistics(self.config):
            if not self.pipeline.caches_features:  # They will change, so these are as they start.
                views = Augmentation(self.network.blueprint.preprocessing, 1, 0, False)
                inputs = inputs.mapped(self._on_features(views).for_training, lambda _: None)
            weights |= feature_statistics.measure(self.config.model.feature_statistics, inputs)
        if self.network.lora:
            weights |= self.network.lora.initial_weights(self.config.seed)
        return {name: weights[name] for name in self.pipeline.model.shapes}

    def whitened(self, inputs: Gate, weights: Arrays) -> Gate:
        """With `whitens_once`, call it as soon as the weights hold the measured statistics."""
        pipeline = self.pipeline
        if not (isinstance(pipeline, pipelines.HeadOnFeatures) and pipeline.whitening):
            return inputs
        whiten = functools.partial(pipeline.whitened, weights=weights)
        return inputs.mapped(whiten, whiten)

    @property
    def _features_folder(self) -> Path | None:
        """Several hosts may share no disk for the features."""
        data, named = self.network.data, self.config.data.cache
        if data.asked.features_folder is None or jax.process_count() > 1:
            return None
        if named.casefold() == "none" or not (named or data.is_public):
            return data.asked.features_folder
        return Path(named).expanduser() if named else files.cache_folder() / "features"

    def _on_features(self, views: Augmentation) -> pipelines.HeadOnFeatures:
        assert self._features_folder
        blueprint, weights = self.network.blueprint, self.network.starting_weights()
        return pipelines.HeadOnFeatures.of(blueprint, views, weights, self._features_folder)

    def _require_known_statistics(self) -> None:
        kind, given = self.config.model.feature_statistics, self.network.data.pretrained
        architecture = self.network.blueprint.architecture
        own = getattr(architecture, "feature_statistics", None)
        if given and given.is_release and kind not in ("none", own):
            console.warn(f"model.feature_statistics={kind} is not used: a parent keeps its own.")
        known = architecture.statistics_kinds if isinstance(architecture, BuiltIn) else ()
        if planning.takes_statistics(self.config) and kind not in known:
            raise UserError(
                f"model.feature_statistics is {kind!r}, but {architecture.name} takes only "
                f"{', '.join(['none', *known])}."
            )

    def _check(self, recipe: Recipe) -> None:
        network, given = self.network, self.network.data.pretrained
        if network.model.mixes_images:
            console.warn(
                "model.function mixes the images that it is given, so it gets one at a time, and "
                "the mixing does nothing. Use augment.function or augment.mixup for that."
            )
        if recipe.head_steps and not recipe.head:
            raise UserError("training.head_steps is set, but model.trainable leaves the head out.")
        side = min(network.blueprint.preprocessing.size, default=0)
        if given and given.image_size not in (None, 0, side) and not self.config.data.image_size:
            console.warn(
                f"{given.source} was made for images of {given.image_size} pixels, and these have "
                f"{side}. To scale them, set data.image_size={given.image_size}."
            )
        if (needed := bytes_of_noise(recipe)) > psutil.virtual_memory().available:
            raise UserError(
                f"privacy.bands is {self.plan.bands}, whose noise needs {gigabytes(needed)} of the "
                "host's memory, more than is free. Lower it."
            )
