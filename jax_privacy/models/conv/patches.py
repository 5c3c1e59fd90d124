"""Convolution as one matrix product with the image's patches.

Under vmap a record's weight gradient is then a batched matrix product, where XLA's own
convolution becomes a grouped one, which is slow on a CPU.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

Padding = str | int


def explicit_padding(
    image: Sequence[int], window: Sequence[int], stride: int, padding: Padding
) -> list[tuple[int, int]]:
    if isinstance(padding, int):
        return [(padding, padding)] * 2
    return jax.lax.padtype_to_pads(image, window, (stride, stride), padding)


def windows(
    x: jax.Array, window: Sequence[int], stride: int, padding: Padding, fill: float = 0.0
) -> list[jax.Array]:
    """For each place in the window, in row order, the pixel that it covers for every output."""
    pads = explicit_padding(x.shape[1:3], window, stride, padding)
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    rows, columns = (x.shape[axis + 1] - window[axis] + 1 for axis in range(2))
    return [
        x[:, top : top + rows : stride, left : left + columns : stride]
        for top in range(window[0])
        for left in range(window[1])
    ]


def extract(x: jax.Array, window: Sequence[int], stride: int, padding: Padding) -> jax.Array:
    return jnp.concatenate(windows(x, window, stride, padding), axis=-1)


def convolve(x: jax.Array, w: jax.Array, stride: int, padding: Padding) -> jax.Array:
    patches = extract(x, w.shape[:2], stride, padding)
    products = patches.reshape(-1, patches.shape[-1]) @ w.reshape(-1, w.shape[-1]).astype(x.dtype)
    return products.reshape(*patches.shape[:3], -1)
