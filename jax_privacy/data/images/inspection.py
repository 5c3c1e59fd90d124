"""Reading every image once before training, so that nothing wrong can surface in mid-run."""

import dataclasses

import numpy as np

from jax_privacy import console
from jax_privacy.data.images import likeness
from jax_privacy.data.images.indexed import ArrayImages, Images, digest, in_parallel
from jax_privacy.data.images.picture import (
    FEW_LEVELS,
    Geometry,
    Note,
    UnreadableImage,
)
from jax_privacy.errors import UserError, choices, flag, listing

_MOST_THUMBNAILS = 200_000
# Up to this share of deep images may just be dark.
_SHARE_COLLAPSED = 0.1
_NEARLY_BLANK = 3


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
    nearly_blank: list[str] = dataclasses.field(default_factory=list)
    count: int = 0
    # The digests of images that have one value throughout, and so show nobody.
    blanks: set[bytes] = dataclasses.field(default_factory=set)
    # By digest, for `likeness`.
    keeps_thumbnails: bool = False
    thumbnails: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)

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
        elif pixels.ndim == 3 and _is_nearly_blank(pixels):
            self.nearly_blank.append(images.name(index))
        return pixels

    def digests(self, images: Images, indices: np.ndarray) -> np.ndarray:
        """Of each image's pixels as the model will see them. One that is unreadable has b""."""

        def look(index: int) -> bytes | str:
            found = self.pixels(images, index)
            if isinstance(found, str):
                return found
            known_as = digest(found).rstrip(b"\0")  # As NumPy gives it back.
            if found.flat[0] == found.flat[-1] and not np.ptp(found):
                self.blanks.add(known_as)
            if (
                self.keeps_thumbnails
                and found.ndim == 3
                and len(self.thumbnails) < _MOST_THUMBNAILS
            ):
                self.thumbnails[known_as] = likeness.thumbnail(found)
            return known_as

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

    def telling_digests(self, images: Images) -> np.ndarray:
        """`without_blanks` of them all."""
        return self.without_blanks(self.digests(images, np.arange(len(images))))

    def without_blanks(self, digests: np.ndarray) -> np.ndarray:
        """With b"" for each blank image, since to share one says nothing of two people."""
        return np.where(np.isin(digests, np.array([*self.blanks], "S16")), b"", digests)

    def doubts(
        self, may_stretch: bool, may_mix: bool = True, may_be_blank: bool = False
    ) -> list[str]:
        """Signs that the images are being misread. `may_mix` allows stills among volumes."""
        collapsed, stretched, flat, faint, stills = (sorted(self.noted[note]) for note in Note)
        setting = (
            "Set data.window to the values that should be black and white. Take them from the "
            "scanner or a convention, not from these images."
        )
        windows = (
            ("For soft tissue in CT", flag("data.window", "-160,240")),
            ("For CT, from the lungs to the bones", flag("data.window", "-1000,400")),
        )
        found = []
        if len(collapsed) > _SHARE_COLLAPSED * self.count:
            problem = (
                f"{len(collapsed):,} images use so little of their type's range that it leaves "
                f"them {FEW_LEVELS} grey levels or fewer. {setting} Such as:"
            )
            twelve_bits = "For a sensor of 12 bits", flag("data.window", "0,4095")
            found.append(choices(problem + listing(collapsed[:3]), twelve_bits))
        if stretched and not may_stretch:
            problem = (
                f"{len(stretched):,} images have no set black or white. Each over its own range, "
                f"the same grey would mean other values in others. {setting} Such as:"
            )
            no_units = "If the values have no units, as in MRI", flag("data.stretch", "true")
            found.append(choices(problem + listing(stretched[:3]), *windows, no_units))
        if 2 * len(flat) > self.count:
            found.append(
                f"data.window leaves most images with {FEW_LEVELS} grey levels or fewer. Give one "
                f"that is narrower, and in their own units. Such as:{listing(flat[:3])}"
            )
        if 2 * len(faint) > self.count:
            found.append(
                "Most images have an alpha channel by which no pixel is opaque, so they would be "
                "shown on white. If it is a band such as infrared, export the images without it. "
                f"Such as:{listing(faint[:3])}"
            )
        if 2 * len(self.nearly_blank) > self.count and not may_be_blank:
            found.append(
                f"Most images are blank, or within {_NEARLY_BLANK} grey levels of it. If they are "
                "masks or faint scans, give their range as data.window. Such as:"
                + listing(sorted(self.nearly_blank)[:3])
            )
        if stills and not may_mix:
            problem = (
                f"{len(stills):,} still images lie among the volumes, as scouts and screenshots "
                f"do. Remove them. Such as:{listing(stills[:3])}"
            )
            both = flag("data.slices", self.geometry.slices)
            found.append(choices(problem, ("To take each for a volume of one slice", both)))
        return found

    def report_problems(self) -> None:
        if problems := list(dict.fromkeys(self.problems)):
            raise UserError(
                f"The data has {len(problems):,} problem(s). Mend or remove these:"
                + listing(problems, most=200)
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


def _is_nearly_blank(pixels: np.ndarray) -> bool:
    # One row settles it for nearly every image, at a fraction of the cost.
    return all(np.ptp(each) <= _NEARLY_BLANK for each in (pixels[len(pixels) // 2], pixels))
