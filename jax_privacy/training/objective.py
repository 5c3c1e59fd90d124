"""One record's loss: the task's, averaged over its images and their views."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jax_privacy.data.augment import WORDS_PER_VIEW, Transform, Views
from jax_privacy.data.batch import Batch
from jax_privacy.models.model import Mode, Model, Weights
from jax_privacy.tasks import SINGLE_LABEL, Task
from jax_privacy.training.layout import Layout


@dataclasses.dataclass(frozen=True)
class Objective:
    model: Model
    views: Views
    precision: str = "float32"
    task: Task = SINGLE_LABEL
    label_smoothing: float = 0.0
    # From all the logits and targets of a record to a loss for each view, in place of the task's.
    losses: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    # Each takes one image's views and a key, and gives the views to go on with.
    transforms: tuple[Transform, ...] = ()

    def loss(self, weights: Weights, record: Batch, layout: Layout) -> jax.Array:
        return self.of_logits(self._logits(weights, *self.views_of(record), layout), record)

    def batched_losses(self, weights: Weights, batch: Batch, layout: Layout) -> jax.Array:
        """Each record's `loss`, with all their views in one pass. A NaN in one spoils them all."""
        logits = self._logits(weights, *jax.vmap(self.views_of)(batch), layout)
        return jax.vmap(self.of_logits)(logits.reshape(len(batch.keys), -1, logits.shape[1]), batch)

    def _logits(
        self, weights: Weights, views: jax.Array, keys: jax.Array, layout: Layout
    ) -> jax.Array:
        """A row for each view, whichever leading axes `views` and `keys` share."""
        count = keys.size // 2
        mode = Mode(True, layout.backend, self.precision, layout.remat)

        def logits_of(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
            keys = jax.random.wrap_key_data(chunk[1], impl="threefry2x32")
            return self.model.apply(weights, chunk[0], mode, keys)

        flat = views.reshape(count, *views.shape[keys.ndim - 1 :]), keys.reshape(count, 2)
        if 0 < (size := layout.views_per_chunk) < count:
            # The chunks meet again in one loss, so the record is still clipped once.
            chunks = jax.tree.map(lambda x: _in_chunks(x, size), flat)
            logits = jax.lax.map(jax.checkpoint(logits_of, prevent_cse=False), chunks)
            return jnp.reshape(logits, (-1, logits.shape[-1]))[:count]
        return logits_of(flat)

    def of_logits(self, logits: jax.Array, record: Batch) -> jax.Array:
        count = len(logits) // len(record.labels)
        targets = self.task.targets(jnp.repeat(record.labels, count, axis=0), logits.shape[-1])
        if self.label_smoothing:
            targets = self.task.smoothed(targets, self.label_smoothing)
        losses = (self.losses or self.task.losses)(logits, targets)
        return jnp.sum(jnp.repeat(record.shares / count, count) * losses)

    def views_per_image(self, record: Batch) -> int:
        if not self.transforms:
            return self.views.multiplicity
        return int(jax.eval_shape(self.views_of, record)[0].shape[1])

    def views_of(self, record: Batch) -> tuple[jax.Array, jax.Array]:
        """By slot and view: the model's inputs, and two words for each one's dropout."""
        slots, count = len(record.labels), self.views.multiplicity
        key = jax.random.wrap_key_data(record.keys, impl="threefry2x32")
        words = jax.random.bits(key, (slots, count, WORDS_PER_VIEW + 2), jnp.uint32)
        views = jax.vmap(self.views)(record.inputs, words[..., :WORDS_PER_VIEW])
        if not self.transforms:
            return views, words[..., WORDS_PER_VIEW:]
        # A fresh key, from words that nothing else has used.
        key = jax.random.wrap_key_data(words[0, 0, WORDS_PER_VIEW:], impl="threefry2x32")
        *keys, for_dropout = jax.random.split(key, len(self.transforms) + 1)
        for transform, key in zip(self.transforms, keys, strict=True):
            views = jax.vmap(transform)(views, jax.random.split(key, slots))
        return views, jax.random.bits(for_dropout, (*views.shape[:2], 2), jnp.uint32)


def _in_chunks(x: jax.Array, size: int) -> jax.Array:
    edges = [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, edges, mode="edge").reshape(-1, size, *x.shape[1:])
