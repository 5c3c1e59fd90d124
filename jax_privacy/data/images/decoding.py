"""From an image file to the pixels that a viewer would show, at the size that a model takes."""

import contextlib
import dataclasses
import io
import os
import stat
import struct
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageCms, ImageOps

from jax_privacy.data.images import deep, dicom, library_settings
from jax_privacy.data.images.library_settings import MOST_PIXELS
from jax_privacy.data.images.picture import (
    VOLUME_ADVICE,
    Geometry,
    Note,
    Picture,
    UnreadableImage,
    applies_to_eight_bits,
    eight_bits,
    resized,
)
from jax_privacy.errors import UserError

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "AVIF")
# Files are known by their content. These are only for finding one by its name.
EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp",
              ".gif", ".avif", ".dcm", ".dicom", ".ima")  # fmt: skip
MOST_BYTES = 1 << 30
_VOLUMES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".mgz")


def read_file(path: str, most: int = -1) -> bytes:
    if "\0" in path:
        raise UnreadableImage("not a path")
    if path.casefold().endswith(_VOLUMES):
        raise UnreadableImage(f"a volume. {VOLUME_ADVICE}")
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage("not a file")
        if status.st_size > MOST_BYTES:
            raise UnreadableImage(f"larger than the limit of {MOST_BYTES >> 30} GiB")
        with open(path, "rb") as file:
            return file.read(most)
    except FileNotFoundError:
        raise UnreadableImage("missing") from None
    except OSError as error:
        raise UnreadableImage(f"cannot be read ({error.strerror})") from None


def read_if_dicom(path: str) -> bytes:
    """Of any other file, only the start is read."""
    start = read_file(path, dicom.MARK_LENGTH)
    return read_file(path) if dicom.is_dicom(start) else start


def decode(content: bytes, geometry: Geometry) -> Picture:
    with library_settings.our_pixel_limit, _reporting_damage():
        # Asked first, since a DICOM file may begin with a TIFF header.
        if not dicom.is_dicom(content):
            return _from_pillows_formats(content, geometry)
        with library_settings.quiet_pydicom:
            pixels, note = dicom.shown(content, geometry.window, MOST_PIXELS)
        image = Image.fromarray(pixels)
        return Picture(resized(image, geometry), note, image.width * image.height)


def from_pillow(image: Image.Image, geometry: Geometry) -> Picture:
    """For an image that the user has opened, which is left as it is."""
    with _reporting_damage():
        copy = image.copy()
        copy.getexif().update(image.getexif())
        if hasattr(image, "tag_v2"):  # A TIFF's depth and polarity, which a copy lacks.
            vars(copy)["tag_v2"] = image.tag_v2
        return _finished(_upright(copy), geometry)


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImage(f"has more than the limit of {MOST_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage(
            "not a JPEG, PNG, TIFF, BMP, WebP, GIF, AVIF or DICOM image"
        ) from None
    except (UnreadableImage, UserError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds of error for damaged files.
        raise UnreadableImage(f"damaged ({error})") from None


def _from_pillows_formats(content: bytes, geometry: Geometry) -> Picture:
    def opened() -> Image.Image:
        return Image.open(io.BytesIO(content), formats=FORMATS)

    image, note = opened(), None
    decoded = image.width * image.height
    if decoded > MOST_PIXELS:
        raise Image.DecompressionBombError
    if geometry.size:
        # JPEG can skip detail that the resize would discard, which is many times quicker.
        image.draft(None, (2 * max(geometry.size),) * 2)
    is_deep_colour = deep.is_deep_colour(image)
    image.load()
    if is_deep_colour:
        image, note = deep.colour(image, opened, geometry.window)
        geometry = dataclasses.replace(geometry, window=None)
    found = _finished(_upright(image), geometry)
    if content.startswith((b"II", b"MM")) and _is_stack(opened()):
        note = Note.FIRST_SLICE
    return Picture(found.pixels, note or found.note, decoded)


def _is_stack(tiff: Image.Image) -> bool:
    """A second page of another size or kind is a thumbnail, a mask, or a level of a pyramid."""
    first = tiff.size, tiff.mode
    try:
        tiff.seek(1)
    except Exception:  # There is none, or it is damaged, which does the first no harm.
        return False
    return (tiff.size, tiff.mode) == first


def _upright(image: Image.Image) -> Image.Image:
    # Once it has turned the pixels, Pillow rewrites the tags, and a mistyped one fails.
    with contextlib.suppress(TypeError, ValueError, SyntaxError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _finished(image: Image.Image, geometry: Geometry) -> Picture:
    if deep.is_deep_grey(image):
        pixels, note = deep.grey(image, geometry.window)
        return Picture(resized(Image.fromarray(pixels), geometry), note)
    image = _as_shown(image)
    if geometry.window and applies_to_eight_bits(geometry.window):
        image = Image.fromarray(eight_bits(np.asarray(image), *geometry.window))
    return Picture(resized(image, geometry))


def _as_shown(image: Image.Image) -> Image.Image:
    """In sRGB or grey, with white behind whatever is transparent."""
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


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    except (ImageCms.PyCMSError, OSError):
        return image  # Viewers too ignore a profile that does not suit the pixels.
