"""Every form of an image reads as the picture that a viewer shows."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from jax_privacy.data import dataset
from jax_privacy.data.images import decoding
from jax_privacy.data.images.picture import Geometry, UnreadableImage
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError
from tests.data.sources.test_benchmarks import FORMS, write
from tests.helpers import save_npz

Y, X = np.mgrid[0:16, 0:24]
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "AVIF")
COLOUR = np.stack([X * 10, Y * 16, 240 - X * 5 - Y * 4], axis=-1).astype(np.uint8)
GREY = np.round((X + Y * 24) * 255 / 383).astype(np.uint8)
AS_IS = Geometry(None, 3)


def decode(content, geometry):
    return decoding.decode(content, geometry).pixels


def encoded(image, kind, **options):
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        content, kind, **options
    )
    return content.getvalue()


def assert_shows(content, picture, tolerance=0):
    found = decode(content, AS_IS).astype(int)
    assert found.shape == (*picture.shape[:2], 3)
    assert np.abs(found - picture.reshape(*picture.shape[:2], -1)).mean() <= tolerance


@pytest.mark.parametrize("kind", FORMATS)
def test_formats(kind):
    tolerance = 5 if kind == "GIF" else 3  # It has only 256 colours.
    assert_shows(encoded(COLOUR, kind, quality=98, compression="jpeg"), COLOUR, tolerance)
    assert_shows(encoded(GREY, kind), GREY, tolerance=3)


@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        (GREY.astype("<u2") * 257, "PNG"),
        (GREY.astype("<u2") * 257, "TIFF"),
        ((GREY.astype("<u2") * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.int32) * 1000 - 5000, "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
        (GREY.astype(np.float32) * 7, "TIFF"),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(stored, kind):
    assert_shows(encoded(stored, kind), GREY)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("P", "PNG"), ("CMYK", "TIFF"), ("CMYK", "JPEG"), ("YCbCr", "JPEG"), ("RGBA", "WEBP")],
)
def test_modes(mode, kind):
    image = Image.fromarray(COLOUR)
    assert_shows(encoded(image.quantize() if mode == "P" else image.convert(mode), kind), COLOUR, 4)


def test_one_bit():
    assert_shows(encoded(GREY > 99, "PNG"), (GREY > 99) * 255)


def test_what_is_transparent_is_white():
    hidden = X < 8
    for picture in (COLOUR, GREY[..., None]):
        with_alpha = np.dstack([picture, np.uint8(~hidden * 255)])
        assert_shows(encoded(with_alpha, "PNG"), np.where(hidden[..., None], 255, picture))
    keyed = np.where(hidden, 0, 100).astype(np.uint8)
    for mode in ("L", "P"):
        assert_shows(
            encoded(Image.fromarray(keyed).convert(mode), "PNG", transparency=0),
            np.where(hidden, 255, 100),
        )


def test_a_colour_profile_is_applied():
    lab, srgb = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
    stored = ImageCms.profileToProfile(Image.fromarray(COLOUR), srgb, lab, outputMode="LAB")
    assert_shows(encoded(stored, "TIFF"), COLOUR, tolerance=2)
    assert_shows(encoded(COLOUR, "PNG", icc_profile=b"not a profile"), COLOUR)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, COLOUR[:, ::-1]),
        (3, np.rot90(COLOUR, 2)),
        (5, COLOUR.swapaxes(0, 1)),
        (6, np.rot90(COLOUR)),
        (8, np.rot90(COLOUR, -1)),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_orientation_tags(kind, orientation, stored):
    tags = Image.Exif()
    tags[0x0112] = orientation
    assert_shows(encoded(np.ascontiguousarray(stored), kind, exif=tags), COLOUR, tolerance=4)


@pytest.mark.parametrize(("tag", "kind"), [(0x011A, 2), (0x0128, 7)], ids=["text", "undefined"])
def test_a_mistyped_tag_beside_the_orientation_does_no_harm(tag, kind):
    entries = struct.pack("<HHIIHHI4s", 0x0112, 3, 1, 6, tag, kind, 3, b"72")
    tags = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    stored = np.ascontiguousarray(np.rot90(COLOUR))
    assert_shows(encoded(stored, "JPEG", exif=tags), COLOUR, tolerance=4)


def test_resizing_keeps_the_centre_and_its_proportions():
    wide = np.zeros((200, 600, 3), np.uint8)
    wide[50:150, 250:350] = 255
    for kind in ("PNG", "JPEG"):
        found = decode(encoded(wide, kind), Geometry((20, 20), 1))[..., 0] > 128
        assert found[5:15, 5:15].all()
        assert found.sum() == 100


@pytest.mark.parametrize(("fit", "rows"), [("pad", slice(3, 21)), ("stretch", slice(0, 24))])
def test_padding_and_stretching_keep_the_sides(fit, rows):
    wide = np.full((480, 640), 100, np.uint8)
    wide[:, :70] = wide[:, -70:] = 255
    content = encoded(wide, "PNG")
    assert decode(content, Geometry((24, 24), 1)).max() < 110
    found = decode(content, Geometry((24, 24), 1, fit))[..., 0]
    assert (found[rows, [0, -1]] == 255).all()
    assert np.count_nonzero(found) == found[rows].size
    assert decode(encoded(wide[:1], "PNG"), Geometry((24, 24), 1, fit)).any()


def test_huge_images_and_files_are_refused_without_reading_them(tmp_path):
    content = bytearray(encoded(GREY, "PNG"))
    content[16:24] = struct.pack(">II", 100_000, 100_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UnreadableImage, match="limit of 250,000,000 pixels"):
        decode(bytes(content), AS_IS)
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(decoding.MOST_BYTES + 1)
    with pytest.raises(UnreadableImage, match="limit of 1 GiB"):
        decoding.read_file(str(tmp_path / "huge.png"))


def mutations(content, count):
    generator = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(content)
        reach = len(content) if generator.random() < 0.5 else min(len(content), 200)
        for place in generator.integers(reach, size=generator.integers(1, 5)):
            changed[place] = generator.integers(256)
        yield bytes(
            changed[: generator.integers(len(content))] if generator.random() < 0.2 else changed
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMATS)
def test_fuzzed_images_give_a_picture_or_our_error(kind, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_PIXELS", 10**6)
    for content in mutations(encoded(COLOUR, kind), 200):
        with contextlib.suppress(UnreadableImage):
            assert decode(content, Geometry((8, 8), 3)).shape == (8, 8, 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "form", ["npz", "idx", "idx unzipped", "cifar10 binary archive", "cifar100 python unpacked"]
)
def test_fuzzed_archives_give_data_or_our_error(form, tmp_path):
    save_npz(tmp_path / "a.npz", train=8, test=4, size=4)
    name, contents = FORMS.get(form, ("npz", {"a.npz": (tmp_path / "a.npz").read_bytes()}))
    first, refused = next(iter(contents)), 0
    for content in mutations(contents[first], 100):
        path = write(tmp_path, {**contents, first: content})
        try:
            assert len(
                dataset.load(DataSettings(name, f"{path}/a.npz" if name == "npz" else path)).train
            )
        except UserError:
            refused += 1
    assert refused > 10
