"""timm's and transformers' ResNets, with each BatchNorm folded into a scale and a bias."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import haiku as hk
import jax
import numpy as np

from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import IMAGENET_STATISTICS, Arrays, WithLinearHead, renamed
from jax_privacy.models.model import Mode

BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_BATCH_NORM_EPSILON = 1e-5
# transformers counts stages and convolutions from 0, and timm from 1.
_TIMM_NAMES = {
    r"^resnet\.": "",
    r"^classifier\.1": "fc",
    r"^embedder\.embedder": "layer.0",
    **{rf"^encoder\.stages\.{n}\.layers": f"layer{n + 1}" for n in range(4)},
    **{rf"layer\.{n}\.convolution": f"conv{n + 1}" for n in range(3)},
    **{rf"layer\.{n}\.normalization": f"bn{n + 1}" for n in range(3)},
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
}


@dataclasses.dataclass(frozen=True)
class ResNet(WithLinearHead):
    name = "resnet"
    head_name = "resnet/fc"
    hub_models = "ResNet-18 to 152, from transformers or timm"
    statistics = IMAGENET_STATISTICS

    depth: int

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        x = jax.nn.relu(_conv(images, "conv1", mode, 64, 7, stride=2))
        x = layers.max_pool(x, mode, 3, stride=2, padding=1)
        for stage, count in enumerate(BLOCKS[self.depth]):
            for index in range(count):
                block = functools.partial(self._block, mode=mode, stage=stage, index=index)
                x = mode.block(block)(x)
        return layers.spatial_mean(x)

    @classmethod
    def from_hub_config(cls, config: Mapping[str, Any]) -> Self | None:
        depths = [depth for depth in BLOCKS if config.get("architecture") == f"resnet{depth}"]
        strides_moved = any(config.get(f"downsample_in_{x}") for x in ("first_stage", "bottleneck"))
        is_usual = config.get("hidden_act", "relu") == "relu" and not strides_moved
        if config.get("model_type") == "resnet" and is_usual:
            stated = tuple(config["depths"]), config["layer_type"] == "bottleneck"
            depths = [depth for depth in BLOCKS if stated == (BLOCKS[depth], depth >= 50)]
        return cls(depths[0]) if depths else None

    def converted(self, tensors: Arrays) -> Arrays:
        return _from_timm(renamed(tensors, _TIMM_NAMES))

    def _block(self, x: jax.Array, mode: Mode, stage: int, index: int) -> jax.Array:
        name, width = f"layer{stage + 1}_{index}", 64 * 2**stage
        stride = 2 if stage and not index else 1
        convs = [(width, 3, stride), (width, 3, 1)]
        if self.depth >= 50:
            convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        branch = _conv(x, f"{name}_conv1", mode, *convs[0])
        for number, shape in enumerate(convs[1:], 2):
            branch = _conv(jax.nn.relu(branch), f"{name}_conv{number}", mode, *shape)
        if stride > 1 or x.shape[-1] != branch.shape[-1]:
            x = _conv(x, f"{name}_downsample_0", mode, branch.shape[-1], 1, stride)
        # Otherwise a CPU adds up the stage's earlier branches again in every block.
        return mode.backend.materialise(jax.nn.relu(x + branch))


def _conv(x: jax.Array, name: str, mode: Mode, channels: int, size: int, stride: int) -> jax.Array:
    start = initializers.normal((size * size * x.shape[-1]) ** -0.5)
    with layers.scope(f"resnet/{name}"):
        w = hk.get_parameter("w", (size, size, x.shape[-1], channels), init=start)
        scale = hk.get_parameter("scale", [channels], init=initializers.ONES)
        bias = hk.get_parameter("bias", [channels], init=initializers.ZEROS)
    return layers.affine(mode.backend.convolve(x, w, stride, size // 2), scale, bias)


def _from_timm(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What cannot be placed keeps its name, so that strict loading lists it."""
    left = {name: x for name, x in tensors.items() if not name.endswith("num_batches_tracked")}
    weights = {}
    for conv in [name.removesuffix(".weight") for name, x in left.items() if x.ndim == 4]:
        ours = f"resnet/{conv.replace('.', '_')}"
        weights[f"{ours}/w"] = left.pop(f"{conv}.weight").transpose(2, 3, 1, 0)
        norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
        parts = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        if all(part in left for part in parts):
            gain, shift, mean, variance = (left.pop(part).astype(np.float64) for part in parts)
            scale = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
            weights[f"{ours}/scale"] = scale
            weights[f"{ours}/bias"] = shift - mean * scale
    head = {"fc.weight": "resnet/fc/w", "fc.bias": "resnet/fc/b"}
    weights |= {ours: left.pop(theirs).T for theirs, ours in head.items() if theirs in left}
    return weights | left
