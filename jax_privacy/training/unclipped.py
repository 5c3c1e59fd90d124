"""Ordinary training's step, for a run with no clipping and so with no guarantee."""

import jax
import jax.numpy as jnp
import optax

from jax_privacy.data.batch import Batch
from jax_privacy.models.model import Weights
from jax_privacy.training.layout import Layout
from jax_privacy.training.objective import Objective


def gradient_of_the_sum(
    objective: Objective, layout: Layout, weights: Weights, frozen: Weights, batch: Batch
) -> tuple[Weights, jax.Array]:
    """Also gives each record's loss."""
    # Padding takes a real record's labels, since a user's loss may be NaN for blank ones.
    rows = jnp.where(batch.shares[:, 0] > 0, jnp.arange(len(batch.keys)), 0)
    batch = batch._replace(labels=batch.labels[rows])

    def loss(weights: Weights) -> tuple[jax.Array, jax.Array]:
        losses = objective.batched_losses({**frozen, **weights}, batch, layout)
        return jnp.sum(losses if batch.weights is None else batch.weights * losses), losses

    gradient, losses = jax.grad(loss, has_aux=True)(weights)
    return gradient, losses


def sum_of_norms(
    objective: Objective, layout: Layout, weights: Weights, frozen: Weights, batches: Batch
) -> jax.Array:
    """An estimate for all the records of a call, from one that is picked at random."""
    records = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batches)
    present = records.shares[:, 0] > 0
    pick = jnp.argmax(jnp.where(present, records.keys[:, 0], 0))
    record = jax.tree.map(lambda x: x[pick], records)
    gradient = jax.grad(lambda x: objective.loss({**frozen, **x}, record, layout))(weights)
    return jnp.where(present, optax.tree.norm(gradient), 0).sum()
