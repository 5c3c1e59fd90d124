"""A volume as a few of its slices: NIfTI, a DICOM series, multi-frame DICOM, or a TIFF stack.

Where the file gives its place in the patient, it is turned so that axial slices look as a
radiologist sees them, and go from the feet to the head.
"""

import dataclasses
import gzip
import io
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jax_privacy.data.images import decoding, dicom, library_settings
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

USUAL_SLICES = 3
MOST_VOXELS, MOST_FRAMES = 1 << 30, 10_000
# However many threads are decoding, so that memory follows one volume's size.
_HELD_AT_ONCE = threading.BoundedSemaphore(2)
# Slices this many times as thick as the axial ones are the plane that it was taken in.
_THICKER_BY = 2


class Series(NamedTuple):
    """The files of a DICOM series, in any order."""

    paths: tuple[str, ...]


Content = bytes | Series


def picture(content: Callable[[], Content], geometry: Geometry) -> Picture:
    """A still image; or with `geometry.slices`, that many slices, one under another."""
    if not geometry.slices:
        if isinstance(found := content(), Series):
            raise IsAVolume
        return decoding.decode(found, geometry)
    with _HELD_AT_ONCE, library_settings.our_pixel_limit, decoding.reporting_damage():
        found = content()
        if isinstance(found, Series) or dicom.is_dicom(found):
            with library_settings.quiet_pydicom, dicom.reporting_damage():
                return _from_dicom(found, geometry)
        if decoding.is_nifti(found):
            return _from_nifti(found, geometry)
        count = decoding.pages(found, MOST_FRAMES + 1)
        _require_modest(count, 0)
        return stacked(lambda at: decoding.page(found, at, geometry), count, geometry)


def stacked(slice_at: Callable[[int], Picture], count: int, geometry: Geometry) -> Picture:
    found = [slice_at(at) for at in _chosen(count, geometry.slices)]
    note = next((each.note for each in found if each.note), Note.STILL if count == 1 else None)
    # To decode a volume again costs far more than a copy of its slices, whatever their size.
    return Picture(np.concatenate([each.pixels for each in found]), note, MOST_VOXELS)


def _chosen(count: int, slices: int) -> list[int]:
    """Evenly spaced, and away from both ends: three are at a quarter, half and three quarters."""
    return [(number + 1) * count // (slices + 1) for number in range(slices)]


def _require_modest(frames: int, voxels: int) -> None:
    if frames > MOST_FRAMES or voxels > MOST_VOXELS:
        raise UnreadableImage(
            f"a volume past the limit of {MOST_FRAMES:,} slices or {MOST_VOXELS:,} voxels"
        )


def _turned(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The array's axes that serve for slices, rows and columns; and whether each runs backwards.

    `steps` has a column for each axis: one voxel's move to the patient's left, back and head.
    """
    from nibabel import orientations

    affine = np.eye(4)
    affine[:3, :3] = steps
    if (
        not np.isfinite(affine).all()
        or np.isnan(found := orientations.io_orientation(affine)).any()
    ):
        raise UnreadableImage("a volume whose orientation is damaged")
    left, back, head = np.argsort(found[:, 0])
    sizes, is_reversed = np.linalg.norm(steps, axis=0), found[:, 1] < 0
    order = [head, back, left]
    if max(sizes[left], sizes[back]) > _THICKER_BY * sizes[head]:
        order = [left, head, back] if sizes[left] > sizes[back] else [back, head, left]
        is_reversed[head] ^= True  # The head is at the top.
    return np.array(order), is_reversed[order]


def _slices_of(voxels: np.ndarray, steps: np.ndarray, slices: int) -> np.ndarray:
    order, is_reversed = _turned(steps)
    turned = _rearranged(voxels, order, is_reversed)
    return np.asarray(turned[_chosen(len(turned), slices)])


def _rearranged(voxels: np.ndarray, order: np.ndarray, is_reversed: np.ndarray) -> np.ndarray:
    """Any axis of colours stays last."""
    moved = voxels.transpose(*order, *range(3, voxels.ndim))
    return np.flip(moved, tuple(np.flatnonzero(is_reversed).tolist()))


def _finished(
    slices: Sequence[np.ndarray] | np.ndarray, note: Note | None, geometry: Geometry
) -> Picture:
    pixels = [resized(Image.fromarray(each), geometry) for each in slices]
    return Picture(np.concatenate(pixels), note, MOST_VOXELS)


def _from_nifti(content: bytes, geometry: Geometry) -> Picture:
    import nibabel

    file: Any = io.BytesIO(content)
    file = gzip.GzipFile(fileobj=file) if content.startswith(b"\x1f\x8b") else file
    kind = nibabel.Nifti2Image if file.read(8)[4:] == b"n+2\0" else nibabel.Nifti1Image
    file.seek(0)
    with library_settings.quiet_nibabel:
        image: Any = kind.from_stream(file)
    shape = (*image.shape, 1, 1)[:3]
    if (count := math.prod(image.shape[3:])) > 1 or image.get_data_dtype().kind not in "iuf":
        what = f"{count:,} volumes" if count > 1 else "colour or complex values"
        raise UnreadableImage(f"a NIfTI file of {what}. Export one volume of plain numbers")
    _require_modest(max(shape), math.prod(shape))
    # NIfTI's axes go to the right and to the front, and DICOM's the other way.
    steps = np.diag([-1, -1, 1]) @ image.affine[:3, :3]
    steps[:, np.equal(shape, 1)] *= 1e3  # A lone slice counts as thick, and so keeps its plane.
    stored = _slices_of(image.dataobj.get_unscaled().reshape(shape), steps, geometry.slices)
    values = stored * np.float64(image.dataobj.slope) + image.dataobj.inter
    window, note = geometry.window, None
    if dicom.is_plain_eight_bit(stored, values) and not applies_to_eight_bits(window):
        window = 0, 255
    elif window is None:
        finite = values[np.isfinite(values)]
        window, note = (float(finite.min()), float(finite.max())), Note.STRETCHED
    return _finished(eight_bits(values, *window), note, geometry)


@dataclasses.dataclass(frozen=True)
class _Frame:
    # Gives its header, and its number there if the file has several.
    open: Callable[[], tuple[Any, int | None]]
    position: np.ndarray | None


def position_of(header: Any) -> np.ndarray | None:
    """Of its first pixel in the patient, if the header gives that and its orientation too."""
    place, axes = (header.get(f"Image{x}Patient") or () for x in ("Position", "Orientation"))
    return np.array(place, float) if (len(place), len(axes)) == (3, 6) else None


def _frames_of(content: Content) -> list[_Frame]:
    if isinstance(content, Series):
        _require_modest(len(content.paths), 0)
        return [
            _Frame(
                lambda path=path: (dicom.parse(decoding.read_file(path)), None),  # type: ignore[misc]
                position_of(dicom.header_of(path)),
            )
            for path in content.paths
        ]
    header = dicom.parse(content)
    _require_modest(count := dicom.frames(header), 0)
    return [
        _Frame(
            lambda at=at: (dicom.at_frame(header, at), at if count > 1 else None),  # type: ignore[misc]
            position_of(dicom.at_frame(header, at)),
        )
        for at in range(count)
    ]


def _in_order(frames: list[_Frame], header: Any) -> tuple[list[_Frame], np.ndarray]:
    """By their places, with the steps of (frame, row, column). Frames in time stay as they are."""
    places = np.array([each.position for each in frames if each.position is not None])
    if len(places) < len(frames) or not np.ptp(places, axis=0).any():
        return frames, np.eye(3)[::-1]
    along_a_row, down = np.reshape(np.array(header.ImageOrientationPatient, float), (2, 3))
    normal = np.cross(along_a_row, down)
    order = np.argsort(depths := places @ normal)
    if (gaps := np.diff(depths[order])).min() < 1e-4:
        raise UnreadableImage(
            "a series with several images at one place, such as echoes or phases. Export one"
        )
    rows, columns = map(float, header.get("PixelSpacing") or (1, 1))
    steps = np.stack([normal * np.median(gaps), down * rows, along_a_row * columns], axis=1)
    return [frames[at] for at in order], steps


def _from_dicom(content: Content, geometry: Geometry) -> Picture:
    frames = _frames_of(content)
    first, _ = frames[0].open()
    dicom.require_pixels(first, library_settings.MOST_PIXELS)
    _require_modest(len(frames), len(frames) * first.Rows * first.Columns)
    frames, steps = _in_order(frames, first)
    order, is_reversed = _turned(steps)
    still = Note.STILL if len(frames) == 1 else None
    if order[0] == 0:  # Then only the chosen frames are decoded.
        in_turn = frames[::-1] if is_reversed[0] else frames
        frames = [in_turn[at] for at in _chosen(len(frames), geometry.slices)]
        is_reversed[0] = False

    def slices_of(voxels: np.ndarray) -> np.ndarray:
        if order[0] == 0:
            return _rearranged(voxels, order, is_reversed)
        return _slices_of(voxels, steps, geometry.slices)

    opened = (each.open() for each in frames)
    if not dicom.is_grey(first):
        colours = [dicom.colour(dicom.stored_values(*x), x[0], geometry.window) for x in opened]
        return _finished(slices_of(np.stack(colours)), still, geometry)
    voxels, has_eight_bits = np.empty((len(frames), first.Rows, first.Columns), np.float32), True
    for plane, (header, number) in zip(voxels, opened, strict=True):
        plane[:] = dicom.rescaled(stored := dicom.stored_values(header, number), header)
        has_eight_bits &= dicom.is_plain_eight_bit(stored, plane)
    # In MRI each slice has a window of its own, and those at the ends suit nearly empty pictures.
    middle, _ = frames[len(frames) // 2].open()
    pixels, note = dicom.grey(slices_of(voxels), has_eight_bits, middle, geometry.window)
    return _finished(pixels, note or still, geometry)
