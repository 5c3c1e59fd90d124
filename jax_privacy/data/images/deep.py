"""Images that Pillow opens with more than eight bits a channel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from jax_privacy.data.images.picture import FEW_LEVELS, Note, Window, eight_bits

_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def grey(image: Image.Image, window: Window | None) -> tuple[np.ndarray, Note | None]:
    values = np.nan_to_num(np.asarray(image).astype(np.float32), posinf=0, neginf=0)
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(_BITS_PER_SAMPLE, (0,))[0]
    # Pillow inverts such images itself only when they have eight bits.
    is_inverted = image.mode.startswith("I;16") and tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    if window:
        shown = eight_bits(values, *window)
        return 255 - shown if is_inverted else shown, None
    darkest, brightest = float(values.min()), float(values.max())
    if image.mode.startswith("I;16"):
        white = 2 ** (bits or 16) - 1
    elif image.mode == "F" and darkest >= 0 and brightest <= 1:
        white = 1
    else:
        is_narrow = bits == 16 and _collapses(brightest - darkest, 2**16)
        note = Note.COLLAPSED if is_narrow else Note.STRETCHED
        return eight_bits(values, darkest, brightest), note
    shown = eight_bits(white - values if is_inverted else values, 0, white)
    return shown, Note.COLLAPSED if _collapses(brightest - darkest, white) else None


def is_deep_colour(image: Image.Image) -> bool:
    """Ask before the image is loaded. Pillow will keep only the high byte of each value."""
    starts = ("RGB;16", "RGBA;16", "RGBX;16")
    return any(_raw_mode(tile).startswith(starts) for tile in _tiles(image))


def colour(
    high: Image.Image, reopen: Callable[[], Image.Image], window: Window | None
) -> tuple[Image.Image, Note | None]:
    pixels = np.array(high)
    if window is None:
        return high, Note.COLLAPSED if np.ptp(pixels[..., :3]) <= FEW_LEVELS else None
    # Told that the bytes come in the other order, Pillow keeps the low one instead.
    low = reopen()
    for number, tile in enumerate(tiles := _tiles(low)):
        mode = _raw_mode(tile)[:-1] + ("L" if _raw_mode(tile).endswith("B") else "B")
        arguments = mode if isinstance(tile.args, str) else (mode, *tile.args[1:])
        tiles[number] = tile._replace(args=arguments)
    values = pixels.astype(np.uint16) << 8 | np.asarray(low)
    pixels[..., :3] = eight_bits(values[..., :3], *window)
    shown = Image.fromarray(pixels)
    shown.info = high.info
    return shown, None


def _collapses(span: float, whole: float) -> bool:
    return 0 < 255 * span / whole <= FEW_LEVELS


def _tiles(image: Image.Image) -> list[Any]:
    return getattr(image, "tile", None) or []


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)
