"""What happens to an image on the device: its random views, and its normalisation."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.data.images.picture import Geometry, Window

WORDS_PER_VIEW = 3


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
    """Images are read at `loaded_size`, cropped to `size`, scaled to [0, 1] and normalised."""

    size: tuple[int, int]
    loaded_size: tuple[int, int]
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fit: str = "crop"
    window: Window | None = None

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.loaded_size, self.channels, self.fit, self.window)

    def as_json(self) -> dict[str, Any]:
        """Fields at their default are left out, as they are in files from before they existed."""
        fields = dataclasses.fields(self)
        return {x.name: value for x in fields if (value := getattr(self, x.name)) != x.default}

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return (*self.size, self.channels)

    def normalise(self, images: jax.Array) -> jax.Array:
        shape = (1,) * (images.ndim - 1) + (-1,)
        mean, std = (np.array(each, np.float32).reshape(shape) for each in (self.mean, self.std))
        return (images.astype(jnp.float32) / 255 - mean) / std

    def centre(self, images: jax.Array) -> jax.Array:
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
        if self.crop_padding or image.shape[:2] != size:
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
