"""The backend for GPUs: cuDNN's convolutions, and between them layers that XLA can fuse.

Memory traffic bounds these layers. Each normalisation is therefore written as two sums and one
multiply-add, so that its gradient is too, and either direction reads its input only twice.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jax_privacy.models.kernels import cudnn
from jax_privacy.models.kernels.backend import Backend, Padding, explicit_padding
from jax_privacy.models.kernels.filter_gradients import Geometry
from jax_privacy.models.kernels.group_norm import group_mean, per_pixel
from jax_privacy.models.kernels.reference import GROUP_NORM_EPSILON, SMALLEST_SQUARED_LENGTH


def _relu_group_norm(x: jax.Array, scale: jax.Array, offset: jax.Array, groups: int) -> jax.Array:
    active = jax.nn.relu(x.astype(jnp.float32))
    mean = group_mean(active.sum(axis=(1, 2)), x, groups)
    mean_square = group_mean(jnp.square(active).sum(axis=(1, 2)), x, groups)
    variance = jnp.maximum(mean_square - mean * mean, 0)
    slope = scale[None] * jax.lax.rsqrt(variance + GROUP_NORM_EPSILON)
    return (active * per_pixel(slope) + per_pixel(offset[None] - mean * slope)).astype(x.dtype)


def _standardise(w: jax.Array, gain: jax.Array) -> jax.Array:
    # No reshape: cuDNN orders a gradient's axes in its own way, and one would force a transpose.
    mean = w.mean(axis=(0, 1, 2), keepdims=True)
    # The length is least at the mean, so its gradient through the mean is exactly zero.
    centred = w - jax.lax.stop_gradient(mean)
    squared_length = jnp.square(centred).sum(axis=(0, 1, 2), keepdims=True)
    inverse = jax.lax.rsqrt(jnp.maximum(squared_length, SMALLEST_SQUARED_LENGTH))
    slope = gain[None, None, None] * inverse
    return w * slope - mean * slope


def _max_pool(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    pads = [(0, 0), *explicit_padding(x.shape[1:3], (size, size), stride, padding), (0, 0)]
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, strides, pads)


CUDNN = Backend(
    "cudnn",
    cudnn.convolve,
    _relu_group_norm,
    _standardise,
    _max_pool,
    jnp.matmul,
    materialise=lambda x: x,
    uses_xla_convolution=True,
    # Or XLA would put the channels first for three spatial axes, and transpose each activation.
    gpu_options=(("xla_gpu_force_conv_nhwc", True),),
)


def cudnn_with(method_for: Callable[[Geometry], str]) -> Backend:
    """The same backend, with each layer's method for its filter gradients chosen by the caller."""
    return dataclasses.replace(
        CUDNN, convolve=functools.partial(cudnn.convolve, method_for=method_for)
    )
