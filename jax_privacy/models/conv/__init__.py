"""One convolution, by several paths that differ in speed and rounding only."""

import jax

from jax_privacy.models.conv import patches, winograd
from jax_privacy.models.conv.patches import Padding, explicit_padding

PATHS = ("winograd", "patches", "xla")

__all__ = ["PATHS", "Padding", "convolve"]


def convolve(x: jax.Array, w: jax.Array, stride: int, padding: Padding, path: str) -> jax.Array:
    """NHWC images by HWIO weights. Layers that do not suit Winograd take patches on its path."""
    pads = explicit_padding(x.shape[1:3], w.shape[:2], stride, padding)
    if path == "xla":
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, w.astype(x.dtype), (stride, stride), pads, dimension_numbers=layout
        )
    if path == "winograd" and stride == 1 and pads == [(1, 1), (1, 1)] and winograd.suits(x, w):
        return winograd.convolve(x, w)
    return patches.convolve(x, w, stride, padding)
