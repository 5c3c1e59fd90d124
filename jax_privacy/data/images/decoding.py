"""From an image file to the pixels that a viewer would show, at the size that a model takes."""

import contextlib
import dataclasses
import io
import os
import stat
import struct
import threading

import numpy as np
from PIL import Image, ImageCms, ImageOps

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp")
MOST_PIXELS = 250_000_000
MOST_BYTES = 1 << 30


class _OurPixelLimit(contextlib.AbstractContextManager[None]):
    """Pillow's one global limit would refuse a 200-megapixel photograph, which ours allows.

    It is raised while any of our threads is decoding, and put back when the last has finished.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS = self._before


_OUR_PIXEL_LIMIT = _OurPixelLimit()


class UnreadableImage(ValueError):  # noqa: N818
    """The message is the reason, without the image's name."""


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The shape that images are brought to. With no size, each keeps its own."""

    size: tuple[int, int] | None
    channels: int

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape[2] == self.channels and self.size in (None, shape[:2])


def read_file(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage("not a file")
        if status.st_size > MOST_BYTES:
            raise UnreadableImage(f"larger than the limit of {MOST_BYTES >> 30} GiB")
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        raise UnreadableImage("missing") from None
    except OSError as error:
        raise UnreadableImage(f"cannot be read ({error.strerror})") from None


def decode(content: bytes, geometry: Geometry) -> np.ndarray:
    with _OUR_PIXEL_LIMIT:
        return _decode(content, geometry)


def _decode(content: bytes, geometry: Geometry) -> np.ndarray:
    too_large = UnreadableImage(f"has more than the limit of {MOST_PIXELS:,} pixels")
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise too_large
        if geometry.size:
            # JPEG can skip detail that the resize would discard, which is many times quicker.
            image.draft(None, (2 * max(geometry.size),) * 2)
        image.load()
        # Once it has turned the pixels, Pillow rewrites the tags, and a mistyped one fails.
        with contextlib.suppress(TypeError, ValueError, SyntaxError, struct.error):
            ImageOps.exif_transpose(image, in_place=True)
        return resized(_as_shown(image), geometry)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage("not a JPEG, PNG, TIFF, BMP or WebP image") from None
    except UnreadableImage:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds of error for damaged files.
        raise UnreadableImage(f"damaged ({error})") from None


def resized(image: Image.Image, geometry: Geometry) -> np.ndarray:
    """Crops the centre to the wanted proportions, then scales it bicubically."""
    image = image.convert("L" if geometry.channels == 1 else "RGB")
    if geometry.size and image.size != geometry.size[::-1]:
        image = ImageOps.fit(image, geometry.size[::-1], Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(image.height, image.width, geometry.channels)


def _as_shown(image: Image.Image) -> Image.Image:
    """Eight bits a channel, in sRGB or grey, with white behind whatever is transparent."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_eight_bits(image))
    profile = image.info.get("icc_profile")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if profile:
        image = _to_srgb(image.convert("RGB") if image.mode == "P" else image, profile)
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new(image.mode, image.size, "white"), alpha)
    return image


def _eight_bits(image: Image.Image) -> np.ndarray:
    values = np.nan_to_num(np.asarray(image).astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if image.mode.startswith("I;16"):
        tags = getattr(image, "tag_v2", {})
        low, high = 0, 2 ** tags.get(258, (16,))[0] - 1  # BitsPerSample
        if tags.get(262) == 0:  # WhiteIsZero, which Pillow applies to eight bits only.
            values = high - values
    elif image.mode == "F" and low >= 0 and high <= 1:
        low, high = 0, 1
    # Other signed, 32-bit and float images have no set white, so viewers stretch each one's range.
    scale = 255 / (high - low) if high > low else 0.0
    return np.rint(values * scale - low * scale).clip(0, 255).astype(np.uint8)


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    except (ImageCms.PyCMSError, OSError):
        return image  # Viewers too ignore a profile that does not suit the pixels.
