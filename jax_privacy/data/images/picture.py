"""One image as a model takes it: eight bits a channel, at a set size."""

import dataclasses
import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from jax_privacy.errors import UserError

# The values, in a file's own units, that become black and white.
Window = tuple[float, float]

# An image with no more grey levels than this is too flat to learn from.
FEW_LEVELS = 32
# Past this side, images are not enlarged by more than a factor of two.
_LARGEST_ENLARGED_SIDE = 2048


class UnreadableImage(ValueError):  # noqa: N818
    """The message is the reason, without the image's name."""


class IsAVolume(UnreadableImage):
    def __init__(self) -> None:
        super().__init__(
            "a volume, where still images are expected. To train on both, set data.slices"
        )


@dataclasses.dataclass(frozen=True)
class Geometry:
    """How images are brought to a model's input. With no size, each keeps its own."""

    size: tuple[int, int] | None
    channels: int
    fit: str = "crop"
    window: Window | None = None
    # With volumes, how many slices stand for each. They lie one under another, as one tall image.
    slices: int = 0

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape[2] == self.channels and self.size in (None, shape[:2])


class Note(enum.Enum):
    """Ways in which an image can be read without an error, and yet not as its owner expects."""

    # It is deep, and uses so little of its type's range that few grey levels are left.
    COLLAPSED = enum.auto()
    # It has no set black or white, so its own darkest and brightest values were taken for them.
    STRETCHED = enum.auto()
    # Hardly any of its values lie within data.window.
    OUTSIDE_WINDOW = enum.auto()
    # It has an alpha channel, by which none of its pixels is opaque.
    TRANSLUCENT = enum.auto()
    # It is a single image, which stands in for every slice of a volume.
    STILL = enum.auto()


class Picture(NamedTuple):
    pixels: np.ndarray
    note: Note | None = None
    # How many pixels the file has, which tells what decoding it again would cost.
    decoded: int = 0


def resized(image: Image.Image, geometry: Geometry) -> np.ndarray:
    """Scales bicubically. Other proportions are cropped to the centre, padded or stretched."""
    image = image.convert("L" if geometry.channels == 1 else "RGB")
    if geometry.size and image.size != (size := geometry.size[::-1]):
        if max(size) > max(_LARGEST_ENLARGED_SIDE, 2 * max(image.size)):
            raise UserError(
                f"data.image_size is {max(size):,}, but an image is only {image.width}×"
                f"{image.height}. Past {_LARGEST_ENLARGED_SIDE:,}, the limit is twice its size."
            )
        image = _FITS[geometry.fit](image, size, Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(image.height, image.width, geometry.channels)


def _padded(image: Image.Image, size: tuple[int, int], method: Image.Resampling) -> Image.Image:
    # ImageOps.pad would round a very thin image to no pixels at all.
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(round(side * scale), 1) for side in image.size)
    page = Image.new(image.mode, size)
    corner = (size[0] - width) // 2, (size[1] - height) // 2
    page.paste(image.resize((width, height), method), corner)
    return page


_FITS: dict[str, Callable[..., Image.Image]] = {
    "crop": ImageOps.fit,
    "pad": _padded,
    "stretch": Image.Image.resize,
}
FITS = tuple(_FITS)


def eight_bits(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """`low` becomes 0 and `high` 255, and what lies beyond them is clipped."""
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    scale = 255 / (high - low) if high != low else 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        return np.rint(values * scale - low * scale).clip(0, 255).astype(np.uint8)


def applies_to_eight_bits(window: Window | None) -> bool:
    # A window past 0 to 255, or within 0 to 1, is for deeper images. One with eight bits is then an
    # export of such an image, and has been windowed already.
    return window is not None and window[0] >= 0 and 1 < window[1] <= 255
