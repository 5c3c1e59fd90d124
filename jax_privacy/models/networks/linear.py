"""A linear head alone, on feature vectors or on an image's pixels."""

import dataclasses

import jax

from jax_privacy.models.architecture import WithLinearHead
from jax_privacy.models.model import Mode


@dataclasses.dataclass(frozen=True)
class Linear(WithLinearHead):
    name = "linear"
    head_name = "linear/head"
    features_have_weights = False
    takes_vectors = True

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        return images.reshape(len(images), -1)
