"""Two layers of fixed filters that have seen only synthetic pictures, under a linear head.

Each layer is Coates, Lee and Ng's (2011): k-means on whitened patches. The pictures are "dead
leaves", overlapping shapes whose edges and sizes are like those in photographs.
"""

import dataclasses
import functools
from typing import Any

import haiku as hk
import jax
import numpy as np

from jax_privacy import console
from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import Arrays, WithLinearHead
from jax_privacy.models.kernels import FORWARD
from jax_privacy.models.model import Mode

# NumPy's arrays while the filters are made, and JAX's when they are used.
Array = Any

_FIXED = "filter_bank/fixed"
# These were chosen on held-out training images of CIFAR-10.
_FIRST_FILTERS, _SECOND_FILTERS_PER_WIDTH = 32, 64
_FIRST_SIDE, _SECOND_SIDE = 4, 2
_FIRST_THRESHOLD, _SECOND_THRESHOLD = 0.3, 0.7
# Added to a patch's variance, so that the noise in a flat one is not blown up.
_FIRST_FLOOR, _SECOND_FLOOR = 0.016, 0.01
_COLOUR_GAIN, _BRIGHTNESS_REMOVED = 1.5, 0.7
_PICTURES, _LEAVES, _PATCHES, _ROUNDS, _WHITENING_FLOOR = 160, 80, 40_000, 8, 0.1


@dataclasses.dataclass(frozen=True)
class FilterBank(WithLinearHead):
    """Its features are (places, channels). If `symmetric`, a mirror image has the same ones."""

    name = "filter_bank"
    head_name = "filter_bank/head"

    width: int
    symmetric: bool
    grid: int = 4

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        def fixed(name: str, *shape: int) -> jax.Array:
            with layers.scope(_FIXED):
                start = initializers.normal(shape[0] ** -0.5)
                return hk.get_parameter(name, shape, init=start).astype(images.dtype)

        channels, maps = images.shape[-1], 2 * _FIRST_FILTERS + images.shape[-1]
        first = fixed("first", _FIRST_SIDE**2 * channels, _FIRST_FILTERS)
        second = fixed("second", _SECOND_SIDE**2 * maps, _SECOND_FILTERS_PER_WIDTH * self.width)
        centre = fixed("centre", maps)

        def of(images: jax.Array) -> jax.Array:
            x = _second_patches(_first_layer(images, first), centre) @ second
            shares = np.kron(*(_shares(side, self.grid, spread=0.4) for side in x.shape[1:3]))
            x, shares = x.reshape(len(x), -1, x.shape[-1]), shares.astype(x.dtype)
            pooled = [shares[None] @ jax.nn.relu(each - _SECOND_THRESHOLD) for each in (x, -x)]
            return jax.numpy.sqrt(jax.numpy.concatenate(pooled, axis=-1) + 0.01)

        def of_both(images: jax.Array) -> jax.Array:
            return (of(images) + of(images[:, :, ::-1])) / 2 if self.symmetric else of(images)

        if mode.backend is FORWARD and len(images) > 1:
            # One image's responses stay in a CPU's cache, which is over twice as quick.
            return jax.lax.map(lambda image: of_both(image[None])[0], images)
        return of_both(images)

    def fixed_weights(self, seed: int, input_shape: tuple[int, ...]) -> Arrays:
        return _filters(seed, input_shape[-1], _SECOND_FILTERS_PER_WIDTH * self.width)

    def is_trainable(self, weight: str) -> bool:
        return super().is_trainable(weight) and not weight.startswith(_FIXED)

    def smallest_side(self, channels: int) -> int:
        return 8


def _first_layer(images: Array, filters: Array) -> Array:
    """At half the size: the strength of each edge, and the colour, which the patches have lost."""
    xp = images.__array_namespace__()
    edges = _both_signs(_first_patches(images) @ filters, _FIRST_THRESHOLD)
    rows, columns = edges.shape[1:3]
    half, start = (rows // 2, columns // 2), _FIRST_SIDE // 2
    colour = _pooled(images[:, start : start + rows, start : start + columns], half, spread=0.45)
    colour = _COLOUR_GAIN * (colour - _BRIGHTNESS_REMOVED * colour.mean(axis=-1, keepdims=True))
    # The square root evens out strong and weak edges.
    return xp.concatenate([xp.sqrt(_pooled(edges, half, spread=0.45) + 1e-3), colour], axis=-1)


def _first_patches(images: Array) -> Array:
    patches = _patches(images, _FIRST_SIDE)
    return _normalised(patches - patches.mean(axis=-1, keepdims=True), _FIRST_FLOOR)


def _second_patches(maps: Array, centre: Array) -> Array:
    return _normalised(_patches(maps - centre[None, None, None], _SECOND_SIDE), _SECOND_FLOOR)


def _patches(x: Array, side: int) -> Array:
    rows, columns = (size - side + 1 for size in x.shape[1:3])
    shifted = [x[:, i : i + rows, j : j + columns] for i in range(side) for j in range(side)]
    return x.__array_namespace__().concatenate(shifted, axis=-1)


def _normalised(patches: Array, floor: float) -> Array:
    return patches / ((patches * patches).mean(axis=-1, keepdims=True) + floor) ** 0.5


def _both_signs(x: Array, threshold: float) -> Array:
    xp = x.__array_namespace__()
    return xp.maximum(xp.concatenate([x, -x], axis=-1) - threshold, 0)


def _shares(side: int, cells: int, spread: float) -> np.ndarray:
    """Gaussian averages on a coarser grid, whose deviation is `spread` of its cells."""
    places = (np.arange(side) + 0.5) * cells / side
    shares = np.exp(-0.5 * ((places - np.arange(cells)[:, None] - 0.5) / spread) ** 2)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _pooled(x: Array, size: tuple[int, int], spread: float) -> Array:
    for axis, cells in enumerate(size, 1):
        shares = _shares(x.shape[axis], cells, spread).astype(x.dtype)
        pattern = "ah,nhwc->nawc" if axis == 1 else "aw,nhwc->nhac"
        x = x.__array_namespace__().einsum(pattern, shares, x, optimize=True)
    return x


@functools.cache
def _filters(seed: int, channels: int, count: int) -> Arrays:
    """In float64, so that no machine's rounding moves a patch to another cluster."""
    console.say("Drawing the filters from synthetic pictures.")
    generator = np.random.default_rng(seed)
    pictures = _dead_leaves(generator, channels)
    first = _clustered(_first_patches(pictures), _FIRST_FILTERS, generator)
    maps = _first_layer(pictures, first)
    centre = maps.mean(axis=(0, 1, 2))
    second = _clustered(_second_patches(maps, centre), count, generator)
    found = {"first": first, "centre": centre, "second": second}
    return {f"{_FIXED}/{name}": each.astype(np.float32) for name, each in found.items()}


def _dead_leaves(generator: np.random.Generator, channels: int) -> np.ndarray:
    """32×32 pictures of ellipses and rectangles, with values from −2 to 2, as images have."""
    y, x = np.ogrid[:64, :64]
    pictures = np.zeros((_PICTURES, 64, 64, channels))
    for picture in pictures:
        for size, turn, stretch, across, down, kind, grey in generator.random((_LEAVES, 7)):
            # Sizes follow a power law, which makes the pictures look alike at every scale.
            radius, aspect = 3 * (1 - 0.99 * size) ** -0.7, np.exp(1.8 * (stretch - 0.5))
            cos, sin = np.cos(np.pi * turn), np.sin(np.pi * turn)
            dx, dy = (x - 64 * across) / radius, (y - 64 * down) / radius
            u, v = (dx * cos + dy * sin) ** 2 * aspect**2, (dy * cos - dx * sin) ** 2 / aspect**2
            is_inside = (u + v if kind < 0.5 else np.maximum(u, v)) < 1
            picture[is_inside] = grey + generator.normal(0, 0.1, channels)
    # Drawn at twice the size, for soft edges.
    pictures = pictures.reshape(-1, 32, 2, 32, 2, channels).mean(axis=(2, 4))
    pictures += generator.normal(0, 0.01, (_PICTURES, 32, 32, 1))
    return np.asarray(4 * pictures.clip(0, 1) - 2)


def _clustered(patches: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Filters by spherical k-means on whitened patches, with the whitening folded in."""
    patches = generator.permutation(patches.reshape(-1, patches.shape[-1]))[:_PATCHES]
    values, vectors = np.linalg.eigh(patches.T @ patches / len(patches))
    whitening = vectors / np.sqrt(values + _WHITENING_FLOOR) @ vectors.T
    white = patches @ whitening
    lengths = np.linalg.norm(white, axis=1)
    centres = _unit(white[lengths > np.median(lengths)][:count])  # A flat patch has no direction.
    for _ in range(_ROUNDS):
        matches = white @ centres.T
        sizes = np.abs(matches)
        nearest = np.where(sizes == sizes.max(axis=1, keepdims=True), matches, 0)
        centres = _unit(centres + nearest.T @ white)
    return np.asarray(whitening @ centres.T)


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
