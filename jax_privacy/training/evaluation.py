"""Running a model over a whole split, and scoring its outputs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_privacy import console
from jax_privacy.data.augment import Preprocessing
from jax_privacy.data.prefetch import prefetch
from jax_privacy.data.split import Split
from jax_privacy.models.kernels import FORWARD, XLA, Backend
from jax_privacy.models.model import Mode, Model, Weights
from jax_privacy.runtime import hosts
from jax_privacy.runtime.devices import Devices, on_cpu
from jax_privacy.tasks import Scores, Task
from jax_privacy.tasks.pooling import in_order_of_appearance

Reader = Callable[[np.ndarray], np.ndarray]
Summary = Callable[[np.ndarray, np.ndarray], np.ndarray]
_PIXELS_AT_ONCE = 16 * 112 * 112


class Cases(NamedTuple):
    """What a task answers for: each image, or each group under its first image's name."""

    split: Split
    # The number of each image's case.
    of_image: np.ndarray

    @classmethod
    def of(cls, split: Split, task: Task) -> "Cases":
        if not task.pooling:
            return cls(split, np.arange(len(split)))
        firsts, owners = in_order_of_appearance(split.record_numbers)
        labels = task.pooling.labels(split.labels, owners)
        return cls(dataclasses.replace(split.taking(firsts), labels=labels), owners)


@dataclasses.dataclass
class Evaluator:
    """Always in float32, `batch_size` inputs to a device. Weights must be replicated."""

    model: Model
    view: Callable[[jax.Array], jax.Array]
    example: jax.ShapeDtypeStruct
    devices: Devices
    backend: Backend
    batch_size: int

    @classmethod
    def of_images(cls, model: Model, preprocessing: Preprocessing) -> "Evaluator":
        """On all devices. With no gradients to take, XLA's own convolution is quick and lean."""
        on_a_core = min(max(_PIXELS_AT_ONCE // math.prod(preprocessing.input_shape[:-1]), 1), 16)
        everywhere = Devices(jax.local_device_count())
        backend, size = (FORWARD, on_a_core) if on_cpu() else (XLA, 32)
        return cls(model, preprocessing.centre, preprocessing.stored, everywhere, backend, size)

    def outputs(
        self, weights: Weights, read: Reader, count: int, label: str = "Evaluating"
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """This host's share of the positions below `count`, a batch at a time, with the outputs."""
        rows = self.devices.count * self.batch_size
        starts = range(0, count, rows * jax.process_count())

        def load(start: int) -> tuple[np.ndarray, Any]:
            start += jax.process_index() * rows
            positions = np.arange(start, min(start + rows, count))
            inputs = np.zeros((rows, *self.example.shape), self.example.dtype)
            if len(positions):
                inputs[: len(positions)] = read(positions)
            return positions, self.devices.place(np.split(inputs, self.devices.count))

        forward = self.forward
        with prefetch(map(load, starts), depth=2) as batches:
            for positions, inputs in console.counted(batches, len(starts), label):
                found = self.devices.fetch(forward(weights, inputs))
                yield positions, found.reshape(rows, *found.shape[2:])[: len(positions)]

    def score(self, weights: Weights, split: Split, task: Task) -> Scores:
        """With a row for each of the split's `Cases`."""
        outcomes = self.summaries(weights, split, task, task.outcomes)
        return task.scores(outcomes, Cases.of(split, task).split.labels)

    def summaries(self, weights: Weights, split: Split, task: Task, summary: Summary) -> np.ndarray:
        """On every host, the row that `summary` makes of each case's logits and label."""
        if not task.pooling:
            return self._of_images(weights, split, summary)
        cases, logits = Cases.of(split, task), self._of_images(weights, split, lambda x, _: x)
        pooled = task.pooling.logits(logits, cases.of_image, is_single=split.labels.ndim == 1)
        return summary(pooled, cases.split.labels)

    def _of_images(self, weights: Weights, split: Split, summary: Summary) -> np.ndarray:
        one = summary(np.zeros((1, *self.model.output_shape)), split.labels[:1])
        rows = np.zeros((len(split), one.shape[1]), np.float32)
        for positions, logits in self.outputs(weights, split.read, len(split)):
            if len(positions):
                rows[positions] = summary(logits, split.labels[positions])
        # Each host has filled in its own rows, and left the others at zero.
        return np.asarray(hosts.gather(rows).sum(axis=0))

    @functools.cached_property
    def forward(self) -> Any:
        def run(weights: Weights, inputs: jax.Array) -> jax.Array:
            return self.model.apply(weights, self.view(inputs), Mode(backend=self.backend))

        inputs = jax.ShapeDtypeStruct((self.batch_size, *self.example.shape), self.example.dtype)
        with jax.default_matmul_precision("highest"):
            return self.devices.compile(run, self.model.shapes, inputs, backend=self.backend)
