"""DICOM images, shown as a viewer shows them.

Headers name patients, so no message from here repeats one of their values, or one of pydicom's
own messages, which may.
"""

import importlib.util
import io
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jax_privacy.data.images import dicom_tables, library_settings
from jax_privacy.data.images.dicom_tables import Table
from jax_privacy.data.images.picture import (
    VOLUME_ADVICE,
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
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_MOST_INFLATED_BYTES = 1 << 28
# pydicom fails where one of these is present but empty.
_OPTIONAL = ("RescaleSlope", "RescaleIntercept", "VOILUTFunction", "WindowCenter", "WindowWidth")
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Where an enhanced object keeps the rescale and the window that others have at their top level.
_FRAME_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_DISPLAY_SEQUENCES = ("PixelValueTransformationSequence", "FrameVOILUTSequence")


def is_dicom(content: bytes) -> bool:
    """Old files have no preamble, and begin with an element of group 2 or 8."""
    return content[128:132] == b"DICM" or content[:2] in (b"\x02\x00", b"\x08\x00")


def whose(read: Callable[[Any], bytes], place: Any) -> tuple[str, ...]:
    """The fields of `WHOSE` in what `read` gives for `place`. They are blank if it is not DICOM."""
    try:
        if not is_dicom(content := read(place)):
            return NOBODYS
        with library_settings.quiet_pydicom:
            header = _parse(content)
            return tuple(str(header.get(name) or "").strip() for name in WHOSE)
    except Exception:  # What is wrong with it is reported when its pixels are read.
        return NOBODYS


def shown(
    content: bytes, window: Window | None, most_pixels: int
) -> tuple[np.ndarray, Note | None]:
    """Grey or RGB, with eight bits a channel."""
    try:
        header = _parse(content)
        _require_one_image(header, most_pixels)
        values = _stored_values(header)
        if values.ndim == 2 and header.PhotometricInterpretation != "PALETTE COLOR":
            return _grey(values, header, window)
        return _colour(values, header, window), None
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # pydicom and its codecs raise many kinds for a damaged file.
        raise UnreadableImage(f"a damaged DICOM file ({type(error).__name__})") from None


def _parse(content: bytes) -> Any:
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
    for group in _FRAME_GROUPS:
        for frame in header.get(group, [])[:1]:
            for name in _DISPLAY_SEQUENCES:
                for item in frame.get(name, [])[:1]:
                    header.update(item)
    for name in _OPTIONAL:
        if name in header and header[name].is_empty:
            del header[name]
    return header


def _require_one_image(header: Any, most_pixels: int) -> None:
    if not any(name in header for name in _PIXEL_ELEMENTS):
        raise UnreadableImage("a DICOM file with no image: a report or a plan, or else cut off")
    if int(header.get("NumberOfFrames") or 1) > 1:
        raise UnreadableImage(f"a volume or a series of frames. {VOLUME_ADVICE}")
    if header.Rows * header.Columns > most_pixels:
        raise UnreadableImage(f"has more than the limit of {most_pixels:,} pixels")


def _stored_values(header: Any) -> np.ndarray:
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
        values: np.ndarray = pixels.pixel_array(header)
    except RuntimeError:
        fix = "It may be damaged" if _has_codecs() else _INSTALL_CODECS
        raise UnreadableImage(f"compressed, and no decoder here can read it. {fix}") from None
    if values.shape[:2] != (header.Rows, header.Columns):
        raise UnreadableImage(f"a volume or a series of frames. {VOLUME_ADVICE}")
    return values


def _has_codecs() -> bool:
    return all(map(importlib.util.find_spec, ("pylibjpeg", "libjpeg", "openjpeg")))


def _grey(stored: np.ndarray, header: Any, window: Window | None) -> tuple[np.ndarray, Note | None]:
    values, note = _rescaled(stored, header), None
    is_plain_eight_bit = stored.dtype == np.uint8 and np.array_equal(values, stored)
    if window and (applies_to_eight_bits(window) or not is_plain_eight_bit):
        black, white = window
    elif table := _first_table(header, "VOILUTSequence"):
        if header.get("RescaleIntercept", 0) < 0 or header.get("RescaleSlope", 1) < 0:
            table = table.for_signed_values()
        values, black, white = table(values), 0, dicom_tables.white(table)
    elif header.get("WindowCenter") is not None and np.ravel(header.get("WindowWidth") or 0)[0] > 0:
        values, (black, white) = _through_own_window(values, header)
    elif is_plain_eight_bit:
        black, white = 0, 2 ** int(header.BitsStored) - 1
    else:
        finite = values[np.isfinite(values)]
        black, white, note = float(finite.min()), float(finite.max()), Note.STRETCHED
    grey = eight_bits(values, black, white)
    is_inverted = (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    return 255 - grey if is_inverted else grey, note


def _rescaled(stored: np.ndarray, header: Any) -> np.ndarray:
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


def _colour(stored: np.ndarray, header: Any, window: Window | None) -> np.ndarray:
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
