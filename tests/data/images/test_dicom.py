"""DICOM files written here, and those that are installed with pydicom."""

import contextlib
import io
import sys
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import pixels, uid

from jax_privacy.data.images import decoding
from jax_privacy.data.images.picture import Geometry, Note, UnreadableImage
from tests import own
from tests.data.images.test_decoding import COLOUR, GREY, mutations

SHIPPED = sorted(Path(pydicom.__file__).parent.glob("data/test_files/*.dcm"))
HOUNSFIELD = np.array([[-1000, -160, 40], [140, 240, 3000]])
CT = {"RescaleSlope": 2, "RescaleIntercept": -1024}
STORED = ((HOUNSFIELD + 1024) // 2).astype(np.uint16)
SOFT_TISSUE = {"WindowCenter": [40.5, 500], "WindowWidth": [401, 2000]}
SHOWN = np.array([[0, 0, 128], [191, 255, 255]])
PATIENT = "Zzyzx^Made^Up"


def dicom(values, colours="MONOCHROME2", syntax=None, bits=None, **elements):
    header = pydicom.Dataset()
    header.set_pixel_data(values, colours, bits or 8 * values.itemsize)
    header.update({"PatientName": PATIENT, "SOPClassUID": uid.CTImageStorage, **elements})
    if syntax and syntax.is_compressed:
        header.compress(syntax)
    elif syntax:
        header.file_meta.TransferSyntaxUID = syntax
    header.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def item(**elements):
    found = pydicom.Dataset()
    found.update(elements)
    return [found]


def grey(content, window=None):
    return decoding.decode(content, Geometry(None, 1, window=window)).pixels[..., 0].astype(int)


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_the_rescale_and_the_first_window_are_applied(syntax):
    content = dicom(np.tile(STORED, (20, 20)), syntax=syntax, **CT, **SOFT_TISSUE)
    assert np.abs(grey(content)[:2, :3] - SHOWN).max() <= 1


def test_an_enhanced_object_keeps_them_in_a_sequence():
    groups = item(
        PixelValueTransformationSequence=item(**CT), FrameVOILUTSequence=item(**SOFT_TISSUE)
    )
    assert np.abs(grey(dicom(STORED, SharedFunctionalGroupsSequence=groups)) - SHOWN).max() <= 1


@pytest.mark.parametrize("colours", ["MONOCHROME1", "MONOCHROME2"])
def test_data_window_is_in_rescaled_units_and_replaces_the_files_own(colours):
    content = dicom(STORED, colours, **CT, WindowCenter=0, WindowWidth=10)
    expected = 255 - SHOWN if colours == "MONOCHROME1" else SHOWN
    assert np.abs(grey(content, (-160, 240)) - expected).max() <= 1


def test_a_lookup_table_is_applied():
    table = item(LUTDescriptor=[3, 10, 8])
    table[0].add_new("LUTData", "US", [255, 0, 51])
    values = np.array([[0, 10, 11, 12, 99]], np.uint16)
    assert grey(dicom(values, VOILUTSequence=table)).tolist() == [[255, 255, 0, 51, 51]]


RAMP = np.arange(0, 4096, 16, np.uint16).reshape(16, 16)
# Each takes 12 bits to a straight line from black to white: the stated depth, and the entries.
TABLES = {
    "8 bits in words": (8, np.arange(4096, dtype="<u2") >> 4),
    "8 bits in bytes": (8, (np.arange(4096) >> 4).astype("u1")),
    "12 bits": (12, np.arange(4096, dtype="<u2")),
    "16 bits": (16, np.arange(4096, dtype="<u2") << 4),
    "12 bits, said to be 16": (16, np.arange(4096, dtype="<u2")),
    "8 bits, said to be 16": (16, (np.arange(4096) >> 4).astype("u1")),
    "16 bits, said to be 8": (8, np.arange(4096, dtype="<u2") << 4),
}


def lookup_table(bits, entries, first=0):
    table = item()
    table[0].add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    table[0].add_new("LUTData", "OW", entries.tobytes())
    return table


@pytest.mark.parametrize("name", TABLES)
def test_a_long_table_gives_the_same_picture_however_it_is_stored(name):
    bits, entries = TABLES[name]
    header = pydicom.dcmread(io.BytesIO(dicom(RAMP, "PALETTE COLOR")))
    for colour in ("Red", "Green", "Blue"):
        header.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [4096, 0, bits])
        header.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    header.save_as(palette := io.BytesIO())
    table = lookup_table(bits, entries)
    for found in (
        grey(palette.getvalue()),
        grey(dicom(RAMP, VOILUTSequence=table)),
        grey(dicom(RAMP, ModalityLUTSequence=table), (0, int(entries.max()))),
    ):
        assert np.abs(found - RAMP // 16).max() <= 1


def test_a_dim_table_stays_dim():
    table = lookup_table(16, np.arange(4096, dtype="<u2") << 2)
    assert np.abs(grey(dicom(RAMP, VOILUTSequence=table)) - RAMP / 64).max() <= 1


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_a_table_may_start_below_zero(syntax):
    table = lookup_table(*TABLES["16 bits"], first=-1024)
    content = dicom(RAMP, syntax=syntax, **{**CT, "RescaleSlope": 1}, VOILUTSequence=table)
    assert np.abs(grey(content) - RAMP // 16).max() <= 1


def test_an_intercept_with_no_slope_and_a_table_with_no_entries():
    stored = (HOUNSFIELD + 1024).astype(np.uint16)
    content = dicom(stored, RescaleIntercept=-1024, VOILUTSequence=item(), **SOFT_TISSUE)
    assert np.abs(grey(content) - SHOWN).max() <= 1


def test_with_no_window_a_deep_image_is_stretched_and_noted():
    found = decoding.decode(dicom(GREY * np.int16(7) - 300), Geometry(None, 1))
    assert (found.pixels[..., 0] == GREY).all()
    assert found.note == Note.STRETCHED
    assert (grey(dicom(GREY // 2)) == GREY // 2).all()


def test_colour():
    for values, colours in (
        (COLOUR, "RGB"),
        (pixels.convert_color_space(COLOUR, "RGB", "YBR_FULL"), "YBR_FULL"),
    ):
        found = decoding.decode(dicom(values, colours), Geometry(None, 3)).pixels
        assert np.abs(found.astype(int) - COLOUR).max() <= 1


def test_what_cannot_be_read_says_why(monkeypatch):
    with pytest.raises(UnreadableImage, match=r"set data\.slices"):
        grey(dicom(np.stack([GREY, GREY])))
    with pytest.raises(UnreadableImage, match="limit of 250,000,000 pixels"):
        grey(dicom(GREY, Rows=60_000, Columns=60_000))
    with pytest.raises(UnreadableImage, match="YBR colour of over 8 bits"):
        grey(dicom(COLOUR.astype(np.uint16), "YBR_FULL"))
    content = dicom(np.tile(GREY, (3, 3)), syntax=uid.JPEG2000Lossless)
    monkeypatch.setattr(pixels.get_decoder(uid.JPEG2000Lossless), "_available", {})
    monkeypatch.setitem(sys.modules, "openjpeg", None)
    with pytest.raises(UnreadableImage, match=r"pip install pylibjpeg"):
        grey(content)


def rendered_by_pydicom(path):
    """From 0 to 255, or None if it is not one frame that pydicom can decode."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(path)
        values = header.pixel_array
        if values.shape[:2] != (header.Rows, header.Columns) or header.get("NumberOfFrames", 1) > 1:
            return None
        if header.PhotometricInterpretation == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, header)
            return values / np.iinfo(values.dtype).max * 255
        if values.ndim == 3:
            return values / (2**header.BitsStored - 1) * 255
        rescaled = pixels.apply_modality_lut(values, header).astype(float)
        low, high = (0, 255) if header.BitsStored == 8 else (rescaled.min(), rescaled.max())
        if "WindowCenter" in header:
            low, high = pixels.apply_voi_lut(np.array([-1e9, 1e9]), header)
        found = (pixels.apply_voi_lut(rescaled, header) - low) / (high - low) * 255
        return (255 - found if header.PhotometricInterpretation == "MONOCHROME1" else found)[
            ..., None
        ]


@pytest.mark.slow
def test_pydicoms_own_files_match_its_rendering_or_are_refused_with_a_cause():
    matched = 0
    for path in SHIPPED:
        expected = rendered_by_pydicom(path)
        with contextlib.suppress(*[UnreadableImage] * (expected is None)):
            found = decoding.decode(path.read_bytes(), Geometry(None, 3)).pixels
            assert expected is not None, path.name
            assert np.abs(found - expected).max() <= 1, path.name
            matched += 1
    assert matched > 40


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("syntax", [None, uid.RLELossless], ids=["plain", "rle"])
def test_fuzzed_files_give_a_picture_or_an_error_that_quotes_nothing(syntax, monkeypatch, caplog):
    monkeypatch.setattr(decoding, "MOST_PIXELS", 10**6)
    content, reasons = dicom(STORED, syntax=syntax, **CT, **SOFT_TISSUE), set()
    for changed in mutations(content[132:], 400):
        try:
            assert decoding.decode(content[:132] + changed, Geometry((4, 4), 1)).pixels.shape == (
                4,
                4,
                1,
            )
        except UnreadableImage as error:
            reasons.add(str(error))
    assert 1 < len(reasons) < 20
    assert not [reason for reason in reasons if "Zzy" in reason or "Warning" in reason]
    assert not caplog.records


@pytest.mark.slow
def test_files_with_no_extension_train_and_no_header_field_reaches_any_output(here, command):
    for number in range(12):
        values = np.random.default_rng(number).integers(0, 1000, (8, 8), np.uint16)
        content = dicom(values, **CT, **SOFT_TISSUE, StudyInstanceUID="1.2.3.4.5")
        path = here / "scans" / "ab"[number % 2] / f"IM{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.replace(b"1.2.3.4.5", b"Zzyzx.4.5"))
    (here / "scans/DICOMDIR").write_bytes(b"an index")
    flags = own.flags({"data.path": "scans", "data.classes": "a,b", "data.group_column": "none"})
    outcomes = [
        command("check", *flags, "--sheet=run.png"),
        command("train", *flags, "--workdir=run"),
        command("predict", "--config=own.py", "--model=run", "scans"),
    ]
    assert [each.status for each in outcomes] == [0, 0, 0]
    assert len(outcomes[2].out.splitlines()) == 13
    written = [path.read_bytes() for path in here.glob("run/**/*") if path.is_file()]
    assert b"Zzyzx" not in b"".join([*written, repr(outcomes).encode()])


def test_empty_elements_and_a_window_narrower_than_one():
    empty = dict.fromkeys(("RescaleSlope", "RescaleIntercept", "VOILUTFunction"))
    assert (grey(dicom(GREY, **empty, WindowCenter=128, WindowWidth=256)) == GREY).all()
    fine = {
        "RescaleSlope": 0.001,
        "RescaleIntercept": 0,
        "WindowCenter": 0.1275,
        "WindowWidth": 0.255,
    }
    assert np.abs(grey(dicom(GREY.astype(np.uint16), **fine)) - GREY).max() <= 1
