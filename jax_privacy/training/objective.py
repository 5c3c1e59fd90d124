"""One record's loss: the task's, averaged over its images and their views."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_privacy.data.augment import WORDS_PER_VIEW, Views
from jax_privacy.data.records import Batch
from jax_privacy.models.model import Mode, Model, Weights
from jax_privacy.tasks import SINGLE_LABEL, Task
from jax_privacy.training.layout.layout import Layout


@dataclasses.dataclass(frozen=True)
class Objective:
    model: Model
    views: Views
    precision: str = "float32"
    task: Task = SINGLE_LABEL

    def loss(self, weights: Weights, record: Batch, layout: Layout) -> jax.Array:
        slots, count = len(record.labels), self.views.multiplicity
        key = jax.random.wrap_key_data(record.keys, impl="threefry2x32")
        words = jax.random.bits(key, (slots, count, WORDS_PER_VIEW + 2), jnp.uint32)
        views = jax.vmap(self.views)(record.inputs, words[..., :WORDS_PER_VIEW])
        flat = Batch(
            views.reshape(slots * count, *views.shape[2:]),
            jnp.repeat(record.labels, count, axis=0),
            jnp.repeat(record.shares / count, count),
            words[..., WORDS_PER_VIEW:].reshape(-1, 2),
        )
        mode = Mode(True, layout.backend, self.precision, layout.remat)

        def share_of(chunk: Batch) -> jax.Array:
            keys = jax.random.wrap_key_data(chunk.keys, impl="threefry2x32")
            logits = self.model.apply(weights, chunk.inputs, mode, keys)
            targets = self.task.targets(chunk.labels, logits.shape[-1])
            return jnp.sum(chunk.shares * self.task.losses(logits, targets))

        size = layout.views_per_chunk
        if not 0 < size < slots * count:
            return share_of(flat)
        # The chunks' gradients add up inside this one loss, so the record is still clipped once.
        chunks = jax.tree.map(lambda x: _in_chunks(x, size, "edge"), flat)
        chunks = chunks._replace(shares=_in_chunks(flat.shares, size, "constant"))
        return jax.lax.map(jax.checkpoint(share_of, prevent_cse=False), chunks).sum()


def _in_chunks(x: jax.Array, size: int, padding: str) -> jax.Array:
    edges = [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, edges, mode=padding).reshape(-1, size, *x.shape[1:])
