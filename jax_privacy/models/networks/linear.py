"""A linear head alone, on feature vectors or on an image's pixels."""

import dataclasses

import jax

from jax_privacy.models import layers
from jax_privacy.models.architecture import BuiltIn
from jax_privacy.models.model import Mode


@dataclasses.dataclass(frozen=True)
class Linear(BuiltIn):
    name = "linear"
    head_settings = ("normalise_features", "feature_statistics")
    statistics_kinds = ("mean", "whiten")
    features_have_weights = False
    takes_vectors = True

    normalise_features: bool = False
    feature_statistics: str = "none"

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        return images.reshape(len(images), -1)

    def head(self, features: jax.Array, mode: Mode, classes: int) -> jax.Array:
        return layers.fine_tuning_head(
            features, "linear/head", mode, classes, self.normalise_features, self.feature_statistics
        )
