"""The two ways from an image to a trained model: end to end, or a head on cached features."""

import dataclasses
import math
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np

from jax_privacy.data.augment import Augmentation
from jax_privacy.data.batch import Batch
from jax_privacy.data.split import Split
from jax_privacy.models.architecture import Arrays, BuiltIn, WithLinearHead
from jax_privacy.models.lora import Lora
from jax_privacy.models.model import Mode, Model
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.training.features import CachedViews, FeatureCache

_LONGEST_IN_FULL = 2**15


@dataclasses.dataclass(frozen=True)
class EndToEnd:
    """Every update takes images through the whole network."""

    caches_features: ClassVar[bool] = False
    before_dense: ClassVar[None] = None
    dense_is_transposed: ClassVar[bool] = False

    model: Model
    views: Augmentation
    lora: Lora | None = None

    def for_release(self, weights: Arrays) -> Arrays:
        """The whole network's weights, from `model`'s."""
        return self.lora.merged(weights) if self.lora else weights

    def record(self, images: Batch) -> Batch:
        """The shapes of a record as `model` is given it, from those of its images."""
        return images

    def for_training(self, images: Split) -> Split:
        return images

    def for_scoring(self, images: Split) -> Split:
        return images


@dataclasses.dataclass(frozen=True)
class HeadOnFeatures:
    """Each image's features are computed once, and `model` is the head alone."""

    caches_features: ClassVar[bool] = True

    model: Model
    views: CachedViews
    cache: FeatureCache
    # If `model` ends in one dense layer, all that comes before that.
    before_dense: Model | None
    dense_is_transposed: bool
    # If set, `model` takes features that have been through it already.
    whitening: Model | None = None

    @classmethod
    def of(
        cls, blueprint: Blueprint, views: Augmentation, weights: Arrays, folder: Path
    ) -> "HeadOnFeatures":
        architecture, classes = blueprint.architecture, len(blueprint.classes)
        assert isinstance(architecture, BuiltIn)
        extractor = Model(blueprint.features, blueprint.preprocessing.input_shape)
        head = Model(lambda x, mode: architecture.head(x, mode, classes), extractor.output_shape)
        cache = FeatureCache(
            folder,
            extractor,
            {name: weights[name] for name in extractor.shapes},
            blueprint.preprocessing,
            architecture.features_as_json(),
        )
        before_dense = None
        if architecture.has_linear_head:
            before_dense = Model(lambda x, _: architecture.prepared(x), head.input_shape)
        cached_views = CachedViews(views.multiplicity if views.flip else 1, views.flip)
        return cls(head, cached_views, cache, before_dense, architecture.head_is_transposed)

    def on_whitened(self, blueprint: Blueprint) -> "HeadOnFeatures":
        """The same head and weights, for features that `whitened` has prepared."""
        architecture, shape = blueprint.architecture, self.model.input_shape
        assert isinstance(architecture, WithLinearHead)

        def head(features: jax.Array, mode: Mode) -> jax.Array:
            architecture.prepared(features)  # Only so that the statistics stay among its weights.
            return architecture.dense(features, mode, len(blueprint.classes))

        return dataclasses.replace(
            self,
            model=Model(head, shape),
            before_dense=Model(lambda features, _: features, shape),
            whitening=self.before_dense,
        )

    def whitened(self, features: Split, weights: Arrays) -> Split:
        assert self.whitening
        own = {name: weights[name] for name in self.whitening.shapes}
        return self.cache.transformed(features, self.whitening, own, self._dtype)

    def for_release(self, weights: Arrays) -> Arrays:
        return self.cache.weights | weights

    def record(self, images: Batch) -> Batch:
        shape = (images.inputs.shape[0], 1 + self.views.flip, *self.model.input_shape)
        return images._replace(inputs=jax.ShapeDtypeStruct(shape, self._dtype))

    def for_training(self, images: Split) -> Split:
        return self.cache.features_of(images, self.views.flip, "the training images")

    def for_scoring(self, images: Split) -> Split:
        return self.cache.features_of(images, flip=False, called="the images to score")

    @property
    def _dtype(self) -> type:
        """Every update reads all the whitened features, so long ones are kept at half the size."""
        is_long = math.prod(self.model.input_shape) > _LONGEST_IN_FULL
        return np.float16 if self.whitening and is_long else np.float32


Pipeline = EndToEnd | HeadOnFeatures


def features_are_fixed(
    blueprint: Blueprint, views: Augmentation, trainable: frozenset[str], model: Model
) -> bool:
    """Whether an image has the same features at every update, apart from being mirrored."""
    architecture, inputs = blueprint.architecture, blueprint.preprocessing
    is_cropped = views.crop_padding or inputs.size != inputs.loaded_size
    if is_cropped or not isinstance(architecture, BuiltIn):
        return False
    if not architecture.features_have_weights:
        return True
    # The first test spares most runs the tracing that the second takes.
    return trainable != model.shapes.keys() and not (
        trainable & Model(blueprint.features, inputs.input_shape).shapes.keys()
    )
