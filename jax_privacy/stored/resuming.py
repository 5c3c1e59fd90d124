"""Whether an unfinished run of format 1, which made its records in other ways, may go on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from jax_privacy.core.recipe import Recipe
from jax_privacy.data import copies
from jax_privacy.data.batch import Batch
from jax_privacy.data.dataset import Dataset
from jax_privacy.errors import UserError
from jax_privacy.runtime import devices
from jax_privacy.stored.runs import RunRecord
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import made_up


def require_safe(
    folder: Path, begun: RunRecord, data: Dataset, recipe: Callable[[], Recipe]
) -> None:
    if not begun.get("unchecked"):
        return
    listed, settings, reason = data.listed, begun["settings"], ""
    is_public = data.public or cast(Any, begun)["was_public"]
    if listed.groups is None:
        if not is_public and len(copies.distinct(listed.digests, listed.labels)) < len(listed):
            reason = (
                "it took each copy of an image for a record, so its ε does not hold for an image"
            )
    elif (
        settings["model.function"]
        and settings["data.images_per_group"] > 1
        and _feels_padding(recipe())
    ):
        reason = (
            "it padded small groups with blank images, as many as the largest group needed, and "
            "model.function's gradient depends on those. So one group could change all the others"
        )
    if reason:
        raise UserError(
            f"The run in {folder} cannot be resumed safely: {reason}. Show nothing that it "
            "has produced, and start again with another --workdir."
        )


def _feels_padding(recipe: Recipe) -> bool:
    """Whether a record's gradient depends on the image in a slot that has no share."""
    # Format 1 showed such a model all of a record's images together, which is no longer done.
    if recipe.objective.model.mixes_images and not recipe.objective.model.is_random:
        return True
    record = Batch(*(each[0, :2] for each in made_up.records(recipe, 1)[:4]))
    record.shares[:] = 1, 0
    blank = record._replace(inputs=np.stack([record.inputs[0], 0 * record.inputs[1]]))
    layout, weights = Layout(1, 1, "xla"), made_up.state(recipe).last

    def gradient(weights: dict[str, jax.Array], record: Batch) -> jax.Array:
        found = jax.grad(recipe.objective.loss)(weights, record, layout)
        return jax.numpy.concatenate([each.ravel() for each in found.values()])

    run = jax.jit(gradient, compiler_options=devices.compiler_options(layout.backend, 1))
    filled, padded = run(weights, record), run(weights, blank)
    return not np.linalg.norm(filled - padded) <= 1e-4 * np.linalg.norm(filled)
