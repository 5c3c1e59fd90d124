"""Three methods for each record's gradient of a convolution's filters, on a GPU.

Left to itself, vmap makes it a forward convolution whose window is the whole image, and cuDNN is
tuned for small windows. Which of these is quickest depends on the card and on the layer.

Each takes a layer's input `x` and its output's gradient `dy`, shaped (records, images, rows,
columns, channels), and gives (records, height, width, inputs, outputs).
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

# cuDNN's backward-filter engines for Hopper take no more channels than this in a group. They pad
# a group's inputs and outputs to one power of two, so a smaller tile would save them little.
WIDEST_GROUP = 128
# Tensor cores take channels in multiples of this, and XLA pads only ungrouped convolutions.
_CHANNEL_MULTIPLE = 8


class Geometry(NamedTuple):
    """One layer: a record's input (NHWC), and the filters (HWIO)."""

    images: tuple[int, ...]
    filters: tuple[int, ...]
    stride: int
    pads: tuple[tuple[int, int], ...]

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of a record's output."""
        sides = zip(self.images[1:3], self.filters[:2], self.pads, strict=True)
        pixels = [(side + sum(pad) - size) // self.stride + 1 for side, size, pad in sides]
        return self.images[0], *pixels, self.filters[3]

    @property
    def multiplications(self) -> int:
        return math.prod(self.outputs[:3]) * math.prod(self.filters)

    @property
    def is_wide(self) -> bool:
        return max(self.filters[2:]) > WIDEST_GROUP

    @property
    def key(self) -> str:
        """Tells layers apart in JSON."""
        return repr(tuple(self))

    def __str__(self) -> str:
        height, width, inputs, outputs = self.filters
        stride = f", stride {self.stride}" if self.stride > 1 else ""
        rows, columns = self.outputs[1:3]
        return f"{height}×{width}, {inputs} to {outputs} channels at {rows}×{columns}{stride}"


def grouped(geometry: Geometry, x: jax.Array, dy: jax.Array) -> jax.Array:
    """One backward-filter call, whose groups are the records."""
    call = functools.partial(_grouped_call, geometry)

    def with_finite_values(x: jax.Array, dy: jax.Array) -> jax.Array:
        # With no cuDNN, XLA keeps groups apart by multiplying with zeros. One record's infinity
        # would then spoil its neighbours' gradients, and so move the sum by more than one record.
        is_finite = _all_finite(x) & _all_finite(dy)
        dw = call(jnp.where(is_finite, x, 0), jnp.where(is_finite, dy, 0))
        return jnp.where(is_finite, dw, jnp.nan)

    dw: jax.Array = jax.lax.platform_dependent(x, dy, cuda=call, default=with_finite_values)
    return dw


def tiled(geometry: Geometry, x: jax.Array, dy: jax.Array) -> jax.Array:
    """`grouped`, for each square tile of the input and output channels."""
    inputs, outputs = geometry.filters[2:]

    def tiles(x: jax.Array) -> list[jax.Array]:
        x = _padded_to(WIDEST_GROUP, x)
        return jnp.split(x, x.shape[-1] // WIDEST_GROUP, axis=-1)

    dw = jnp.block([[grouped(geometry, a, b) for b in tiles(dy)] for a in tiles(x)])
    return dw[..., :inputs, :outputs]


def product(geometry: Geometry, x: jax.Array, dy: jax.Array) -> jax.Array:
    """The input's patches, and one batched matrix product."""
    (height, width, inputs, outputs), stride = geometry.filters, geometry.stride
    x = jnp.pad(x, [(0, 0), (0, 0), *geometry.pads, (0, 0)])
    rows, columns = (stride * (count - 1) + 1 for count in dy.shape[2:4])

    def covered(top: int, left: int) -> jax.Array:
        ends = (*x.shape[:2], top + rows, left + columns, inputs)
        return jax.lax.slice(x, (0, 0, top, left, 0), ends, (1, 1, stride, stride, 1))

    places = itertools.product(range(height), range(width))
    patches = jnp.concatenate([covered(*place) for place in places], axis=-1)
    dw = jnp.einsum("rnhwo,rnhwk->rok", dy, patches)
    return jnp.moveaxis(dw.reshape(len(x), outputs, height, width, inputs), 1, -1)


METHODS: dict[str, Callable[[Geometry, jax.Array, jax.Array], jax.Array]] = {
    each.__name__: each for each in (grouped, tiled, product)
}


def candidates(geometry: Geometry) -> list[str]:
    """The methods that are worth timing for a layer, the likeliest to win first."""
    if not geometry.is_wide:
        return ["grouped", "product"]
    # Under a window of one pixel the input is its own patches, so the product copies nothing.
    first = ["product", "tiled"] if geometry.filters[:2] == (1, 1) else ["tiled", "product"]
    return [*first, "grouped"]


def default_method(geometry: Geometry) -> str:
    return candidates(geometry)[0]


def _all_finite(records: jax.Array) -> jax.Array:
    return jnp.isfinite(records).all(axis=(1, 2, 3, 4), keepdims=True)


def _grouped_call(geometry: Geometry, x: jax.Array, dy: jax.Array) -> jax.Array:
    records, inputs, outputs = len(x), x.shape[-1], dy.shape[-1]
    x, dy = _records_as_groups(x), _records_as_groups(dy)
    convolve = functools.partial(
        jax.lax.conv_general_dilated,
        x,
        window_strides=(geometry.stride, geometry.stride),
        padding=geometry.pads,
        dimension_numbers=("NHWC", "OHWI", "NHWC"),
        feature_group_count=records,
    )
    shape = (dy.shape[-1], *geometry.filters[:2], x.shape[-1] // records)
    (dw,) = jax.linear_transpose(convolve, jax.ShapeDtypeStruct(shape, x.dtype))(dy)
    dw = dw.reshape(records, -1, *dw.shape[1:])[:, :outputs, :, :, :inputs]
    return dw.transpose(0, 2, 3, 4, 1)


def _records_as_groups(x: jax.Array) -> jax.Array:
    return jnp.moveaxis(_padded_to(_CHANNEL_MULTIPLE, x), 0, 3).reshape(*x.shape[1:4], -1)


def _padded_to(multiple: int, x: jax.Array) -> jax.Array:
    return jnp.pad(x, [(0, 0)] * 4 + [(0, -x.shape[-1] % multiple)])
