"""From an image file to the pixels that a viewer would show, at the size that a model takes."""

import contextlib
import dataclasses
import functools
import io
import os
import stat
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageCms, ImageOps, TiffImagePlugin

from jax_privacy.data.images import deep, dicom, library_settings
from jax_privacy.data.images.library_settings import MOST_PIXELS
from jax_privacy.data.images.picture import (
    Geometry,
    IsAVolume,
    Note,
    Picture,
    UnreadableImage,
    applies_to_eight_bits,
    eight_bits,
    resized,
)
from jax_privacy.errors import UserError

# Pillow knows these, but needs another program or a plug-in to read them.
_NOT_BY_ITSELF = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
# Files are known by their content. These are only for finding one by its name.
STILLS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif",
          ".avif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx", ".ico", ".psd",
          ".qoi", ".sgi")  # fmt: skip
NIFTI = (".nii.gz", ".nii")
EXTENSIONS = (*STILLS, *NIFTI, ".dcm", ".dicom", ".ima")
MOST_BYTES = 1 << 30
_OTHER_VOLUMES = (".nrrd", ".nhdr", ".mha", ".mhd", ".mgz")
_SAMPLES_PER_PIXEL = 277
_OPAQUE = 250


@functools.cache
def formats() -> tuple[str, ...]:
    Image.init()
    return tuple(each for each in Image.ID if each not in _NOT_BY_ITSELF)


def read_file(path: str, most: int = -1) -> bytes:
    if "\0" in path:
        raise UnreadableImage("not a path")
    if path.casefold().endswith(_OTHER_VOLUMES):
        raise UnreadableImage("a volume in a format that is not read. Convert it to NIfTI")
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


def is_nifti(content: bytes) -> bool:
    if content.startswith(b"\x1f\x8b"):
        with contextlib.suppress(zlib.error):
            content = zlib.decompressobj(wbits=31).decompress(content[: 1 << 16], 348)
    return content[344:348] == b"n+1\0" or content[4:8] == b"n+2\0"


def decode(content: bytes, geometry: Geometry) -> Picture:
    """A still image. `volumes` reads the rest."""
    with library_settings.our_pixel_limit, reporting_damage():
        if is_nifti(content):
            raise IsAVolume
        # Asked first, since a DICOM file may begin with a TIFF header.
        if not dicom.is_dicom(content):
            return _from_pillows_formats(content, geometry)
        with library_settings.quiet_pydicom:
            pixels, note = dicom.shown(content, geometry.window, MOST_PIXELS)
        image = Image.fromarray(pixels)
        return Picture(resized(image, geometry), note, image.width * image.height)


def from_pillow(image: Image.Image, geometry: Geometry) -> Picture:
    """For an image that the user has opened, which is left as it is."""
    with reporting_damage():
        copy = image.copy()
        copy.getexif().update(image.getexif())
        if hasattr(image, "tag_v2"):  # A TIFF's depth and polarity, which a copy lacks.
            vars(copy)["tag_v2"] = image.tag_v2
        return _finished(_upright(copy), geometry)


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImage(f"has more than the limit of {MOST_PIXELS:,} pixels") from None
    except MemoryError:
        raise UnreadableImage("too large for the memory that is free") from None
    except (UnreadableImage, UserError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds of error for damaged files.
        raise UnreadableImage(f"damaged ({error})") from None


def opened(content: bytes, page: int = 0) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(content), formats=formats())
    except Image.UnidentifiedImageError:
        raise UnreadableImage(_why_unknown(content)) from None
    if page:
        image.seek(page)
    return image


def _why_unknown(content: bytes) -> str:
    if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "a HEIC image, which Pillow does not read. Export it as JPEG or PNG"
    if not content.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return "not a JPEG, PNG, TIFF, DICOM or NIfTI file, nor another image that Pillow reads"
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(content[:8]), io.BytesIO(content)
    file.seek(tags.next)
    tags.load(file)
    if (bands := tags.get(_SAMPLES_PER_PIXEL, 1)) not in (1, 3):
        return f"a TIFF with {bands} bands. Export one of them, or three"
    return "a TIFF that is damaged, or of a kind that Pillow does not read"


def _from_pillows_formats(content: bytes, geometry: Geometry) -> Picture:
    if pages(content, most=2) > 1:
        raise IsAVolume
    return page(content, 0, geometry)


def page(content: bytes, number: int, geometry: Geometry) -> Picture:
    image, note = opened(content, number), None
    decoded = image.width * image.height
    if decoded > MOST_PIXELS:
        raise Image.DecompressionBombError
    if geometry.size:
        # JPEG can skip detail that the resize would discard, which is many times quicker.
        image.draft(None, (2 * max(geometry.size),) * 2)
    is_deep_colour = deep.is_deep_colour(image)
    image.load()
    if is_deep_colour:
        image, note = deep.colour(image, lambda: opened(content, number), geometry.window)
        geometry = dataclasses.replace(geometry, window=None)
    found = _finished(_upright(image), geometry)
    return Picture(found.pixels, note or found.note, decoded)


def pages(content: bytes, most: int) -> int:
    """Of a TIFF stack. A page of another size or kind is a thumbnail, a mask or a pyramid's."""
    if not content.startswith((b"II", b"MM")):
        return 1
    tiff, count = opened(content), 1
    first = tiff.size, tiff.mode
    with contextlib.suppress(Exception):  # The next is missing or damaged, which harms no other.
        while count < most:
            tiff.seek(count)
            if (tiff.size, tiff.mode) != first:
                break
            count += 1
    return count


def _upright(image: Image.Image) -> Image.Image:
    # Once it has turned the pixels, Pillow rewrites the tags, and a mistyped one fails.
    with contextlib.suppress(TypeError, ValueError, SyntaxError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _finished(image: Image.Image, geometry: Geometry) -> Picture:
    if deep.is_deep_grey(image):
        pixels, note = deep.grey(image, geometry.window)
        return Picture(resized(Image.fromarray(pixels), geometry), note)
    is_translucent = (
        image.mode in ("RGBA", "LA") and 0 < np.asarray(image.getchannel("A")).max() < _OPAQUE
    )
    image = _as_shown(image)
    if geometry.window and applies_to_eight_bits(geometry.window):
        image = Image.fromarray(eight_bits(np.asarray(image), *geometry.window))
    return Picture(resized(image, geometry), Note.TRANSLUCENT if is_translucent else None)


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
