"""Made-up records and weights, so that no choice of a path or a layout depends on the data."""

import jax
import numpy as np

from jax_privacy.core.recipe import Recipe, State
from jax_privacy.data.batch import Batch


def records(recipe: Recipe, count: int) -> Batch:
    """Random pixels or features. The first records are the same whatever the count."""
    like = recipe.record
    inputs = np.random.default_rng(0).integers(0, 256, (count, *like.inputs.shape), np.uint8)
    slots = len(like.labels)
    return Batch(
        inputs if like.inputs.dtype == np.uint8 else (inputs / 128 - 1).astype(like.inputs.dtype),
        np.zeros((count, *like.labels.shape), like.labels.dtype),
        np.full((count, slots), 1 / slots, like.shares.dtype),
        np.arange(2 * count, dtype=np.uint32).reshape(count, 2),
        None if like.weights is None else np.ones(count, np.float32),
    )


def state(recipe: Recipe) -> State:
    """The model's starting weights, with noise for those that start at zero.

    A zero head or gain would leave the layers behind it with no gradient to compare.
    """
    generator = np.random.default_rng(0)
    weights = recipe.objective.model.initial_weights(0)
    for name, values in weights.items():
        if not values.any():
            spread = np.prod(values.shape[:-1]) ** -0.5 / 10
            weights[name] = generator.normal(0, spread, values.shape).astype(values.dtype)
    made: State = jax.device_get(recipe.initial_state(weights))
    return made._replace(step=np.int32(recipe.head_steps))  # So that every layer is at work.
