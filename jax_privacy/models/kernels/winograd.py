"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016): a quarter of the products.

Images are cut into 6×6 tiles that overlap by two pixels. Tiles and filters are transformed,
multiplied at each of the 36 points, and transformed back into 4×4 outputs. The gradients run
the same three transforms transposed. Every transform takes one axis at a time, and channels
stay last throughout, so nothing is ever transposed in memory.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier as materialise

from jax_privacy.models.kernels import patches

# With infinity, the six points. These round several times less than the usual 0, ±1 and ±2.
_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the six points."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_TILES = np.linalg.inv(_evaluation(6)).T.round(12)
_FILTERS = _evaluation(3)
_OUTPUTS = _evaluation(4).T
# With fewer tiles, transforming a record's 36 gradient matrices costs more than it saves.
_FEWEST_TILES_FOR_GRADIENT = 16
# The transforms magnify rounding about five times, so a GPU must not round the products to TF32.
_einsum = functools.partial(jnp.einsum, precision="highest")


def suits(x: jax.Array, w: jax.Array) -> bool:
    """The transforms pay only with enough channels, and images of at least one tile."""
    return w.shape[:2] == (3, 3) and min(w.shape[2:]) >= 16 and min(x.shape[1:3]) >= 4


def convolve(x: jax.Array, w: jax.Array) -> jax.Array:
    """Stride 1, SAME padding. In float32: the transforms would magnify bfloat16's rounding."""
    height, width = x.shape[1:3]
    whole_tiles = jnp.pad(x, ((0, 0), (0, -height % 4), (0, -width % 4), (0, 0)))
    y = _convolve(whole_tiles.astype(jnp.float32), materialise(w))
    return y[:, :height, :width].astype(x.dtype)


@jax.custom_vjp
def _convolve(x: jax.Array, w: jax.Array) -> jax.Array:
    return _forward(x, w)[0]


def _forward(x: jax.Array, w: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    tiles, filters = _to_tiles(x), _to_filters(w)
    y = _from_products(_einsum("ptc,pco->pto", tiles, filters), x.shape)
    return y, (x, tiles, filters)


def _backward(saved: tuple[jax.Array, ...], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, tiles, filters = saved
    d_products = _from_products_transposed(dy)
    dx = _to_tiles_transposed(_einsum("pto,pco->ptc", d_products, filters), x.shape)
    if tiles.shape[1] >= _FEWEST_TILES_FOR_GRADIENT:
        dw = _to_filters_transposed(_einsum("ptc,pto->pco", tiles, d_products))
    else:
        dw = jnp.tensordot(patches.extract(x, (3, 3), 1, "SAME"), dy, [(0, 1, 2)] * 2)
    return dx, dw.reshape(3, 3, *filters.shape[1:])


_convolve.defvjp(_forward, _backward)


def _to_tiles(x: jax.Array) -> jax.Array:
    n, height, width, channels = x.shape
    down, across = height // 4, width // 4
    x = materialise(jnp.pad(x, ((0, 0), (1, 3), (1, 3), (0, 0))))
    x = x.reshape(n, down + 1, 4, width + 4, channels)
    x = materialise(_mix(_TILES, [x[:, i // 4 : i // 4 + down, i % 4] for i in range(6)], 2))
    x = jnp.moveaxis(x, 2, 0).reshape(6, n, down, across + 1, 4, channels)
    x = _mix(_TILES, [x[:, :, :, j // 4 : j // 4 + across, j % 4] for j in range(6)], 1)
    return materialise(x).reshape(36, -1, channels)


def _to_tiles_transposed(d_tiles: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    n, height, width, channels = shape
    d_tiles = d_tiles.reshape(6, 6, n, height // 4, width // 4, channels)
    rows = materialise(_overlap_add(_slices(d_tiles, axis=1), tile_axis=3))
    return _overlap_add(_slices(rows, axis=0), tile_axis=1).reshape(shape)


def _overlap_add(points: Sequence[jax.Array], tile_axis: int) -> jax.Array:
    """A tile's four inner pixels, of which the outer two also lie at the edge of a neighbour."""

    def shifted(point: jax.Array, by: int) -> jax.Array:
        edges = [(by, -by, 0) if axis == tile_axis else (0, 0, 0) for axis in range(point.ndim)]
        return jax.lax.pad(point, jnp.zeros((), point.dtype), edges)

    from_neighbours = np.array([[_TILES[5, 5], 0], [0, 0], [0, 0], [0, _TILES[0, 0]]])
    matrix = np.hstack([_TILES.T[1:5], from_neighbours])
    return _mix(matrix, [*points, shifted(points[5], 1), shifted(points[0], -1)], tile_axis + 1)


def _to_filters(w: jax.Array) -> jax.Array:
    rows = materialise(_mix(_FILTERS, _slices(w, axis=0), 0))
    return materialise(_mix(_FILTERS, _slices(rows, axis=1), 1)).reshape(36, *w.shape[2:])


def _to_filters_transposed(d_filters: jax.Array) -> jax.Array:
    d_filters = d_filters.reshape(6, 6, *d_filters.shape[1:])
    rows = materialise(_mix(_FILTERS.T, _slices(d_filters, axis=1), 1))
    return materialise(_mix(_FILTERS.T, _slices(rows, axis=0), 0))


def _from_products(products: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    n, height, width, _ = shape
    products = products.reshape(6, 6, n, height // 4, width // 4, -1)
    rows = materialise(_mix(_OUTPUTS, _slices(products, axis=1), 4))
    return _mix(_OUTPUTS, _slices(rows, axis=0), 2).reshape(n, height, width, -1)


def _from_products_transposed(dy: jax.Array) -> jax.Array:
    n, height, width, channels = dy.shape
    dy = materialise(dy).reshape(n, height // 4, 4, width // 4, 4, channels)
    rows = jnp.moveaxis(materialise(_mix(_OUTPUTS.T, _slices(dy, axis=2), 2)), 2, 0)
    return materialise(_mix(_OUTPUTS.T, _slices(rows, axis=4), 1)).reshape(36, -1, channels)


def _slices(x: jax.Array, axis: int) -> list[jax.Array]:
    return [jax.lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


def _mix(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """matrix @ parts, with the result's rows along a new `axis`.

    Written as broadcast multiply-adds, it compiles to one loop that writes each value once. Each
    row reads all the parts again, and finds them in the cache only if `axis` is an inner one.
    """
    shape = [-1 if each == axis else 1 for each in range(parts[0].ndim + 1)]
    terms = [
        column.astype(np.float32).reshape(shape) * jnp.expand_dims(part, axis)
        for column, part in zip(matrix.T, parts, strict=True)
        if column.any()
    ]
    return sum(terms[1:], terms[0])
