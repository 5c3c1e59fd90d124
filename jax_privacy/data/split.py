"""One split of the data, read by position."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jax_privacy.data.images.indexed import ArrayImages, Images, digest
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.images.picture import Geometry
from jax_privacy.data.images.scaled import ScaledOnce
from jax_privacy.data.slices import Selection
from jax_privacy.data.sources.source import Source
from jax_privacy.errors import UserError


@dataclasses.dataclass(frozen=True)
class Split:
    """Examples by position. `read` gives uint8 images, or features that stand in for them."""

    read: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    groups: np.ndarray | None = None
    digests: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "S16"))
    # What to call the image at a position, in a message.
    name: Callable[[int], str] = str
    # Each image's cell in each column of data.report_by.
    attributes: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        source: Source,
        selection: Selection,
        inspection: Inspection,
        private_folder: Path | None = None,
    ) -> "Split":
        geometry = inspection.geometry
        pieces = [
            _shrunk(source.parts[part].images, taken, geometry, private_folder)
            for part, taken in selection
        ]
        starts = np.cumsum([0] + [len(indices) for _, indices in pieces])
        digests = np.concatenate([inspection.digests(*piece) for piece in pieces])

        def name(position: int) -> str:
            owner = np.searchsorted(starts, position, side="right") - 1
            images, indices = pieces[owner]
            return images.name(indices[position - starts[owner]])

        def read_piece(owner: int, positions: np.ndarray) -> np.ndarray:
            images, indices = pieces[owner]
            found = images.read(indices[positions - starts[owner]], geometry)
            if not isinstance(images, ArrayImages):  # Files can be rewritten under a run.
                now = np.array([digest(pixels) for pixels in found], "S16")
                for position in positions[now != digests[positions]]:
                    raise UserError(f"{name(position)}: no longer the image that it was.")
            return found

        def read(positions: np.ndarray) -> np.ndarray:
            owners = np.searchsorted(starts, positions, side="right") - 1
            found = [read_piece(owner, positions[owners == owner]) for owner in np.unique(owners)]
            if len(found) == 1:
                return found[0]
            return np.concatenate(found)[np.argsort(np.argsort(owners, kind="stable"))]

        labels = np.concatenate([source.parts[part].labels[taken] for part, taken in selection])
        attributes = {
            column: np.concatenate(
                [source.parts[part].attributes[column][at] for part, at in selection]
            )
            for column in source.parts[selection[0][0]].attributes
        }
        return cls(
            read, labels.astype(np.int32), groups_in(source, selection), digests, name, attributes
        )

    def __len__(self) -> int:
        return len(self.labels)

    def taking(self, kept: np.ndarray) -> "Split":
        """Only the examples at these positions, which are in order."""
        if len(kept) == len(self):
            return self
        return Split(
            lambda positions: self.read(kept[positions]),
            self.labels[kept],
            None if self.groups is None else self.groups[kept],
            self.digests[kept],
            lambda position: self.name(kept[position]),
            {column: cells[kept] for column, cells in self.attributes.items()},
        )

    @property
    def record_ids(self) -> np.ndarray:
        """What tells each example's record in any split: its group, or else its pixels' digest."""
        return self.digests if self.groups is None else self.groups

    @functools.cached_property
    def record_numbers(self) -> np.ndarray:
        """The record that each example belongs to: its group's, or else one of its own."""
        if self.groups is None:
            return np.arange(len(self))
        return np.unique(self.groups, return_inverse=True)[1]

    def class_sizes(self, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """For each class, how many images have it, and how many records."""
        if self.labels.ndim == 1:
            positions, labels = np.arange(len(self)), self.labels
        else:
            positions, labels = np.nonzero(self.labels == 1)
        by_record = np.unique(self.record_numbers[positions] * classes + labels) % classes
        return np.bincount(labels, minlength=classes), np.bincount(by_record, minlength=classes)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, label or grouping. It depends on the data, so it is private."""
        found = hashlib.sha256(self.digests.tobytes() + self.labels.astype("<i4").tobytes())
        if self.groups is not None:
            found.update(self.record_numbers.astype("<i8").tobytes())
        return found.hexdigest()


def groups_in(source: Source, selection: Selection) -> np.ndarray | None:
    taken = [(source.parts[name].groups, indices) for name, indices in selection]
    found = [groups[indices] for groups, indices in taken if groups is not None]
    return np.concatenate(found) if found else None


def _shrunk(
    images: Images,
    indices: np.ndarray,
    geometry: Geometry,
    private_folder: Path | None,
) -> tuple[Images, np.ndarray]:
    """Images that are to be made smaller are resized once, not at every visit."""
    if geometry.size and not isinstance(images, ArrayImages):
        return ScaledOnce(images, private_folder), indices
    if type(images) is ArrayImages and geometry.size and len(indices):
        shape = (*geometry.size, geometry.channels)
        if np.prod(shape) < np.prod(images.pixels.shape[1:]):
            pixels = np.zeros((len(images), *shape), np.uint8)
            pixels[indices] = images.read(indices, geometry)
            return ArrayImages(pixels, images.origin), indices
    return images, indices
