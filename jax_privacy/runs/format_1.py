"""Taking up an unfinished run of format 1, which made its records in other ways."""

import jax
import numpy as np

from jax_privacy.data.records import Batch
from jax_privacy.errors import UserError
from jax_privacy.privacy.plan import Plan
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runs.folder.shared import SharedFolder
from jax_privacy.runtime import devices
from jax_privacy.training.layout import made_up
from jax_privacy.training.layout.layout import Layout


def was_public(folder: SharedFolder) -> bool:
    """Format 1 took any files of a benchmark's size for the benchmark."""
    config = folder.config()
    return config is not None and bool(config["data"]["public"])


def require_safe(folder: SharedFolder, setup: Setup, plan: Plan) -> None:
    reason = ""
    if len(setup.data.train) < len(setup.data.listed):
        reason = "it took each copy of an image for a record, so its ε does not hold for an image"
    elif setup.records().slots > 1 and setup.config.model.function and _feels_padding(setup, plan):
        reason = (
            "it padded small groups with blank images, as many as the largest group needed, and "
            "model.function's gradient depends on those. So one group could change all the others"
        )
    if reason:
        raise UserError(
            f"The run in {folder.path} cannot be resumed safely: {reason}. Show nothing that it "
            "has produced, and start again with another --workdir."
        )


def _feels_padding(setup: Setup, plan: Plan) -> bool:
    """Whether a record's gradient depends on the image in a slot that has no share."""
    # Format 1 showed such a model all of a record's images together, which is no longer done.
    if setup.model.mixes_images and not setup.model.is_random:
        return True
    recipe = setup.recipe(plan)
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
