"""The Wide-ResNet of De, Berrada, Hayes, Smith and Balle (2022), under its published names."""

import dataclasses
import functools
import re
from typing import Self

import jax
import numpy as np

from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import Arrays, BuiltIn
from jax_privacy.models.model import Mode


@dataclasses.dataclass(frozen=True)
class WideResNet(BuiltIn):
    name = "wrn"

    depth: int
    width: int
    group_norm: bool = True
    weight_standardisation: bool = True

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        x = self._conv(images, "wide_res_net/First_conv", mode, 16, 3)
        for group in (1, 2, 3):
            for index in range((self.depth - 4) // 6):
                block = functools.partial(self._block, mode=mode, group=group, index=index)
                x = mode.block(block)(x)
        return layers.spatial_mean(self._activate(x, "wide_res_net/Final_norm", mode))

    def head(self, features: jax.Array, mode: Mode, classes: int) -> jax.Array:
        start = initializers.truncated_normal(features.shape[-1] ** -0.5)
        return layers.dense(features, "wide_res_net/Softmax", mode, classes, start)

    @classmethod
    def from_checkpoint(cls, weights: Arrays) -> Self | None:
        first = weights.get("wide_res_net/Block_1Conv_0_0/w")
        if first is None:
            return None
        blocks = {
            found[1] for name in weights if (found := re.search(r"Block_\dConv_(\d+)_", name))
        }
        return cls(depth=6 * len(blocks) + 4, width=first.shape[3] // 16)

    def converted(self, tensors: Arrays) -> Arrays:
        # Some of the authors' code keeps one value per channel in an array of four dimensions.
        return {name: x if name.endswith("/w") else np.ravel(x) for name, x in tensors.items()}

    def _block(self, x: jax.Array, mode: Mode, group: int, index: int) -> jax.Array:
        name = f"wide_res_net/Block_{group}"
        channels = 8 * 2**group * self.width
        stride = 2 if group > 1 and index == 0 else 1
        shortcut = x
        if index == 0:
            shortcut = self._activate(x, f"{name}_skip_norm", mode)
            shortcut = self._conv(shortcut, f"{name}_skip_conv", mode, channels, 1, stride)
        for half, step in enumerate((stride, 1)):
            x = self._activate(x, f"{name}_norm_{index}_{half}", mode)
            x = self._conv(x, f"{name}Conv_{index}_{half}", mode, channels, 3, step)
        return x + shortcut

    def _activate(self, x: jax.Array, name: str, mode: Mode) -> jax.Array:
        # ReLU comes before the normalisation: the textbook order scores 9 points lower.
        return layers.relu_group_norm(x, name, mode) if self.group_norm else jax.nn.relu(x)

    def _conv(
        self, x: jax.Array, name: str, mode: Mode, channels: int, size: int, stride: int = 1
    ) -> jax.Array:
        standardise = self.weight_standardisation
        return layers.standardised_conv(x, name, mode, channels, size, stride, standardise)
