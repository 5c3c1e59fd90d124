"""The backends that were tuned on a CPU.

Their optimization barriers keep XLA's CPU compiler from recomputing a result in each of its uses.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as materialise

from jax_privacy.models.kernels import group_norm, patches, reference, standardisation, winograd
from jax_privacy.models.kernels.backend import Backend, Padding, explicit_padding


def _winograd_or_patches(x: jax.Array, w: jax.Array, stride: int, padding: Padding) -> jax.Array:
    pads = explicit_padding(x.shape[1:3], w.shape[:2], stride, padding)
    if stride == 1 and pads == [(1, 1), (1, 1)] and winograd.suits(x, w):
        return winograd.convolve(x, w)
    return patches.convolve(x, w, stride, padding)


def _xla_unless_tiny(x: jax.Array, w: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """XLA's convolution is several times slower on an image no larger than its window."""
    is_tiny = min(x.shape[1:3]) <= max(w.shape[:2])
    return (patches if is_tiny else reference).convolve(x, w, stride, padding)


def _max_pool(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    """As a maximum of shifted copies, whose gradient is far quicker than a window reduction's."""
    shifted = patches.windows(x, (size, size), stride, padding, fill=-jnp.inf)
    return materialise(functools.reduce(lambda best, y: jnp.where(y > best, y, best), shifted))


XLA = Backend(
    "xla",
    reference.convolve,
    reference.relu_group_norm,
    reference.standardise,
    _max_pool,
    patches.matmul,
    materialise,
    uses_xla_convolution=True,
)
# For passes that take no gradient.
FORWARD = dataclasses.replace(XLA, name="forward", convolve=_xla_unless_tiny)
PATCHES = Backend(
    "patches",
    patches.convolve,
    group_norm.fused,
    standardisation.fused,
    _max_pool,
    patches.matmul,
    materialise,
    uses_xla_convolution=False,
)
WINOGRAD = dataclasses.replace(PATCHES, name="winograd", convolve=_winograd_or_patches)
