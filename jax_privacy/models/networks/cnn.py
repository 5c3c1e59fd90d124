"""The two tanh CNNs of Tramèr and Boneh (2021): one for grey images and one for colour."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_privacy.models import layers
from jax_privacy.models.architecture import BuiltIn
from jax_privacy.models.model import Mode


@dataclasses.dataclass(frozen=True)
class TanhCNN(BuiltIn):
    name = "cnn"

    def smallest_side(self, channels: int) -> int:
        return 16 if channels == 1 else 8

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        grey = images.shape[-1] == 1
        x = _grey(images, mode) if grey else _colour(images, mode)
        return jnp.tanh(
            layers.dense(x.reshape(len(x), -1), "cnn/hidden", mode, 32 if grey else 128)
        )

    def head(self, features: jax.Array, mode: Mode, classes: int) -> jax.Array:
        return layers.dense(features, "cnn/head", mode, classes)


def _grey(x: jax.Array, mode: Mode) -> jax.Array:
    x = layers.conv(x, "cnn/conv_0", mode, 16, 8, stride=2, padding=2)
    x = layers.max_pool(jnp.tanh(x), mode, 2, stride=1)
    x = layers.conv(x, "cnn/conv_1", mode, 32, 4, stride=2, padding="VALID")
    return layers.max_pool(jnp.tanh(x), mode, 2, stride=1)


def _colour(x: jax.Array, mode: Mode) -> jax.Array:
    for stage, channels in enumerate((32, 64, 128)):
        for layer in (2 * stage, 2 * stage + 1):
            x = jnp.tanh(layers.conv(x, f"cnn/conv_{layer}", mode, channels, 3))
        x = layers.max_pool(x, mode, 2, stride=2)
    return x
