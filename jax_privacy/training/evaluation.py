"""Running a model over a whole split, and scoring its outputs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import scipy.special

from jax_privacy import console
from jax_privacy.data.dataset import Split
from jax_privacy.data.prefetch import prefetch
from jax_privacy.models.model import Mode, Model, Weights
from jax_privacy.training import hosts
from jax_privacy.training.devices import Devices

Reader = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Scores:
    """`confusion[true, predicted]` counts images."""

    confusion: np.ndarray
    top5_hits: int
    total_loss: float

    @property
    def count(self) -> int:
        return int(self.confusion.sum())

    def as_json(self, suffix: str = "") -> dict[str, float | None]:
        loss = self.total_loss / self.count
        return {
            f"accuracy{suffix}": int(self.confusion.trace()) / self.count,
            f"accuracy_top5{suffix}": self.top5_hits / self.count,
            f"loss{suffix}": loss if math.isfinite(loss) else None,
        }


@dataclasses.dataclass
class Evaluator:
    """Always in float32, `batch_size` inputs to a device. Weights must be replicated."""

    model: Model
    view: Callable[[jax.Array], jax.Array]
    example: jax.ShapeDtypeStruct
    devices: Devices
    conv: str
    batch_size: int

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
            inputs = inputs.reshape(self.devices.count, -1, *self.example.shape)
            return positions, self.devices.place(inputs)

        forward = self.forward
        with prefetch(map(load, starts), depth=2) as batches:
            for positions, inputs in console.counted(batches, len(starts), label):
                found = np.asarray(forward(weights, inputs))
                yield positions, found.reshape(rows, *found.shape[2:])[: len(positions)]

    def score(self, weights: Weights, split: Split) -> Scores:
        (classes,) = self.model.output_shape
        confusion = np.zeros((classes, classes), np.int32)
        top5_hits, total_loss = 0, 0.0
        for positions, logits in self.outputs(weights, split.read, len(split)):
            labels = split.labels[positions]
            np.add.at(confusion, (labels, logits.argmax(axis=1)), 1)
            best = np.argsort(-logits, axis=1, kind="stable")[:, :5]
            top5_hits += int((best == labels[:, None]).sum())
            if len(labels):
                with np.errstate(invalid="ignore"):
                    chances = scipy.special.log_softmax(logits.astype(np.float64), axis=1)
                total_loss -= chances[np.arange(len(labels)), labels].sum()
        return Scores(
            hosts.gather(confusion).sum(axis=0),
            int(hosts.gather(np.array(top5_hits, np.int32)).sum()),
            float(hosts.gather(np.array(total_loss, np.float32)).sum()),
        )

    @functools.cached_property
    def forward(self) -> Any:
        def run(weights: Weights, inputs: jax.Array) -> jax.Array:
            return self.model.apply(weights, self.view(inputs), Mode(conv=self.conv))

        inputs = jax.ShapeDtypeStruct((self.batch_size, *self.example.shape), self.example.dtype)
        with jax.default_matmul_precision("highest"):
            return self.devices.compile(run, self.model.shapes, inputs, conv=self.conv)
