"""The networks by name."""

from collections.abc import Mapping
from typing import Any

from jax_privacy.models.architecture import Architecture, BuiltIn
from jax_privacy.models.networks.backbones.nfnet import NFNet
from jax_privacy.models.networks.backbones.resnet import ResNet
from jax_privacy.models.networks.backbones.transformers import DinoV2, ViT
from jax_privacy.models.networks.cnn import TanhCNN
from jax_privacy.models.networks.custom import Custom
from jax_privacy.models.networks.filter_bank import FilterBank
from jax_privacy.models.networks.linear import Linear
from jax_privacy.models.networks.nf_resnet import NFResNet
from jax_privacy.models.networks.scattering_nets import ScatteringNet
from jax_privacy.models.networks.wide_resnet import WideResNet

NETWORKS: dict[str, type[BuiltIn]] = {
    kind.name: kind
    for kind in (
        WideResNet,
        TanhCNN,
        NFResNet,
        ScatteringNet,
        ResNet,
        DinoV2,
        ViT,
        NFNet,
        Linear,
        FilterBank,
    )
}


def from_settings(settings: Mapping[str, Any]) -> Architecture:
    """From what `Architecture.as_json` gave, or a config's `model`, whose rest is ignored."""
    kind: type[Architecture] = (
        Custom if settings["name"] == Custom.name else NETWORKS[settings["name"]]
    )
    # A release from before a setting existed lacks it, and had its default.
    return kind(**{name: settings[name] for name in kind.settings() if name in settings})
