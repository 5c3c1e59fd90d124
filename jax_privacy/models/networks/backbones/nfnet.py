"""NFNet-F0 to F6 (Brock, De, Smith and Simonyan 2021), under the names of timm's dm_nfnet."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import IMAGENET_STATISTICS, Arrays, WithLinearHead
from jax_privacy.models.kernels.reference import SMALLEST_SQUARED_LENGTH
from jax_privacy.models.model import Mode

# Each stage of F0: its blocks, and its channels as a multiple of the first stage's.
_STAGES = ((1, 1), (2, 2), (6, 6), (3, 6))
_BRANCH_SCALE = 0.2
# Keeps the variance of a unit Gaussian through GELU.
_GELU_GAIN = 1.7015043497085571
_TIMM_EPSILON = 1e-5


@dataclasses.dataclass(frozen=True)
class NFNet(WithLinearHead):
    """F0 has a `depth` of 1, F1 has twice its blocks, and so on."""

    name = "nfnet"
    head_name = "nfnet/head_fc"
    hub_models = "timm's dm_nfnet_f0 to f6"
    statistics = IMAGENET_STATISTICS

    depth: int
    width: int = 256

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        x, variance = images, 1.0
        for number, stride in enumerate((2, 1, 1, 2), 1):
            x = _activate(x) if number > 1 else x
            channels = self.width * 2**number // 32
            x = layers.standardised_conv(x, f"nfnet/stem_conv{number}", mode, channels, 3, stride)
        for stage, (count, multiple) in enumerate(_STAGES):
            for index in range(count * self.depth):
                block = functools.partial(
                    self._block,
                    mode=mode,
                    name=f"nfnet/stages_{stage}_{index}",
                    multiple=multiple,
                    stride=2 if stage and not index else 1,
                    deviation=variance**0.5,
                )
                x = mode.block(block)(x)
                variance = (variance if index else 1) + _BRANCH_SCALE**2
        x = layers.standardised_conv(x, "nfnet/final_conv", mode, 2 * x.shape[-1], 1)
        return layers.spatial_mean(_activate(x))

    @classmethod
    def from_hub_config(cls, config: Mapping[str, Any]) -> Self | None:
        found = re.fullmatch(r"dm_nfnet_f([0-6])", str(config.get("architecture")))
        return cls(int(found[1]) + 1) if found else None

    def converted(self, tensors: Arrays) -> Arrays:
        weights = {}
        for name, value in tensors.items():
            module, _, leaf = name.rpartition(".")
            is_dense = f"{module}.gain" not in tensors
            if leaf == "weight":
                leaf = "w"
                value = value.reshape(len(value), -1).T if is_dense else value.transpose(2, 3, 1, 0)
            elif leaf == "gain":
                value = _our_gain(value.ravel(), tensors[f"{module}.weight"])
            elif leaf == "bias" and is_dense:
                leaf = "b"
            weights[f"nfnet/{module.replace('.', '_')}/{leaf}"] = value
        return weights

    def _block(
        self, x: jax.Array, mode: Mode, name: str, multiple: int, stride: int, deviation: float
    ) -> jax.Array:
        def conv(x: jax.Array, label: str, channels: int, size: int, stride: int = 1) -> jax.Array:
            groups = multiple if size > 1 else 1
            return layers.standardised_conv(
                x, f"{name}_{label}", mode, channels, size, stride, groups=groups
            )

        channels, entry = multiple * self.width, _activate(x) / deviation
        if stride > 1 or x.shape[-1] != channels:
            x = conv(_halved(entry) if stride > 1 else entry, "downsample_conv", channels, 1)
        branch = conv(entry, "conv1", channels // 2, 1)
        branch = conv(_activate(branch), "conv2", channels // 2, 3, stride)
        branch = conv(_activate(branch), "conv2b", channels // 2, 3)
        branch = conv(_activate(branch), "conv3", channels, 1)
        # Squeeze and excitation.
        gate = layers.dense(
            layers.spatial_mean(branch), f"{name}_attn_last_fc1", mode, channels // 2
        )
        gate = layers.dense(jax.nn.relu(gate), f"{name}_attn_last_fc2", mode, channels)
        with layers.scope(name):
            gain = hk.get_parameter("skipinit_gain", (), init=initializers.ZEROS)
        scale = 2 * _BRANCH_SCALE * gain * jax.nn.sigmoid(gate)
        return x + layers.multiply(branch, scale[:, None, None])


def _activate(x: jax.Array) -> jax.Array:
    return layers.gelu(x) * _GELU_GAIN


def _halved(x: jax.Array) -> jax.Array:
    """The mean of each 2×2 square. An odd last row or column is averaged alone."""
    for axis in (1, 2):
        if x.shape[axis] % 2:
            x = jnp.concatenate([x, jax.lax.slice_in_dim(x, -1, None, axis=axis)], axis)
    count, height, width, channels = x.shape
    return x.reshape(count, height // 2, 2, width // 2, 2, channels).mean(axis=(2, 4))


def _our_gain(gain: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """timm adds a constant to a filter's variance, where we put a floor under its length."""
    rows = filters.reshape(len(filters), -1)
    variance, size = rows.var(axis=1, dtype=np.float64), rows.shape[1]
    ours = np.maximum(size * variance, SMALLEST_SQUARED_LENGTH)
    return np.asarray(gain * np.sqrt(ours / (size * (variance + _TIMM_EPSILON))))
