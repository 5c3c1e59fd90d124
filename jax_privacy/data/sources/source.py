"""What every reader is, and what it returns: parts of labelled images, listed but not yet read."""

import dataclasses
import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jax_privacy.data.images import indexed
from jax_privacy.data.images.indexed import Images
from jax_privacy.data.images.picture import IsAVolume, UnreadableImage
from jax_privacy.data.images.volumes import USUAL_SLICES
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError

UNCERTAIN = -1
PART_NAMES = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
}


@dataclasses.dataclass(frozen=True)
class Part:
    """`labels` has a class's number for each image.

    Where an image can have several labels, it has a row with 1, 0 or UNCERTAIN for each class.
    """

    images: Images
    labels: np.ndarray
    groups: np.ndarray | None = None
    # Each image's cell in each column of data.report_by.
    attributes: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    # What may show whose each image is: its cell in other columns, and the path of its file.
    columns: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    paths: Sequence[str] = ()
    # An image is put on its side by its path, and not by its content.
    is_keyed_by_path: bool = False

    def key(self, index: int) -> str | bytes:
        """What decides an image's side. No setting changes it, and nor does another image."""
        return self.paths[index] if self.is_keyed_by_path else indexed.content(self.images, index)

    def taking(self, indices: np.ndarray, called: str) -> "Part":
        return Part(
            indexed.taking(self.images, indices, called),
            self.labels[indices],
            None if self.groups is None else self.groups[indices],
            {name: cells[indices] for name, cells in self.attributes.items()},
            paths=[self.paths[at] for at in indices.tolist()] if self.paths else (),
            is_keyed_by_path=self.is_keyed_by_path,
        )


@dataclasses.dataclass(frozen=True)
class Source:
    parts: dict[str, Part]
    classes: tuple[str, ...]
    # Found while listing; reported together with the images that cannot be read.
    problems: tuple[str, ...] = ()
    # Signs that it is being misread. They stop a new run, whose budget could not be had back.
    doubts: tuple[str, ...] = ()
    # The classes come with the format, and were not read from the labels.
    has_fixed_classes: bool = False
    # Recognised by its content as a public benchmark.
    is_benchmark: bool = False
    # It has a benchmark's name and sizes, which is no proof.
    resembles_benchmark: bool = False
    # It has a benchmark's name, but other sizes, or content that was compared and is other.
    differs_from_benchmark: bool = False
    # It came with no splits, as one part called train, so data.holdout makes the test part.
    is_held_out: bool = False
    has_class_folders: bool = False
    has_columns: bool = False
    # What was found out in reading it, in words for the plan; and its data.name, if that was.
    reading: str = ""
    name: str = ""

    def with_groups(self, groups: np.ndarray) -> "Source":
        """`groups` has an id for each image, through the parts in order."""
        pieces = np.split(groups, np.cumsum([len(x.labels) for x in self.parts.values()])[:-1])
        parts = {
            name: dataclasses.replace(part, groups=own)
            for (name, part), own in zip(self.parts.items(), pieces, strict=True)
        }
        return dataclasses.replace(self, parts=parts)


@dataclasses.dataclass(frozen=True)
class Reader:
    """One choice of data.name."""

    read: Callable[[DataSettings], Source]
    # The number of records in each part, if that can be told without opening the data.
    known_sizes: Callable[[DataSettings], dict[str, int] | None] = lambda _: None
    # The published mean and standard deviation of each channel. None is ever measured for free.
    statistics: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    # The public collection that its images are from. Empty for a user's own.
    collection: str = ""
    ships_with_package: bool = False
    # With no data.path, it is the public benchmark itself.
    is_downloaded: bool = False
    # Whether the data comes with groups of its own, which are then always used.
    has_groups: Callable[[DataSettings], bool] = lambda _: False


def stable_fraction(key: str | bytes, purpose: str) -> float:
    """A number in [0, 1) that depends on this key alone, so no record can move another."""
    if isinstance(key, str):
        key = unicodedata.normalize("NFC", key).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(purpose.encode() + b"/" + key).digest()[:6]) / 2**48


def named_classes(found: Iterable[str], declared: Sequence[str]) -> tuple[str, ...]:
    """The declared classes, or else those found: numbers by value, then the rest as text."""

    def order(name: str) -> tuple[bool, int, str]:
        is_number = name.isascii() and name.isdigit() and len(name) < 20
        return not is_number, int(name) if is_number else 0, name

    return tuple(declared) or tuple(sorted(set(found), key=order))


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """If two classes share a name, as ImageNet's cranes do, each name gets its number."""
    is_shared = len(set(names)) < len(names)
    return tuple(f"{number} {x}" if is_shared else x for number, x in enumerate(names))


def by_declared_numbers(parts: dict[str, Part], declared: Sequence[str]) -> dict[str, Part]:
    """Where the classes are the labels' own numbers, such as 1 to 4, a label is its name."""
    places = {name: place for place, name in enumerate(declared)}
    used = np.unique(np.concatenate([part.labels for part in parts.values()]))
    if not (all(map(str.isdecimal, declared)) and all(str(each) in places for each in used)):
        return parts
    numbers = np.array([places[str(each)] for each in used])
    return {
        name: dataclasses.replace(part, labels=numbers[np.searchsorted(used, part.labels)])
        for name, part in parts.items()
    }


def numbered_classes(
    parts: dict[str, Part], declared: Sequence[str], known: Sequence[str], origin: str
) -> tuple[str, ...]:
    """Names for labels that are numbers: declared, else known, else the numbers themselves."""
    labels = np.concatenate([part.labels for part in parts.values()])
    low, high = int(labels.min(initial=0)), int(labels.max(initial=0))
    classes = tuple(declared or known)
    most = len(classes) or 100_000
    if low < 0 or high >= most:
        raise UserError(
            f"{origin} has the label {low if low < 0 else high}, outside the classes 0 to "
            f"{most - 1}. Mend the labels, or list every class in data.classes."
        )
    return classes or tuple(map(str, range(high + 1)))


def with_slices(source: Source, settings: DataSettings) -> DataSettings:
    """The first image tells if they are volumes. A mixture is refused, so any other would too."""
    if settings.slices is not None:
        return settings
    images = next(iter(source.parts.values())).images
    try:
        images.picture(0, settings.geometry(images.channels))
    except IsAVolume:
        return dataclasses.replace(settings, slices=USUAL_SLICES)
    except UnreadableImage:  # It is reported with any others.
        pass
    return settings
