"""The networks by name. An architecture is plain data, so that a release can store it."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax

from jax_privacy.errors import UserError
from jax_privacy.models import cnn
from jax_privacy.models.model import Mode, Network
from jax_privacy.models.wide_resnet import WideResNet

Architecture = dict[str, Any]

# The model settings that each network reads.
FIELDS = {
    "wrn": ("depth", "width", "group_norm", "weight_standardisation"),
    "cnn": (),
    "custom": ("function", "options"),
}


def build(
    architecture: Architecture,
    classes: int,
    input_shape: tuple[int, ...],
    function: Callable[..., jax.Array] | None = None,
) -> Network:
    name = architecture["name"]
    settings = {field: architecture[field] for field in FIELDS[name]}
    if name == "custom":
        assert function is not None
        return _Custom(function, classes, settings["options"])
    if name == "cnn":
        grey = input_shape[2] == 1
        _require_size(
            name, input_shape, cnn.SMALLEST_GREY_IMAGE if grey else cnn.SMALLEST_COLOUR_IMAGE
        )
        return cnn.TanhCNN(classes)
    return WideResNet(classes, **settings)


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
