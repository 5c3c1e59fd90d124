"""The networks by name. An architecture is plain data, so that a release can store it."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax

from jax_privacy.errors import UserError
from jax_privacy.models.model import Mode, Network
from jax_privacy.models.networks import cnn, dinov2
from jax_privacy.models.networks.nf_resnet import NFResNet
from jax_privacy.models.networks.resnet import ResNet
from jax_privacy.models.networks.scattering_nets import ScatteringNet
from jax_privacy.models.networks.wide_resnet import WideResNet

Architecture = dict[str, Any]

# The model settings that each network reads.
FIELDS = {
    "wrn": ("depth", "width", "group_norm", "weight_standardisation"),
    "cnn": (),
    "nf_resnet": (),
    "scattering": ("classifier", "fine_scale", "group_norm", "feature_statistics"),
    "resnet": ("depth", "normalise_features"),
    "dinov2": ("depth", "width", "normalise_features"),
    "custom": ("function", "options"),
}
_OF_THE_HEAD = ("classifier", "feature_statistics", "normalise_features")


def build(
    architecture: Architecture,
    classes: int,
    input_shape: tuple[int, ...],
    function: Callable[..., jax.Array] | None = None,
) -> Network:
    """Each of our own networks is `head` after `features`."""
    name = architecture["name"]
    settings = {field: architecture[field] for field in FIELDS[name]}
    grey = input_shape[2] == 1
    if name == "custom":
        assert function is not None
        return _Custom(function, classes, settings["options"])
    if name == "cnn":
        _require_size(
            name, input_shape, cnn.SMALLEST_GREY_IMAGE if grey else cnn.SMALLEST_COLOUR_IMAGE
        )
    if name == "scattering":
        _require_size(name, input_shape, 8)
        settings["colours"] = input_shape[2]
    if name == "dinov2" and any(side % dinov2.PATCH for side in input_shape[:2]):
        raise UserError(
            f"The images are {input_shape[1]}×{input_shape[0]}, but DINOv2 takes multiples of "
            f"{dinov2.PATCH}. Set data.image_size to one, such as 112 or 224."
        )
    networks: dict[str, Callable[..., Network]] = {
        "wrn": WideResNet,
        "cnn": cnn.TanhCNN,
        "nf_resnet": NFResNet,
        "scattering": ScatteringNet,
        "resnet": ResNet,
        "dinov2": dinov2.DinoV2,
    }
    return networks[name](classes, **settings)


def body_of(architecture: Architecture) -> Architecture:
    """What the features depend on."""
    return {field: value for field, value in architecture.items() if field not in _OF_THE_HEAD}


def _require_size(name: str, input_shape: tuple[int, ...], smallest: int) -> None:
    if min(input_shape[:2]) < smallest:
        raise UserError(
            f"The images are {input_shape[1]}×{input_shape[0]}, but model.name={name} needs at "
            f"least {smallest}×{smallest}. Set data.image_size={smallest}."
        )


@dataclasses.dataclass(frozen=True)
class _Custom:
    """A user's Haiku function of (images, num_classes), which may also ask for `training`."""

    function: Callable[..., jax.Array]
    classes: int
    options: dict[str, Any]

    def __call__(self, images: jax.Array, mode: Mode) -> jax.Array:
        asks = "training" in inspect.signature(self.function).parameters
        options = {**self.options, "training": mode.training} if asks else self.options
        try:
            logits = self.function(images, self.classes, **options)
        except TypeError as error:
            raise UserError(
                f"model.function failed on images of {images.shape}: {error}"
            ) from error
        if getattr(logits, "shape", None) != (len(images), self.classes):
            raise UserError(
                f"model.function returned {getattr(logits, 'shape', type(logits))}. It must "
                f"return logits of shape {(len(images), self.classes)}."
            )
        return logits
