"""DICOM images, shown as a viewer shows them.

Headers name patients, so no message from here repeats one of their values, or one of pydicom's
own messages, which may.
"""

import contextlib
import importlib.util
import io
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jax_privacy.data.images import dicom_tables, library_settings
from jax_privacy.data.images.dicom_tables import Table
from jax_privacy.data.images.picture import (
    IsAVolume,
    Note,
    UnreadableImage,
    Window,
    applies_to_eight_bits,
    eight_bits,
)

# The fields that show whose an image is.
PATIENT = "PatientID"
WHOSE = (PATIENT, "PatientName", "StudyInstanceUID")
NOBODYS = ("",) * len(WHOSE)
MARK_LENGTH = 132
_INSTALL_CODECS = "Run: pip install pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg"
_LARGE = 1 << 22
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_MOST_INFLATED_BYTES = 1 << 28
# pydicom fails where one of these is present but empty.
_OPTIONAL = ("RescaleSlope", "RescaleIntercept", "VOILUTFunction", "WindowCenter", "WindowWidth")
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Where an enhanced object keeps the rescale and the window that others have at their top level.
_FRAME_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_FRAME_SEQUENCES = (
    "PixelValueTransformationSequence",
    "FrameVOILUTSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
)


def is_dicom(content: bytes) -> bool:
    """Old files have no preamble, and begin with an element of group 2 or 8."""
    return content[128:132] == b"DICM" or content[:2] in (b"\x02\x00", b"\x08\x00")


def whose(read: Callable[[Any], Any], place: Any) -> tuple[str, ...]:
    """The fields of `WHOSE` in what `read` gives for `place`. They are blank if it is not DICOM."""
    try:
        if not is_dicom(content := read(place)):
            return NOBODYS
        with library_settings.quiet_pydicom:
            header = parse(content)
            return tuple(str(header.get(name) or "").strip() for name in WHOSE)
    except Exception:  # What is wrong with it is reported when its pixels are read.
        return NOBODYS


def shown(
    content: bytes, window: Window | None, most_pixels: int
) -> tuple[np.ndarray, Note | None]:
    """Grey or RGB, with eight bits a channel."""
    with reporting_damage():
        header = parse(content)
        require_pixels(header, most_pixels)
        if frames(header) > 1:
            raise IsAVolume
        stored = stored_values(header)
        if not is_grey(header):
            return colour(stored, header, window), None
        if stored.dtype.kind in "iu" and stored.itemsize <= 2 and stored.size > _LARGE:
            return _by_table(stored, header, window)
        values = rescaled(stored, header)
        return grey(values, is_plain_eight_bit(stored, values), header, window)


def _by_table(
    stored: np.ndarray, header: Any, window: Window | None
) -> tuple[np.ndarray, Note | None]:
    """Works out each possible value once, since the steps of `grey` take 25 bytes a pixel."""
    low = int(stored.min())
    possible = np.arange(low, int(stored.max()) + 1).astype(stored.dtype)
    values = rescaled(possible, header)
    table, note = grey(values, is_plain_eight_bit(possible, values), header, window)
    pixels = np.empty(stored.shape, np.uint8)
    for row, own in zip(pixels, stored, strict=True):
        row[:] = table[own.astype(np.int32) - low]
    return pixels, note


def frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def is_grey(header: Any) -> bool:
    return (
        header.get("SamplesPerPixel", 1) == 1
        and header.PhotometricInterpretation != "PALETTE COLOR"
    )


def is_plain_eight_bit(stored: np.ndarray, values: np.ndarray) -> bool:
    return stored.dtype == np.uint8 and np.array_equal(values, stored)


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # pydicom and its codecs raise many kinds for a damaged file.
        raise UnreadableImage(f"a damaged DICOM file ({type(error).__name__})") from None


def parse(content: bytes) -> Any:
    import pydicom

    if _DEFLATED in content[:4096]:
        body = content[144 + int.from_bytes(content[140:144], "little") :]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        inflater.decompress(body, _MOST_INFLATED_BYTES)
        if inflater.unconsumed_tail:
            raise UnreadableImage(f"unpacks to over the limit of {_MOST_INFLATED_BYTES >> 20} MiB")
    header = pydicom.dcmread(io.BytesIO(content), force=True)
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit, _ = header.original_encoding
        header.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian
            if is_implicit
            else pydicom.uid.ExplicitVRLittleEndian
        )
    return at_frame(header, 0)


def at_frame(header: Any, number: int) -> Any:
    """Moves that frame's display and place to the top level, where other objects have theirs."""
    for group, at in zip(_FRAME_GROUPS, (0, number), strict=True):
        for frame in header.get(group, [])[at : at + 1]:
            for name in _FRAME_SEQUENCES:
                for item in frame.get(name, [])[:1]:
                    header.update(item)
    for name in _OPTIONAL:
        if name in header and header[name].is_empty:
            del header[name]
    return header


def require_pixels(header: Any, most_pixels: int) -> None:
    if not any(name in header for name in _PIXEL_ELEMENTS):
        raise UnreadableImage("a DICOM file with no image: a report or a plan, or else cut off")
    if header.Rows * header.Columns > most_pixels:
        raise UnreadableImage(f"has more than the limit of {most_pixels:,} pixels")


def stored_values(header: Any, frame: int | None = None) -> np.ndarray:
    from pydicom import pixels

    try:
        pixels.get_decoder(header.file_meta.TransferSyntaxUID)
    except NotImplementedError:
        raise UnreadableImage(
            "compressed in a form that pydicom cannot read. Export it uncompressed"
        ) from None
    if header.PhotometricInterpretation.startswith("YBR_FULL") and header.BitsAllocated > 8:
        raise UnreadableImage("YBR colour of over 8 bits, which pydicom cannot read. Export RGB")
    try:
        values: np.ndarray = pixels.pixel_array(header, index=frame)
    except RuntimeError:
        fix = "It may be damaged" if _has_codecs() else _INSTALL_CODECS
        raise UnreadableImage(f"compressed, and no decoder here can read it. {fix}") from None
    if values.shape[:2] != (header.Rows, header.Columns):
        raise IsAVolume
    return values


def _has_codecs() -> bool:
    return all(map(importlib.util.find_spec, ("pylibjpeg", "libjpeg", "openjpeg")))


def grey(
    values: np.ndarray, has_eight_bits: bool, header: Any, window: Window | None
) -> tuple[np.ndarray, Note | None]:
    """From `rescaled` values of any shape."""
    note = None
    if window and (applies_to_eight_bits(window) or not has_eight_bits):
        black, white = window
    elif table := _first_table(header, "VOILUTSequence"):
        if header.get("RescaleIntercept", 0) < 0 or header.get("RescaleSlope", 1) < 0:
            table = table.for_signed_values()
        values, black, white = table(values), 0, dicom_tables.white(table)
    elif header.get("WindowCenter") is not None and np.ravel(header.get("WindowWidth") or 0)[0] > 0:
        values, (black, white) = _through_own_window(values, header)
    elif has_eight_bits:
        black, white = 0, 2 ** int(header.BitsStored) - 1
    else:
        finite = values[np.isfinite(values)]
        black, white, note = float(finite.min()), float(finite.max()), Note.STRETCHED
    pixels = eight_bits(values, black, white)
    is_inverted = (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    return 255 - pixels if is_inverted else pixels, note


def rescaled(stored: np.ndarray, header: Any) -> np.ndarray:
    """In the modality's own units, such as Hounsfield's."""
    if table := _first_table(header, "ModalityLUTSequence"):
        return table(stored)
    slope, intercept = header.get("RescaleSlope", 1), header.get("RescaleIntercept", 0)
    if (slope, intercept) == (1, 0):
        return stored
    return stored.astype(np.float64) * float(slope) + float(intercept)


def _first_table(header: Any, sequence: str) -> Table | None:
    items = (item for item in header.get(sequence) or () if "LUTData" in item)
    return next((Table.of(item.LUTDescriptor, item.LUTData, header) for item in items), None)


def _through_own_window(values: np.ndarray, header: Any) -> tuple[np.ndarray, Window]:
    """The windowed values, and what pydicom makes of black and white, which varies by file."""
    from pydicom import pixels

    # Float pixels have neither, and pydicom wants them only to choose that range.
    header.setdefault("BitsStored", 16)
    header.setdefault("PixelRepresentation", 0)
    if np.ravel(header.WindowWidth)[0] <= 1 and header.get("VOILUTFunction", "LINEAR") == "LINEAR":
        header.VOILUTFunction = "LINEAR_EXACT"  # The usual function takes 1 off the width.
    with np.errstate(over="ignore"):
        black, white = pixels.apply_windowing(np.array([-1e30, 1e30]), header).tolist()
        return pixels.apply_windowing(values, header), (black, white)


def colour(stored: np.ndarray, header: Any, window: Window | None) -> np.ndarray:
    """pydicom has already turned YBR into RGB."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return _through_palette(stored, header)
    if stored.shape[2] != 3:
        raise UnreadableImage("a DICOM image that is neither grey nor of three colours")
    if window and (applies_to_eight_bits(window) or header.BitsStored > 8):
        return eight_bits(stored, *window)
    return eight_bits(stored, 0, 2 ** int(header.BitsStored) - 1)


def _through_palette(stored: np.ndarray, header: Any) -> np.ndarray:
    from pydicom import pixels

    descriptor = header.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" not in header:  # It is in segments, which pydicom expands.
        colours = pixels.apply_color_lut(stored, header)[..., :3]
        return eight_bits(colours, 0, 2 ** int(descriptor[2]) - 1)
    tables = [
        Table.of(descriptor, header.get(f"{colour}PaletteColorLookupTableData"), header)
        for colour in ("Red", "Green", "Blue")
    ]
    colours = np.stack([table(stored) for table in tables], axis=-1)
    return eight_bits(colours, 0, dicom_tables.white(*tables))


def header_of(path: str) -> Any:
    """All but the pixels; or None for a file that is not DICOM, or is damaged."""
    import pydicom

    with contextlib.suppress(Exception), library_settings.quiet_pydicom:
        if not os.path.isfile(path):  # To open a pipe would wait for ever.
            return None
        with open(path, "rb") as file:
            if not is_dicom(start := file.read(4096)):
                return None
            file.seek(0)
            if _DEFLATED in start:
                return parse(file.read(_MOST_INFLATED_BYTES))
            return pydicom.dcmread(file, force=True, stop_before_pixels=True)
    return None
