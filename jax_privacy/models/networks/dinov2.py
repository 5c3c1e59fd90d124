"""The DINOv2 vision transformer (Oquab et al. 2023), under its names in transformers."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.errors import UserError
from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import IMAGENET_STATISTICS, Arrays, BuiltIn
from jax_privacy.models.model import Mode

PATCH = 14
_POSITIONS = "dinov2/embeddings/position_embeddings"
_HEAD_WIDTH = 64
_START = initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class DinoV2(BuiltIn):
    name = "dinov2"
    head_settings = ("normalise_features", "feature_statistics")
    statistics_kinds = ("mean", "whiten")
    hub_models = "DINOv2 small, base and large"
    statistics = IMAGENET_STATISTICS

    depth: int
    width: int
    normalise_features: bool = False
    feature_statistics: str = "none"

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        count, height, width, channels = images.shape
        patches = images.reshape(count, height // PATCH, PATCH, width // PATCH, PATCH * channels)
        patches = patches.swapaxes(2, 3).reshape(count, -1, PATCH * PATCH * channels)
        x = _dense(patches, "embeddings.patch_embeddings.projection", mode, self.width)
        with layers.scope("dinov2/embeddings"):
            token = hk.get_parameter("cls_token", (1, 1, self.width), init=_START)
            places = hk.get_parameter(
                "position_embeddings", (1, x.shape[1] + 1, self.width), init=_START
            )
        x = jnp.concatenate([jnp.repeat(token, count, axis=0).astype(x.dtype), x], axis=1)
        x = layers.add(x, places)
        for number in range(self.depth):
            # Only the class token is read from the last block, so it computes no others.
            kept, name = 1 if number == self.depth - 1 else None, f"encoder.layer.{number}"
            x = mode.block(functools.partial(_block, mode=mode, name=name, kept=kept))(x)
        return _layer_norm(x[:, 0], "layernorm").astype(jnp.float32)

    def head(self, features: jax.Array, mode: Mode, classes: int) -> jax.Array:
        return layers.fine_tuning_head(
            features, "dinov2/head", mode, classes, self.normalise_features, self.feature_statistics
        )

    def require_input(self, shape: tuple[int, ...]) -> None:
        if any(side % PATCH for side in shape[:2]):
            raise UserError(
                f"The images are {shape[1]}×{shape[0]}, but DINOv2 takes multiples of {PATCH}. "
                "Set data.image_size to one, such as 112 or 224."
            )

    @classmethod
    def from_hub_config(cls, config: Mapping[str, Any]) -> Self | None:
        if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
            return None
        width = config["hidden_size"]
        has_usual_heads = config["num_attention_heads"] * _HEAD_WIDTH == width
        return cls(config["num_hidden_layers"], width) if has_usual_heads else None

    def converted(self, tensors: Arrays) -> Arrays:
        return _from_transformers(tensors)

    def adapted(self, weights: Arrays, input_shape: tuple[int, ...]) -> Arrays:
        if _POSITIONS not in weights:  # Strict loading will list it.
            return weights
        return weights | {_POSITIONS: _resized_positions(weights[_POSITIONS], *input_shape[:2])}


def _block(x: jax.Array, mode: Mode, name: str, kept: int | None) -> jax.Array:
    width = x.shape[-1]
    entry, x = _layer_norm(x, f"{name}.norm1"), x[:, :kept]
    query, key, value = (
        _dense(tokens, f"{name}.attention.attention.{role}", mode, width).reshape(
            *tokens.shape[:2], -1, _HEAD_WIDTH
        )
        for role, tokens in (("query", entry[:, :kept]), ("key", entry), ("value", entry))
    )
    attended = jax.nn.dot_product_attention(query, key, value).reshape(x.shape)
    x += _scaled(
        _dense(attended, f"{name}.attention.output.dense", mode, width), f"{name}.layer_scale1"
    )
    hidden = _dense(_layer_norm(x, f"{name}.norm2"), f"{name}.mlp.fc1", mode, 4 * width)
    hidden = _dense(jax.nn.gelu(hidden, approximate=False), f"{name}.mlp.fc2", mode, width)
    return x + _scaled(hidden, f"{name}.layer_scale2")


def _module(name: str) -> str:
    """Haiku allows no dots."""
    return f"dinov2/{name.replace('.', '_')}"


def _dense(x: jax.Array, name: str, mode: Mode, features: int) -> jax.Array:
    return layers.dense(x, _module(name), mode, features, _START)


def _layer_norm(x: jax.Array, name: str) -> jax.Array:
    with layers.scope(_module(name)):
        scale = hk.get_parameter("w", x.shape[-1:], init=initializers.ONES)
        bias = hk.get_parameter("b", x.shape[-1:], init=initializers.ZEROS)
    return layers.affine(layers.standardise_last_axis(x), scale, bias)


def _scaled(x: jax.Array, name: str) -> jax.Array:
    with layers.scope(_module(name)):
        scale = hk.get_parameter("lambda1", x.shape[-1:], init=initializers.ONES)
    return layers.multiply(x, scale)


def _from_transformers(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    weights = {}
    for name, value in tensors.items():
        module, _, leaf = name.rpartition(".")
        if value.ndim == 4:
            value = value.transpose(2, 3, 1, 0).reshape(-1, len(value))
        elif leaf == "weight":
            value = value.T
        if leaf != "mask_token":  # Only pre-training uses it.
            leaf = {"weight": "w", "bias": "b"}.get(leaf, leaf)
            weights[f"{_module(module)}/{leaf}"] = value
    return weights


def _resized_positions(positions: np.ndarray, height: int, width: int) -> np.ndarray:
    """For images of another size, interpolated as PyTorch's bicubic mode does."""
    count = positions.shape[1] - 1
    side = math.isqrt(count)
    if count == (height // PATCH) * (width // PATCH) or count != side**2:
        return positions
    rows, columns = (_bicubic(side, pixels // PATCH) for pixels in (height, width))
    grid = np.einsum(
        "ih,hwc,jw->ijc", rows, positions[0, 1:].reshape(side, side, -1), columns, optimize=True
    )
    return np.concatenate([positions[0, :1], grid.reshape(-1, grid.shape[2])])[None].astype("f")


def _bicubic(old: int, new: int, a: float = -0.75) -> np.ndarray:
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return matrix
