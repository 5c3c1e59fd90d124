"""Reading every image once before training, so that nothing wrong can surface in mid-run."""

import dataclasses

import numpy as np

from jax_privacy import console
from jax_privacy.data.images.indexed import ArrayImages, Images, digest, in_parallel
from jax_privacy.data.images.picture import (
    FEW_LEVELS,
    VOLUME_ADVICE,
    Geometry,
    Note,
    UnreadableImage,
)
from jax_privacy.errors import UserError, listing


@dataclasses.dataclass
class Inspection:
    """Reads images once before training, and gathers all that is wrong with them."""

    geometry: Geometry
    problems: list[str] = dataclasses.field(default_factory=list)
    shapes: dict[tuple[int, ...], str] = dataclasses.field(default_factory=dict)
    # The names of the images that were read with each note.
    noted: dict[Note, list[str]] = dataclasses.field(
        default_factory=lambda: {note: [] for note in Note}
    )
    count: int = 0

    def pixels(self, images: Images, index: int) -> np.ndarray | str:
        """One image, or else what is wrong with it. Several threads may call this at once."""
        try:
            pixels, note, _ = images.picture(index, self.geometry)
        except UnreadableImage as error:
            return f"{images.name(index)}: {error}"
        if pixels.shape not in self.shapes:
            self.shapes[pixels.shape] = images.name(index)
        if self.geometry.window and not note and np.ptp(pixels) <= FEW_LEVELS:
            note = Note.OUTSIDE_WINDOW
        if note:
            self.noted[note].append(images.name(index))
        return pixels

    def digests(self, images: Images, indices: np.ndarray) -> np.ndarray:
        """Of each image's pixels as the model will see them. One that is unreadable has b""."""

        def look(index: int) -> bytes | str:
            found = self.pixels(images, index)
            return found if isinstance(found, str) else digest(found)

        self.count += len(indices)
        digests = np.zeros(len(indices), "S16")
        found = (
            map(look, indices) if isinstance(images, ArrayImages) else in_parallel(look, indices)
        )
        for position, each in enumerate(console.counted(found, len(indices), "Checking images")):
            if isinstance(each, str):
                self.problems.append(each)
            else:
                digests[position] = each
        return digests

    def doubts(self) -> list[str]:
        """Signs that the images are being misread. Lesser ones are only warned of, here."""
        collapsed, stretched, flat, stacks = (sorted(self.noted[note]) for note in Note)
        setting = (
            "Set data.window to the values that should be black and white, such as 0,4095 for 12 "
            "bits or -1000,400 for CT. Take them from the scanner or a convention, not from these "
            "images."
        )
        found = []
        if collapsed:
            message = (
                f"{len(collapsed):,} images use so little of their type's range "
                f"that it leaves them {FEW_LEVELS} grey levels or fewer. {setting} Such as:"
                + listing(collapsed[:3])
            )
            # A few may just be dark.
            if 2 * len(collapsed) > self.count:
                found.append(message)
            else:
                console.warn(message)
        if stretched:
            console.warn(
                f"{len(stretched):,} images have no set black or white, so each is stretched over "
                f"its own range, and the same grey means other values in others. {setting}"
            )
        if 2 * len(flat) > self.count:
            console.warn(
                f"data.window leaves most images with {FEW_LEVELS} grey "
                f"levels or fewer. Is it in their units? Such as:{listing(flat[:3])}"
            )
        if stacks:
            found.append(
                f"{len(stacks):,} TIFF files are volumes, of which only the first page would be "
                f"read. {VOLUME_ADVICE}. Such as:{listing(stacks[:3])}"
            )
        return found

    def report_problems(self) -> None:
        if self.problems:
            raise UserError(
                f"The data has {len(self.problems):,} problem(s). Mend or remove these:"
                + listing(self.problems, most=200)
            )

    def conclude(self) -> tuple[int, ...]:
        """The one shape of all the images, if nothing was wrong."""
        self.report_problems()
        if len(self.shapes) > 1:
            sizes = [f"{name}: {shape[1]}×{shape[0]}" for shape, name in self.shapes.items()]
            raise UserError(
                "The images differ in size. Set data.image_size to scale them all to one."
                + listing(sizes, most=4)
            )
        return next(iter(self.shapes))
