"""Images, labels and groups that are held in memory: a program's own, or an archive's."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from jax_privacy.data import names
from jax_privacy.data.images.indexed import (
    ArrayImages,
    FeatureVectors,
    Images,
    ListedImages,
    windowed,
)
from jax_privacy.data.images.picture import UnreadableImage, Window
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.source import (
    PART_NAMES,
    UNCERTAIN,
    Part,
    Reader,
    Source,
    by_declared_numbers,
    named_classes,
    numbered_classes,
)
from jax_privacy.errors import UserError

_FORM = 'data={"train": {"images": …, "labels": …}, "test": …}'


@dataclasses.dataclass(frozen=True)
class Given:
    """One part as its owner gave it. `origin` is what to call its images in a message."""

    images: Any
    labels: Any
    groups: Any
    origin: str
    # Other arrays with a value for each image, which may show whose it is.
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)


def read(settings: DataSettings) -> Source:
    if not isinstance(settings.arrays, Mapping) or not settings.arrays:
        raise UserError(f"Arrays are given from Python, as train(config, workdir, {_FORM}).")
    given = {}
    for key, part in settings.arrays.items():
        name = PART_NAMES.get(str(key).casefold())
        if name is None or name in given:
            raise UserError(f"data has {key!r}, but takes train, val and test, once each: {_FORM}.")
        keys = set(part) if isinstance(part, Mapping) else set()
        if keys - {"groups"} != {"images", "labels"}:
            raise UserError(
                f"data[{key!r}] must be a dict of images, labels and optionally groups: {_FORM}."
            )
        origin = f"data[{key!r}]['images']"
        given[name] = Given(part["images"], part["labels"], part.get("groups"), origin)
    return source_of(given, settings, "data")


def _has_groups(settings: DataSettings) -> bool:
    parts = settings.arrays.values() if isinstance(settings.arrays, Mapping) else ()
    return any(isinstance(part, Mapping) and part.get("groups") is not None for part in parts)


READER = Reader(read, has_groups=_has_groups)


def source_of(given: dict[str, Given], settings: DataSettings, origin: str) -> Source:
    if len({each.groups is None for each in given.values()}) > 1:
        raise UserError(f"{origin} has groups for only some of its parts. Give them for all.")
    parts = {
        name: _part(each, settings.window, bool(settings.slices)) for name, each in given.items()
    }
    lengths = {isinstance(x.images, FeatureVectors) and x.images.channels for x in parts.values()}
    if len(lengths) > 1:
        raise UserError(f"The parts of {origin} must all be images, or vectors of one length.")
    kinds = {(part.labels.dtype == object, part.labels.shape[1:]) for part in parts.values()}
    if len(kinds) > 1:
        raise UserError(f"The parts of {origin} have different kinds of label. Make them alike.")
    ((are_names, row),) = kinds
    doubts: list[str] = []
    if are_names:
        parts, classes, doubts = _with_numbered_labels(parts, settings.classes, origin)
    elif row:
        classes = settings.classes or tuple(map(str, range(row[0])))
        if len(classes) != row[0]:
            raise UserError(
                f"{origin} has {row[0]} labels for each image, but data.classes has {len(classes)}."
            )
    else:
        if settings.rules.follows_conventions:
            parts = by_declared_numbers(parts, settings.classes)
        classes = numbered_classes(parts, settings.classes, (), origin)
    return Source(
        parts,
        classes,
        doubts=tuple(doubts),
        has_fixed_classes=bool(row),
        is_held_out=list(parts) == ["train"],
    )


def images_of(
    images: Any, origin: str, window: Window | None = None, are_volumes: bool = False
) -> Images:
    """From one array of them all, or a list of arrays, Pillow images and paths."""
    if isinstance(images, str | bytes | os.PathLike | Mapping) or not hasattr(images, "__len__"):
        raise UserError(f"{origin} must be an array of images, or a list of images or paths.")
    if _are_vectors(images):
        return _vectors(images, origin)
    if not hasattr(images, "__array__"):
        return ListedImages(images if isinstance(images, Sequence) else list(images), origin)
    values = np.asarray(images)
    if values.ndim == 1 and values.dtype.kind in "OU":
        return ListedImages(values.tolist(), origin)
    if are_volumes:
        return ListedImages(list(values), origin)
    if values.ndim == 3:
        values = values[..., None]
    if values.ndim != 4 or values.shape[3] not in (1, 3) or 0 in values.shape:
        volumes = (
            " If they are volumes, with their slices first, set data.slices."
            if values.ndim > 3
            else ""
        )
        raise UserError(
            f"{origin} has the shape {values.shape}. It must be (images, height, width), "
            f"or that with 1 or 3 channels last.{volumes}"
        )
    try:
        pixels = windowed(values, window)
    except UnreadableImage as error:
        raise UserError(f"{origin} {error}.") from None
    return ArrayImages(np.ascontiguousarray(pixels), origin, None if pixels is values else values)


def holds_features(data: Any) -> bool:
    parts = data.values() if isinstance(data, Mapping) else ()
    return any(isinstance(part, Mapping) and _are_vectors(part.get("images")) for part in parts)


def _are_vectors(images: Any) -> bool:
    """A float array with two axes, or a list of its rows."""
    if isinstance(images, list | tuple) and images and isinstance(images[0], list | np.ndarray):
        return np.ndim(images[0]) == 1 and np.asarray(images[0]).dtype.kind == "f"
    return len(getattr(images, "shape", ())) == 2 and np.asarray(images).dtype.kind == "f"


def _vectors(rows: Any, origin: str) -> FeatureVectors:
    try:
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(rows, np.float32)
    except (ValueError, TypeError):
        raise UserError(f"The feature vectors of {origin} must all have one length.") from None
    if not values.shape[1]:
        raise UserError(f"The feature vectors of {origin} are empty.")
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1)):
        raise UserError(f"{origin}[{row}] has a value that is not finite in float32.")
    return FeatureVectors(values, origin)


def is_one_image(images: Any) -> bool:
    """An array with three axes is taken for one image if the last is as short as channels are."""
    shape = getattr(images, "shape", ())
    return isinstance(images, Image.Image) or len(shape) == 2 or shape[2:] in ((1,), (3,), (4,))


def array_part(images: np.ndarray, labels: np.ndarray, origin: str) -> Part:
    """For a benchmark, whose labels are class numbers."""
    part = _part(Given(images, labels, None, origin), None)
    if part.labels.ndim > 1:
        raise UserError(f"{origin} has several labels for each image. Give one class number.")
    return part


def _part(given: Given, window: Window | None, are_volumes: bool = False) -> Part:
    images = images_of(given.images, given.origin, window, are_volumes)
    if not len(images):
        raise UserError(f"{given.origin} is empty.")
    labels = _column(given.labels, "labels", given.origin, len(images))
    groups = None
    if given.groups is not None:
        # Each id keeps its own type, or else one that is text would respell all the numbers.
        ids = _column(np.array(given.groups, object), "groups", given.origin, len(images))
        groups = np.array([names.cell_text(each) for each in ids.tolist()], object)
        if ids.ndim > 1 or any(not each or names.is_missing(each) for each in groups):
            raise UserError(f"The groups of {given.origin} must be one id for every image.")
    columns = {
        name: np.array([names.cell_text(each) for each in cells.ravel().tolist()], object)
        for name, cells in given.columns.items()
    }
    items = images.items if isinstance(images, ListedImages) else ()
    paths = [os.fspath(x) for x in items if isinstance(x, str | os.PathLike)]
    paths = paths if len(paths) == len(images) else []
    return Part(images, _labels(labels, given.origin), groups, columns=columns, paths=paths)


def _column(values: Any, name: str, origin: str, count: int) -> np.ndarray:
    try:
        found = np.asarray(values)
    except ValueError:
        found = np.zeros(0)  # Rows of different lengths.
    found = found[:, 0] if found.shape[1:] == (1,) else found
    if found.shape[:1] != (count,) or found.ndim > 2 or not found.size:
        raise UserError(
            f"{origin} has {count:,} images, but {name} of shape {found.shape}. Give one for each "
            "image; or, for several labels, a row with 0 or 1 for every class."
        )
    return found


def _labels(labels: np.ndarray, origin: str) -> np.ndarray:
    """Names become Python strings, and all else whole numbers."""
    if labels.dtype == object and any(
        isinstance(each, list | tuple | set | dict | np.ndarray) for each in labels.flat
    ):
        raise UserError(
            f"{origin} has a collection as one image's label. For several labels, give one array "
            "with a row of 0 or 1 for each image."
        )
    if labels.dtype == object and not any(isinstance(each, str | bytes) for each in labels.flat):
        labels = np.array(labels.tolist())
    if labels.ndim == 1 and labels.dtype.kind in "OSU":
        return np.array([names.cell_text(each) for each in labels.tolist()], object)
    whole = labels.dtype.kind in "biu" or (
        labels.dtype.kind == "f" and (np.abs(labels) < 2**31).all() and (labels % 1 == 0).all()
    )
    if not whole:
        raise UserError(f"The labels of {origin} must be names, or whole numbers counting from 0.")
    if labels.ndim > 1 and not np.isin(labels, (0, 1, UNCERTAIN)).all():
        raise UserError(
            f"{origin} has rows of labels, which must hold only 1, 0, and -1 for uncertain. Or "
            "give one class number for each image."
        )
    return labels.astype(np.int64)


def _with_numbered_labels(
    parts: dict[str, Part], declared: tuple[str, ...], origin: str
) -> tuple[dict[str, Part], tuple[str, ...], list[str]]:
    written = {label for part in parts.values() for label in part.labels}
    if "" in written:
        raise UserError(f"{origin} has blank labels. Give every image one.")
    spelling = names.one_spelling(written, declared)
    classes = named_classes(spelling.values(), declared)
    if unknown := sorted({*spelling.values()} - {*classes}):
        raise UserError(f"{origin} has the label {unknown[0]!r}, which is not in data.classes.")
    numbers = {name: number for number, name in enumerate(classes)}
    numbered = {
        name: dataclasses.replace(
            part, labels=np.array([numbers[spelling[x]] for x in part.labels])
        )
        for name, part in parts.items()
    }
    if declared:
        return numbered, classes, []
    every_label = (spelling[x] for part in parts.values() for x in part.labels)
    return (
        numbered,
        classes,
        names.doubts_about_spelling(every_label),
    )
