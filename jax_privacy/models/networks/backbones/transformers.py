"""Vision transformers: ViT (Dosovitskiy et al. 2021) and DINOv2 (Oquab et al. 2023).

Both keep their weights under the names that transformers gives to DINOv2's.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.errors import UserError
from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import IMAGENET_STATISTICS, Arrays, WithLinearHead, renamed
from jax_privacy.models.model import Mode

# Rows and columns of patches.
_Grid = tuple[int, int]

_HEAD_WIDTH = 64
_START = initializers.normal(0.02)
_TIMM_SIZES = {"tiny": (12, 192), "small": (12, 384), "base": (12, 768), "large": (24, 1024)}
_VIT_NAMES = {
    # transformers'
    r"^vit\.": "",
    r"^classifier": "head",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"intermediate\.dense": "mlp.fc1",
    r"(\d)\.output\.dense": r"\1.mlp.fc2",
    # timm's
    r"^blocks": "encoder.layer",
    r"attn\.proj": "attention.output.dense",
    r"^cls_token": "embeddings.cls_token",
    r"^pos_embed": "embeddings.position_embeddings",
    r"^patch_embed\.proj": "embeddings.patch_embeddings.projection",
    r"^norm\.": "layernorm.",
}


@dataclasses.dataclass(frozen=True)
class _Transformer(WithLinearHead):
    has_layer_scale: ClassVar[bool]

    depth: int
    width: int
    patch_size: int = 16
    norm_epsilon: float = 1e-6

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        (count, height, width, channels), side = images.shape, self.patch_size
        patches = images.reshape(count, height // side, side, width // side, side * channels)
        patches = patches.swapaxes(2, 3).reshape(count, -1, side * side * channels)
        x = self._dense(patches, "embeddings.patch_embeddings.projection", mode, self.width)
        with layers.scope(self._module("embeddings")):
            token = hk.get_parameter("cls_token", (1, 1, self.width), init=_START)
            places = hk.get_parameter(
                "position_embeddings", (1, x.shape[1] + 1, self.width), init=_START
            )
        x = jnp.concatenate([jnp.repeat(token, count, axis=0).astype(x.dtype), x], axis=1)
        x = layers.add(x, places)
        for number in range(self.depth):
            # Only the class token is read from the last block, so it computes no others.
            kept, name = 1 if number == self.depth - 1 else None, f"encoder.layer.{number}"
            x = mode.block(functools.partial(self._block, mode=mode, name=name, kept=kept))(x)
        return self._layer_norm(x[:, 0], "layernorm").astype(jnp.float32)

    def require_input(self, shape: tuple[int, ...]) -> None:
        if any(side % self.patch_size for side in shape[:2]):
            small, large = (x // self.patch_size * self.patch_size for x in (112, 224))
            raise UserError(
                f"The images are {shape[1]}×{shape[0]}, but {self.name} takes multiples of "
                f"{self.patch_size}. Set data.image_size to one, such as {small} or {large}."
            )

    def adapted(
        self, weights: Arrays, input_shape: tuple[int, ...], trained_on: tuple[int, ...] = ()
    ) -> Arrays:
        name = self._module("embeddings") + "/position_embeddings"
        if name not in weights:  # Strict loading will list it.
            return weights
        count = weights[name].shape[1] - 1
        old = self._grid(trained_on) if trained_on else (math.isqrt(count), math.isqrt(count))
        new = self._grid(input_shape)
        if old == new or count != math.prod(old):
            return weights
        return weights | {name: _resized_positions(weights[name], old, new)}

    def converted(self, tensors: Arrays) -> Arrays:
        weights = {}
        for name, value in tensors.items():
            module, _, leaf = name.rpartition(".")
            if value.ndim == 4:
                value = value.transpose(2, 3, 1, 0).reshape(-1, len(value))
            elif leaf == "weight":
                value = value.T
            # Only pre-training uses the mask token, and no classifier uses the pooler.
            if leaf != "mask_token" and module != "pooler.dense":
                leaf = {"weight": "w", "bias": "b"}.get(leaf, leaf)
                weights[f"{self._module(module)}/{leaf}"] = value
        return weights

    def _block(self, x: jax.Array, mode: Mode, name: str, kept: int | None) -> jax.Array:
        def dense(x: jax.Array, label: str, features: int = self.width) -> jax.Array:
            return self._dense(x, f"{name}.{label}", mode, features)

        entry, x = self._layer_norm(x, f"{name}.norm1"), x[:, :kept]
        query, key, value = (
            dense(tokens, f"attention.attention.{role}").reshape(*tokens.shape[:2], -1, _HEAD_WIDTH)
            for role, tokens in (("query", entry[:, :kept]), ("key", entry), ("value", entry))
        )
        attended = layers.attend(query, key, value).reshape(x.shape)
        x += self._scaled(dense(attended, "attention.output.dense"), f"{name}.layer_scale1")
        hidden = dense(self._layer_norm(x, f"{name}.norm2"), "mlp.fc1", 4 * self.width)
        hidden = dense(layers.gelu(hidden), "mlp.fc2")
        return x + self._scaled(hidden, f"{name}.layer_scale2")

    def _grid(self, shape: tuple[int, ...]) -> _Grid:
        return shape[0] // self.patch_size, shape[1] // self.patch_size

    def _module(self, name: str) -> str:
        """Haiku allows no dots."""
        return f"{self.name}/{name.replace('.', '_')}"

    def _dense(self, x: jax.Array, name: str, mode: Mode, features: int) -> jax.Array:
        return layers.dense(x, self._module(name), mode, features, _START)

    def _layer_norm(self, x: jax.Array, name: str) -> jax.Array:
        with layers.scope(self._module(name)):
            scale = hk.get_parameter("w", x.shape[-1:], init=initializers.ONES)
            bias = hk.get_parameter("b", x.shape[-1:], init=initializers.ZEROS)
        return layers.affine(layers.standardise_last_axis(x, self.norm_epsilon), scale, bias)

    def _scaled(self, x: jax.Array, name: str) -> jax.Array:
        if not self.has_layer_scale:
            return x
        with layers.scope(self._module(name)):
            scale = hk.get_parameter("lambda1", x.shape[-1:], init=initializers.ONES)
        return layers.multiply(x, scale)


@dataclasses.dataclass(frozen=True)
class DinoV2(_Transformer):
    name = "dinov2"
    head_name = "dinov2/head"
    hub_models = "DINOv2 small, base and large, from transformers or timm"
    statistics = IMAGENET_STATISTICS
    has_layer_scale = True

    # Fixed, and so not stored.
    patch_size: int = dataclasses.field(default=14, compare=False)
    norm_epsilon: float = dataclasses.field(default=1e-6, compare=False)

    @classmethod
    def from_hub_config(cls, config: Mapping[str, Any]) -> Self | None:
        timms = rf"vit_({'|'.join(_TIMM_SIZES)})_patch14_dinov2"
        if found := re.fullmatch(timms, str(config.get("architecture"))):
            is_plain = config.get("global_pool", "token") == "token"
            return cls(*_TIMM_SIZES[found[1]]) if is_plain else None
        if config.get("model_type") != "dinov2" or not _has_usual_blocks(config):
            return None
        return cls(config["num_hidden_layers"], config["hidden_size"])

    def converted(self, tensors: Arrays) -> Arrays:
        # transformers' classifier also reads the mean of the patches, so ours cannot start from it.
        body = {name: x for name, x in tensors.items() if not name.startswith("classifier.")}
        if "cls_token" in body:  # As timm names them.
            body = _from_fused(
                renamed(body, {**_VIT_NAMES, r"ls(\d)\.gamma": r"layer_scale\1.lambda1"})
            )
        return super().converted(renamed(body, {r"^dinov2\.": ""}))


@dataclasses.dataclass(frozen=True)
class ViT(_Transformer):
    name = "vit"
    head_name = "vit/head"
    hub_models = "ViT tiny to large, from transformers or timm"
    statistics = ((0.5,) * 3, (0.5,) * 3)
    has_layer_scale = False

    @classmethod
    def from_hub_config(cls, config: Mapping[str, Any]) -> Self | None:
        if config.get("model_type") == "vit" and _has_usual_blocks(config):
            return cls(
                config["num_hidden_layers"],
                config["hidden_size"],
                patch_size=config.get("patch_size", 16),
                norm_epsilon=config.get("layer_norm_eps", 1e-12),
            )
        pattern = rf"(?:vit|deit)_({'|'.join(_TIMM_SIZES)})_patch(\d+)_\d+"
        found = re.fullmatch(pattern, str(config.get("architecture")))
        if not found or config.get("global_pool", "token") != "token":
            return None
        depth, width = _TIMM_SIZES[found[1]]
        return cls(depth, width, patch_size=int(found[2]))

    def converted(self, tensors: Arrays) -> Arrays:
        return super().converted(_from_fused(renamed(tensors, _VIT_NAMES)))


def _from_fused(tensors: Arrays) -> Arrays:
    """timm keeps an attention's three matrices as one."""
    for name in [name for name in tensors if "attn.qkv" in name]:
        parts = np.split(tensors.pop(name), 3)
        for role, part in zip(("query", "key", "value"), parts, strict=True):
            tensors[name.replace("attn.qkv", f"attention.attention.{role}")] = part
    return tensors


def _has_usual_blocks(config: Mapping[str, Any]) -> bool:
    """In what the weights' shapes would not show."""
    return bool(
        config["num_attention_heads"] * _HEAD_WIDTH == config["hidden_size"]
        and config.get("hidden_act", "gelu") == "gelu"
        and not config.get("use_swiglu_ffn")
    )


def _resized_positions(positions: np.ndarray, old: _Grid, new: _Grid) -> np.ndarray:
    """For images of another size, interpolated as PyTorch's bicubic mode does."""
    down, across = map(_bicubic, old, new)
    grid = np.einsum(
        "ih,hwc,jw->ijc", down, positions[0, 1:].reshape(*old, -1), across, optimize=True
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
