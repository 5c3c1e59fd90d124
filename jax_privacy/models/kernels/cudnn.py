"""Convolution in the three forms that XLA hands to cuDNN: forward, backward-data, backward-filter.

The calls of `filter_gradients` want the records next to the channels in memory, so the other two
take them there too, as a third spatial axis under a window of 1. Then no activation is ever
transposed.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_privacy.models.kernels import filter_gradients
from jax_privacy.models.kernels.backend import Padding, explicit_padding
from jax_privacy.models.kernels.filter_gradients import Geometry

Arrays = tuple[jax.Array, ...]

# Arrays are (records, images, rows, columns, channels). XLA lays them out in memory in the order
# images, spatial axes, channels; and the spatial axes are given here as rows, columns, records.
_IMAGES = (1, 4, 2, 3, 0)
_RECORDS_AS_DEPTH = jax.lax.ConvDimensionNumbers(_IMAGES, (4, 3, 0, 1, 2), _IMAGES)


def convolve(
    x: jax.Array,
    w: jax.Array,
    stride: int,
    padding: Padding,
    method_for: Callable[[Geometry], str] = filter_gradients.default_method,
) -> jax.Array:
    """`method_for` names the one of `filter_gradients.METHODS` that a layer takes."""
    pads = explicit_padding(x.shape[1:3], w.shape[:2], stride, padding)
    # Done out here, each of these is fused into the layer before, and serves all three calls.
    if any(before != after for before, after in pads):
        x, pads = jnp.pad(x, [(0, 0), *pads, (0, 0)]), [(0, 0)] * 2
    if w.shape[:2] == (1, 1) and pads == [(0, 0)] * 2:
        x, stride = jax.lax.slice(x, (0,) * 4, x.shape, (1, stride, stride, 1)), 1
    geometry = Geometry(x.shape, w.shape, stride, tuple(pads))
    return _convolve(geometry, method_for, x, w.astype(x.dtype))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _convolve(geometry: Geometry, _: Any, x: jax.Array, w: jax.Array) -> jax.Array:
    return _for_one_record(functools.partial(_forward, geometry), x, shared=(w,))


def _convolve_backward(
    geometry: Geometry, method_for: Callable[[Geometry], str], saved: Arrays, dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, w = saved
    dx = _for_one_record(functools.partial(_backward_data, geometry), dy, shared=(w,))
    method = filter_gradients.METHODS[method_for(geometry)]
    return dx, _for_one_record(functools.partial(method, geometry), x, dy)


_convolve.defvjp(lambda *given: (_convolve(*given), given[2:]), _convolve_backward)


def _forward(geometry: Geometry, x: jax.Array, w: jax.Array) -> jax.Array:
    # If XLA merges this reshape with the gradient's mirroring of the filters, it no longer sees a
    # backward-data call, and a strided layer then does four times the work.
    w = jax.lax.optimization_barrier(w[:, :, None])
    strides, pads = (geometry.stride, geometry.stride, 1), (*geometry.pads, (0, 0))
    return jax.lax.conv_general_dilated(x, w, strides, pads, dimension_numbers=_RECORDS_AS_DEPTH)


def _backward_data(geometry: Geometry, dy: jax.Array, w: jax.Array) -> jax.Array:
    x = jax.ShapeDtypeStruct((len(dy), *geometry.images), dy.dtype)
    (dx,) = jax.linear_transpose(lambda x: _forward(geometry, x, w), x)(dy)
    return dx


def _for_one_record(
    of_records: Callable[..., jax.Array], *own: jax.Array, shared: Arrays = ()
) -> jax.Array:
    """Calls `of_records(*own, *shared)` with an axis of records on `own`, which vmap then fills."""

    def call(own: Arrays, shared: Arrays) -> jax.Array:
        return of_records(*own, *shared)

    mappable = jax.custom_batching.custom_vmap(call)

    @mappable.def_vmap
    def with_more_records(size: int, is_mapped: Any, own: Arrays, shared: Arrays) -> Any:
        if all(is_mapped[0]) and not any(is_mapped[1]):
            found = mappable(tuple(jax.lax.collapse(each, 0, 2) for each in own), shared)
            return found.reshape(size, -1, *found.shape[1:]), True
        axes = jax.tree.map(lambda mapped: 0 if mapped else None, tuple(is_mapped))
        return jax.vmap(call, axes)(own, shared), True

    return mappable(tuple(each[None] for each in own), shared)[0]
