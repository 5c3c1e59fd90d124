"""Images with more than eight bits, and data.window."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import jax_privacy
from jax_privacy.data import dataset, doubts
from jax_privacy.data.images import decoding
from jax_privacy.data.images.picture import Geometry, Note
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError
from tests import helpers, own
from tests.data.images.test_decoding import COLOUR, GREY, encoded


def deepened(pixels, low, high, dtype):
    return np.rint(low + pixels / 255 * (high - low)).astype(dtype)


def signed_tiff(values):
    return encoded(values.astype(np.int16).view(np.uint16), "TIFF", tiffinfo={339: 2})


def colour_png(values):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)


TWELVE = deepened(COLOUR, 0, 4095, np.uint16)
FORMS = {
    "12 bits in a TIFF": (encoded(deepened(GREY, 0, 4095, np.uint16), "TIFF"), (0, 4095), GREY),
    "12 bits in a PNG": (encoded(deepened(GREY, 0, 4095, np.uint16), "PNG"), (0, 4095), GREY),
    "offset": (encoded(deepened(GREY, 31744, 34768, np.uint16), "PNG"), (31744, 34768), GREY),
    "signed": (signed_tiff(deepened(GREY // 2, -1000, 400, int)), (-1000, 400), GREY // 2),
    "small floats": (encoded(GREY / np.float32(25500), "TIFF"), (0, 0.01), GREY),
    "colour": (colour_png(TWELVE), (0, 4095), COLOUR),
    "colour with alpha": (
        colour_png(np.dstack([TWELVE, GREY * 0 + np.uint16(65535)])),
        (0, 4095),
        COLOUR,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_window_gives_the_eight_bit_twin_and_its_absence_is_noticed(form):
    content, window, twin = FORMS[form]
    found = decoding.decode(content, Geometry(None, 3, window=window))
    assert (found.pixels == twin.reshape(*twin.shape[:2], -1)).all()
    assert found.note is None
    assert decoding.decode(content, Geometry(None, 3)).note == Note.COLLAPSED


@pytest.mark.parametrize(
    ("window", "expected"), [((0, 4095), [0, 100, 255]), ((50, 135), [0, 150, 255])]
)
def test_eight_bit_images_take_only_a_window_that_is_in_their_units(window, expected):
    content = encoded(np.array([[0, 100, 255]], np.uint8), "PNG")
    found = decoding.decode(content, Geometry(None, 1, window=window)).pixels
    assert found.ravel().tolist() == expected


def save_twins(folder, high, dark=0):
    for number in range(20):
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8), np.uint8)
        deep = deepened(pixels, 0, 255 if number < dark else high, np.uint16)
        for name, values in (("eight", pixels), ("deep", deep)):
            path = folder / name / "ab"[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(path)


def test_a_few_dark_images_are_refused_until_the_window_says_that_they_are_meant(tmp_path):
    save_twins(tmp_path, 65535, dark=3)
    (doubt,) = dataset.load(DataSettings("folder", str(tmp_path / "deep"))).doubts
    assert "3 images use so little" in doubt
    assert not dataset.load(
        DataSettings("folder", str(tmp_path / "deep"), window=(0, 65535))
    ).doubts


@pytest.mark.slow
def test_twelve_bit_scans_are_refused_without_a_window_and_with_it_are_their_twins(here):
    save_twins(here, 4095)
    for action in (jax_privacy.plan, lambda config: jax_privacy.train(config, "refused")):
        with pytest.raises(UserError, match=r"Set data\.window"):
            action(own.config({"data.path": "deep"}))
    assert not (here / "refused").exists()

    found = {}
    for name, window in (("eight", ""), ("deep", "0,4095")):
        config = own.config({"data.path": name, "data.window": window, "privacy.seed": 0})
        config.data.classes = "a", "b"
        jax_privacy.train(config, f"{name}-run")
        model = jax_privacy.load_model(f"{name}-run", config)
        files = sorted(here.glob(f"{name}/*/*"))
        arrays = np.stack([np.asarray(Image.open(file)) for file in files])
        scores = model.evaluate(own.config({"data.path": name}))
        weights = helpers.flat(helpers.weights(here / f"{name}-run"))
        found[name] = weights, model.probabilities(files), model.probabilities(arrays), scores
    np.testing.assert_equal(found["deep"], found["eight"])
    assert helpers.read_json(here / "deep-run/release/model.json")["preprocessing"]["window"] == [
        0,
        4095,
    ]


@pytest.mark.slow
def test_a_run_that_began_before_its_data_was_doubted_can_finish(here, monkeypatch, capsys):
    save_twins(here, 4095)
    config = own.config({"data.path": "deep"})
    with monkeypatch.context() as earlier:
        earlier.setattr("jax_privacy.data.doubts.refuse", lambda _: None)
        helpers.crash_after(3, config, "run")
    assert jax_privacy.train(config, "run")["steps"] == 4
    assert "A new run would be refused" in capsys.readouterr().err


def test_a_volume_among_still_images_is_refused(here):
    pages = [Image.fromarray(np.full((8, 8), level, np.uint8)) for level in (0, 99)]
    pages[0].save(
        here / "img/a/thumbnail.tif", save_all=True, append_images=[pages[1].resize((4, 4))]
    )
    assert jax_privacy.plan(own.config())
    pages[1].save(here / "img/a/stack.tif", save_all=True, append_images=pages)
    with pytest.raises(UserError, match=r"stack\.tif: a volume, where still images"):
        doubts.refuse(dataset.load(DataSettings.of(own.config())).doubts)
    (here / "img/a/brain.nrrd").write_bytes(b"NRRD0004")
    with pytest.raises(UserError, match=r"brain\.nrrd: a volume .* Convert it to NIfTI"):
        dataset.load(DataSettings.of(own.config()))


def test_an_opened_tiff_reads_as_its_file_does():
    content = encoded(GREY * np.uint16(257), "TIFF", tiffinfo={262: 0})
    opened = decoding.from_pillow(Image.open(io.BytesIO(content)), Geometry(None, 1))
    assert (opened.pixels == decoding.decode(content, Geometry(None, 1)).pixels).all()
