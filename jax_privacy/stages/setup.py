"""Everything that a run needs, put together and checked before anything is compiled."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from ml_collections import ConfigDict

from jax_privacy import console, files, tasks
from jax_privacy.settings.hooks import in_use as hooks_in_use
from jax_privacy.data import dataset, doubts
from jax_privacy.data.augment import Augmentation
from jax_privacy.data.dataset import Dataset, Loader
from jax_privacy.core.records import Records
from jax_privacy.data.settings import DataSettings, Rules
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError
from jax_privacy.models.architecture import Arrays, BuiltIn
from jax_privacy.models.lora import Lora
from jax_privacy.models.model import Model
from jax_privacy.models.pretrained import Pretrained
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.stages import code_fingerprints, from_config, hook_trials, pipelines, planning, settling, starting_weights
from jax_privacy.stages.hooks import Hooks
from jax_privacy.stages.lineage import Lineage
from jax_privacy.stored.identities import Kept
from jax_privacy.tasks.calibration import Aims
from jax_privacy.core import noise_supply
from jax_privacy.tuning.memory import gigabytes
from jax_privacy.measuring import classes, feature_statistics
from jax_privacy.training.objective import Objective
from jax_privacy.core.recipe import Recipe


@dataclasses.dataclass
class Setup:
    """With a `features_folder`, a network with a fixed body trains its head on cached features."""

    # As the user gave it.
    asked: ConfigDict
    features_folder: Path | None = None
    load_data: Loader = dataset.load
    # The data itself, where a program gave that.
    arrays: Mapping[str, Any] | None = None
    # For scaled copies of large images.
    private_folder: Path | None = None
    # A search plans its runs itself, and hands out only the one that it picks.
    plan_from_search: Plan | None = None
    # Cached features are whitened once, by `whiten_features`, and not in every update.
    whitens_once: bool = False
    # Set for a job that has begun, and that therefore is not questioned again.
    kept: Kept | None = None

    def keeping(self, kept: Kept | None) -> "Setup":
        return self if kept == self.kept else dataclasses.replace(self, kept=kept)

    @functools.cached_property
    def _given(self) -> ConfigDict:
        return settling.with_values(self.asked, self.kept["settled"]) if self.kept else self.asked

    @functools.cached_property
    def config(self) -> ConfigDict:
        """With the settings that were left to the data."""
        return settling.with_values(self.asked, self.to_keep["settled"])

    @functools.cached_property
    def to_keep(self) -> Kept:
        rules = dataclasses.asdict(self.data_settings.rules)
        kept = self.kept or Kept(settled={}, rules=rules, has_earlier_defaults=False)
        chosen = settling.chosen(self._given, self.data.overview)
        return {**kept, "settled": chosen | kept["settled"]}

    @functools.cached_property
    def doubts(self) -> list[str]:
        """All the reasons to refuse a new run."""
        return [
            *settling.doubts(self._given, self.data.overview),
            *from_config.doubts_about_the_task(self._given, self.data),
            *from_config.doubts_about_the_inputs(self._given, self.pretrained),
            *(hook_trials.mistakes(*self._for_hooks) if hooks_in_use(self._given) else ()),
        ]

    @property
    def _for_hooks(self) -> tuple[Hooks, Model, dict[str, Any], int]:
        """The hooks, and the shapes of all that they are given."""
        shapes = {name: self._adapted.shapes[name] for name in self._trainable}
        return Hooks(self.config), self.model, shapes, self._image_records.slots

    def refuse_doubts(self) -> None:
        doubts.refuse(() if self.kept else self.doubts)

    @functools.cached_property
    def pretrained(self) -> Pretrained | None:
        return starting_weights.load(self._given)

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.config, self.group_name)

    @property
    def group_name(self) -> str:
        return self.data.unit.name

    @functools.cached_property
    def takes_statistics(self) -> bool:
        return planning.takes_statistics(self.config)

    @functools.cached_property
    def data_settings(self) -> DataSettings:
        settings = dataclasses.replace(
            DataSettings.of(self._given, self.arrays),
            rules=Rules(**self.kept["rules"]) if self.kept else Rules(),
            private_folder=lambda: self.private_folder,
        )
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
            from_config.architecture(self.config, given, self.takes_statistics),
            self.data.classes,
            from_config.preprocessing(
                self.config, self.data.image_shape, given.statistics if given else None
            ),
            tasks.for_labels(self.data.train.labels),
        )

    @functools.cached_property
    def model(self) -> Model:
        return self.blueprint.model()

    @functools.cached_property
    def pipeline(self) -> pipelines.Pipeline:
        blueprint, model = self.blueprint, self.model
        views = from_config.augmentation(self.config, blueprint.preprocessing)
        self._require_known_statistics()
        if self.takes_statistics and not self._cache_folder:
            raise UserError(
                "model.feature_statistics needs cached features, and so one host. Set it to none."
            )
        if self._lora:
            return pipelines.EndToEnd(self._adapted, views, self._lora)
        is_fixed = pipelines.features_are_fixed(blueprint, views, self._chosen, model)
        # Hooks work on images, which then change at each update.
        if self._cache_folder and is_fixed and not Hooks(self.config).transforms:
            found = self._on_features(views)
            is_whitened = self.takes_statistics and self.config.model.feature_statistics == "whiten"
            return found.on_whitened(blueprint) if is_whitened and self.whitens_once else found
        return pipelines.EndToEnd(model, views)

    @functools.cached_property
    def train_split(self) -> Split:
        return self.pipeline.for_training(self.data.train)

    @functools.cached_property
    def evaluation_split(self) -> Split | None:
        images = self.data.evaluation
        return None if images is None else self.pipeline.for_scoring(images)

    def whiten_features(self, weights: Arrays) -> None:
        """With `whitens_once`, call it as soon as the weights hold the measured statistics."""
        if isinstance(pipeline := self.pipeline, pipelines.HeadOnFeatures) and pipeline.whitening:
            self.train_split = pipeline.whitened(self.train_split, weights)
            if self.evaluation_split is not None:
                self.evaluation_split = pipeline.whitened(self.evaluation_split, weights)

    def records(self, class_weights: np.ndarray | None = None) -> Records:
        split, weights = self.train_split, None
        if class_weights is not None:
            weights = classes.image_weights(split.labels, class_weights)
        return Records(split, self.config.data.images_per_group, weights)

    def aims(self, plan: Plan, secret: Secret) -> Aims:
        """The `task` settings, with the class weights that they call for measured."""
        task, counts, weights = self.config.task, None, None
        if task.balance:
            counts = classes.class_counts(self.data.train, len(self.data.classes), plan, secret)
            weights = classes.class_weights(counts.at_least_their_noise, plan.num_examples)
        return Aims(counts, weights, task.sensitivity, self.positive_class, plan.num_examples)

    @functools.cached_property
    def positive_class(self) -> int | None:
        return from_config.positive_class(self.config, self.data)

    @property
    def record_count(self) -> int:
        """The exact number, which is private unless a plan gives it away."""
        return len(self._image_records)

    def solve(self) -> Plan:
        if self.plan_from_search:
            return self.plan_from_search
        size = planning.size(self.config, self.record_count)
        return planning.solved_plan(self.config, size, self.lineage)

    def require_sound_parent(self) -> None:
        self.lineage.require_same_records(self.data)
        self.lineage.require_unseen(self.data_settings, lambda _: self.data)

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
        if hooks_in_use(self.config):
            found |= code_fingerprints.hooks(*self._for_hooks)
        if transform is not None:
            found |= code_fingerprints.optimizer(transform, self._for_hooks[2])
        return found

    def recipe(self, plan: Plan) -> Recipe:
        training, pipeline = self.config.training, self.pipeline
        if self.pretrained:
            self._whole_start()  # Refuses weights that do not fit, before anything is compiled.
        _ = self.positive_class  # Likewise for settings that the classes rule out.
        record = pipeline.record(self._image_records.shapes)
        if self.config.task.balance:
            record = record._replace(weights=jax.ShapeDtypeStruct((), np.float32))
        if self.model.mixes_images:
            console.warn(
                "model.function mixes the images that it is given, so it gets one at a time, and "
                "the mixing does nothing. Use augment.function or augment.mixup for that."
            )
        hooks = Hooks(self.config)
        objective = Objective(
            pipeline.model,
            pipeline.views,
            training.precision,
            self.blueprint.task,
            self.config.task.label_smoothing,
            hooks.losses,
            hooks.transforms,
        )
        optimizer = from_config.transformation(self.config, plan)
        found = Recipe(
            plan,
            objective,
            optimizer,
            training.ema_decay,
            self._trainable,
            record,
            hooks.clipping_rule,
            training.head_steps,
            pipeline.before_dense,
            pipeline.dense_is_transposed,
        )
        if training.head_steps and not found.head:
            raise UserError("training.head_steps is set, but model.trainable leaves the head out.")
        given, size = self.pretrained, self.blueprint.preprocessing.size
        if (
            given
            and given.image_size
            and not self.config.data.image_size
            and min(size) != given.image_size
        ):
            console.warn(
                f"{given.source} was made for images of {given.image_size} pixels, and these have "
                f"{min(size)}. To scale them, set data.image_size={given.image_size}."
            )
        if plan.bands > 1:
            needed = noise_supply.bytes_kept(plan, found.trainable_size)
            if needed > psutil.virtual_memory().available:
                raise UserError(
                    f"privacy.bands is {plan.bands}, whose noise needs {gigabytes(needed)} of the "
                    "host's memory, more than is free. Lower it."
                )
        return found

    def initial_weights(self, plan: Plan, secret: Secret) -> Arrays:
        """The weights that the pipeline's model starts from. That may be only a head."""
        weights = self._whole_start()
        if self.takes_statistics:
            kind = self.config.model.feature_statistics
            features = self.train_split
            if not self.pipeline.caches_features:  # They will change, so these are as they start.
                views = Augmentation(self.blueprint.preprocessing, 1, 0, False)
                features = self._on_features(views).for_training(self.data.train)
            records = Records(features, self.config.data.images_per_group)
            weights |= feature_statistics.measure(kind, records, plan, secret)
        if self._lora:
            weights |= self._lora.initial_weights(self.config.seed)
        return {name: weights[name] for name in self.pipeline.model.shapes}

    @property
    def _cache_folder(self) -> Path | None:
        """Several hosts may share no disk for the features."""
        return self.features_folder if jax.process_count() == 1 else None

    def _on_features(self, views: Augmentation) -> pipelines.HeadOnFeatures:
        assert self._cache_folder
        return pipelines.HeadOnFeatures.of(
            self.blueprint, views, self._whole_start(), self._cache_folder
        )

    def _require_known_statistics(self) -> None:
        kind, architecture = self.config.model.feature_statistics, self.blueprint.architecture
        is_inherited = self.pretrained and self.pretrained.is_release
        if is_inherited and kind not in ("none", getattr(architecture, "feature_statistics", None)):
            console.warn(f"model.feature_statistics={kind} is not used: a parent keeps its own.")
        known = architecture.statistics_kinds if isinstance(architecture, BuiltIn) else ()
        if self.takes_statistics and kind not in known:
            raise UserError(
                f"model.feature_statistics is {kind!r}, but {architecture.name} takes only "
                f"{', '.join(['none', *known])}."
            )

    def _whole_start(self) -> Arrays:
        if self.pretrained is None:
            seed, model = self.config.seed, self.model
            fixed = self.blueprint.architecture.fixed_weights(seed, model.input_shape)
            return model.initial_weights(seed) | fixed
        new_head = self.config.model.new_head
        return starting_weights.for_model(self.pretrained, self.blueprint, self.model, new_head)

    @functools.cached_property
    def _image_records(self) -> Records:
        return Records(self.data.train, self.config.data.images_per_group)

    @functools.cached_property
    def _lora(self) -> Lora | None:
        rank = self.config.model.lora_rank
        return Lora.of(self.model, self._chosen, rank) if rank else None

    @functools.cached_property
    def _adapted(self) -> Model:
        return self.model.wrapped(self._lora.around) if self._lora else self.model

    @property
    def _trainable(self) -> frozenset[str]:
        if not self._lora:
            return self._chosen
        factors = self._adapted.shapes.keys() - self.model.shapes.keys()
        return self._chosen & {*self.model.head_names} | factors

    @functools.cached_property
    def _chosen(self) -> frozenset[str]:
        """The weights that model.trainable names."""
        names = from_config.trainable_names(self.config.model.trainable, self.model)
        return frozenset(name for name in names if self.blueprint.architecture.is_trainable(name))
