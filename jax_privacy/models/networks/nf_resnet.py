"""NF-ResNet-50 (Brock, De and Smith 2021) as De et al. train it, under its published names."""

import dataclasses
import functools
from typing import Self

import haiku as hk
import jax

from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import IMAGENET_STATISTICS, Arrays, BuiltIn
from jax_privacy.models.model import Mode

_BLOCKS = (3, 4, 6, 3)
_BRANCH_SCALE = 0.2
_DROP_RATE = 0.1
# Keeps the variance of a unit Gaussian through ReLU.
_RELU_GAIN = 1.7139588594436646


@dataclasses.dataclass(frozen=True)
class NFResNet(BuiltIn):
    name = "nf_resnet"
    statistics = IMAGENET_STATISTICS

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        x = layers.standardised_conv(images, "NF_ResNet/~/initial_conv", mode, 64, 7, stride=2)
        x = layers.max_pool(x, mode, 3, stride=2, padding="SAME")
        variance = 1.0
        places = [(stage, index) for stage, count in enumerate(_BLOCKS) for index in range(count)]
        for number, (stage, index) in enumerate(places):
            block = functools.partial(
                _block,
                mode=mode,
                number=number,
                channels=256 * 2**stage,
                stride=2 if stage and not index else 1,
                deviation=variance**0.5,
            )
            x = mode.block(block)(x)
            variance = (variance if index else 1) + _BRANCH_SCALE**2
        return layers.spatial_mean(_activate(x))

    def head(self, features: jax.Array, mode: Mode, classes: int) -> jax.Array:
        return layers.dense(
            features, "NF_ResNet/~/linear", mode, classes, initializers.normal(0.01)
        )

    @classmethod
    def from_checkpoint(cls, weights: Arrays) -> Self | None:
        return cls() if "NF_ResNet/~/initial_conv/w" in weights else None


def _block(
    x: jax.Array, mode: Mode, number: int, channels: int, stride: int, deviation: float
) -> jax.Array:
    name = "NF_ResNet/~/nf_res_block" + (f"_{number}" if number else "")

    def conv(x: jax.Array, label: str, channels: int, size: int, stride: int = 1) -> jax.Array:
        return layers.standardised_conv(x, f"{name}/~/{label}", mode, channels, size, stride)

    entry = _activate(x) / deviation
    shortcut = x if x.shape[-1] == channels else conv(entry, "conv_shortcut", channels, 1, stride)
    branch = conv(entry, "conv0", channels // 4, 1)
    branch = conv(_activate(branch), "conv1", channels // 4, 3, stride)
    branch = conv(_activate(branch), "conv2", channels, 1)
    if mode.training and number:
        keep = 1 - _DROP_RATE * number / sum(_BLOCKS)
        branch = branch * jax.random.bernoulli(hk.next_rng_key(), keep, (len(x), 1, 1, 1))
    with layers.scope(name):
        gain = hk.get_parameter("skip_gain", (), init=initializers.ONES)
    return shortcut + layers.multiply(branch, _BRANCH_SCALE * gain)


def _activate(x: jax.Array) -> jax.Array:
    return jax.nn.relu(x) * _RELU_GAIN
