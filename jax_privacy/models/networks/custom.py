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
    """`code` takes (images, num_classes) and the `options`, and may also ask for `training`.

    A release stores only `function`, a digest of the code, so the code must come from a config.
    """

    name = "custom"

    function: str
    options: dict[str, Any]
    code: Callable[..., jax.Array] | None = dataclasses.field(default=None, compare=False)

    def network(self, classes: int) -> Network:
        return functools.partial(self._logits, classes=classes)

    def _logits(self, images: jax.Array, mode: Mode, classes: int) -> jax.Array:
        assert self.code is not None
        asks = "training" in inspect.signature(self.code).parameters
        options = {**self.options, "training": mode.training} if asks else self.options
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
