"""A user's own network: the Haiku function in model.function."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from jax_privacy.errors import UserError
from jax_privacy.models.architecture import Architecture
from jax_privacy.models.model import Mode, Network


@dataclasses.dataclass(frozen=True)
class Custom(Architecture):
    """`code` takes (images, num_classes) and the `options`, and may ask for `training` or `mode`.

    A release stores only `function`, a digest of the code, so the code must come from a config.
    """

    name = "custom"
    takes_vectors = True

    function: str
    options: dict[str, Any]
    code: Callable[..., jax.Array] | None = dataclasses.field(default=None, compare=False)

    def network(self, classes: int) -> Network:
        return functools.partial(self._logits, classes=classes)

    def _logits(self, images: jax.Array, mode: Mode, classes: int) -> jax.Array:
        assert self.code is not None
        options = self.options | asked_for(self.code, training=mode.training, mode=mode)
        try:
            logits = self.code(images, classes, **options)
        except TypeError as error:
            raise UserError(
                f"model.function failed on images of {images.shape}: {error}"
            ) from error
        if getattr(logits, "shape", None) != (len(images), classes):
            raise UserError(
                f"model.function returned {getattr(logits, 'shape', type(logits))}. It must "
                f"return logits of shape {(len(images), classes)}."
            )
        return logits


def asked_for(function: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}
