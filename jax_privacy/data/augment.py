"""What happens to an image on the device: its random views, and its normalisation."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jax_privacy.data.images.picture import Geometry, Window

WORDS_PER_VIEW = 3
# From one image's views and a key to other views, perhaps more or fewer.
Transform = Callable[[jax.Array, jax.Array], jax.Array]
_MIXUP_ALPHA, _MIXUP_QUANTILES = 0.2, 1024


class Views(Protocol):
    """How a stored input becomes what the model sees."""

    @property
    def multiplicity(self) -> int: ...

    def __call__(self, image: jax.Array, words: jax.Array) -> jax.Array:
        """One input's views in training, given WORDS_PER_VIEW random uint32 for each."""

    def for_scoring(self, images: jax.Array) -> jax.Array:
        """The one view of each input in a batch by which it is scored."""


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Images are read at `loaded_size`, cropped to `size`, scaled to [0, 1] and normalised.

    Feature vectors have no size, as many `channels` as they are long, and are left as they are.
    """

    size: tuple[int, ...]
    loaded_size: tuple[int, ...]
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fit: str = "crop"
    window: Window | None = None
    # An image with no set black or white is taken over its own range, and not refused.
    stretch: bool = False
    # With volumes: how many slices of that size lie one under another in an input.
    slices: int = 0

    @property
    def geometry(self) -> Geometry:
        size = (self.loaded_size[0], self.loaded_size[1]) if self.size else None
        return Geometry(size, self.channels, self.fit, self.window, self.slices)

    @property
    def stored(self) -> jax.ShapeDtypeStruct:
        """One input as it is read."""
        kind = np.uint8 if self.size else np.float32
        return jax.ShapeDtypeStruct(self._tall(self.loaded_size), kind)

    def as_json(self) -> dict[str, Any]:
        """Fields at their default are left out."""
        fields = dataclasses.fields(self)
        return {x.name: value for x in fields if (value := getattr(self, x.name)) != x.default}

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._tall(self.size)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Of one image or slice, as a network takes it."""
        return (*self.size, self.channels)

    def _tall(self, size: tuple[int, ...]) -> tuple[int, ...]:
        return (
            (self.slices * size[0], size[1], self.channels)
            if self.slices
            else (*size, self.channels)
        )

    def normalise(self, images: jax.Array) -> jax.Array:
        shape = (1,) * (images.ndim - 1) + (-1,)
        mean, std = (np.array(each, np.float32).reshape(shape) for each in (self.mean, self.std))
        return (images.astype(jnp.float32) / 255 - mean) / std

    def centre(self, images: jax.Array) -> jax.Array:
        if not self.size:
            return images
        if self.slices:
            return self.normalise(images)
        (height, width), (rows, columns) = self.size, self.loaded_size
        top, left = (rows - height) // 2, (columns - width) // 2
        return self.normalise(images[:, top : top + height, left : left + width])


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """K views of an image: padded symmetrically, cropped at random, and perhaps mirrored.

    Each view is mirrored with probability one half, but they alternate, so two views are
    always an image and its mirror image. That makes their average less noisy.
    """

    preprocessing: Preprocessing
    multiplicity: int = 1
    crop_padding: int = 0
    flip: bool = False

    def __call__(self, image: jax.Array, words: jax.Array) -> jax.Array:
        count, size = self.multiplicity, self.preprocessing.size
        views = jnp.broadcast_to(image, (count, *image.shape))
        if not size:
            return views
        if self.crop_padding or image.shape != self.preprocessing.input_shape:
            edge = (self.crop_padding, self.crop_padding)
            padded = jnp.pad(image, (edge, edge, (0, 0)), mode="symmetric")
            places = np.array(padded.shape[:2], np.uint32) - np.array(size, np.uint32) + 1

            def crop(corner: jax.Array) -> jax.Array:
                start = (corner[0], corner[1], np.uint32(0))
                return jax.lax.dynamic_slice(padded, start, (*size, image.shape[2]))

            views = jax.vmap(crop)(words[:, :2] % places[None])
        if self.flip:
            views = jnp.where(is_mirrored(words)[:, None, None, None], views[:, :, ::-1], views)
        return self.preprocessing.normalise(views)

    def for_scoring(self, images: jax.Array) -> jax.Array:
        return self.preprocessing.centre(images)


def is_mirrored(words: jax.Array) -> jax.Array:
    return (words[0, 2] + np.arange(len(words), dtype=np.uint32)) % 2 == 1


def self_mixup(views: jax.Array, key: jax.Array, count: int) -> jax.Array:
    """The views, and `count` more that each mix two of them (Bao et al. 2023)."""
    # Quantiles of the Beta distribution, since JAX's own sampler takes seconds to compile.
    places = (np.arange(_MIXUP_QUANTILES) + 0.5) / _MIXUP_QUANTILES
    shares = jnp.asarray(scipy.special.betaincinv(_MIXUP_ALPHA, _MIXUP_ALPHA, places), jnp.float32)
    first, offset, place = jax.random.bits(key, (3, count), jnp.uint32)
    first = first % len(views)
    second = (first + 1 + offset % (len(views) - 1)) % len(views)
    share = shares[place % _MIXUP_QUANTILES].reshape(-1, *[1] * (views.ndim - 1))
    return jnp.concatenate([views, share * views[first] + (1 - share) * views[second]])
