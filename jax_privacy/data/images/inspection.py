"""Reading every image once before training, so that nothing wrong can surface in mid-run."""

import dataclasses

import numpy as np

from jax_privacy import console
from jax_privacy.data.images import decoding
from jax_privacy.data.images.decoding import Geometry
from jax_privacy.data.images.indexed import ArrayImages, Images, digest, in_parallel
from jax_privacy.errors import UserError, listing


@dataclasses.dataclass
class Inspection:
    """Reads images once before training, and gathers all that is wrong with them."""

    geometry: Geometry
    problems: list[str] = dataclasses.field(default_factory=list)
    shapes: dict[tuple[int, ...], str] = dataclasses.field(default_factory=dict)

    def digests(self, images: Images, indices: np.ndarray) -> np.ndarray:
        """Of each image's pixels as the model will see them. One that is unreadable has b""."""

        def look(index: int) -> bytes | str:
            try:
                pixels = images.picture(index, self.geometry)
            except decoding.UnreadableImage as error:
                return f"{images.name(index)}: {error}"
            if pixels.shape not in self.shapes:
                self.shapes[pixels.shape] = images.name(index)
            return digest(pixels)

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
