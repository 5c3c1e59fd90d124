"""The unit that is sampled and clipped: one image, or all the images of one group."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
import scipy.sparse

from jax_privacy.data.batch import Batch
from jax_privacy.data.split import Split

# A block has at most this many records, and this many values: few enough to stay in a CPU's cache.
_BLOCK, _BLOCK_VALUES = 256, 2**18


class Records:
    def __init__(
        self, split: Split, images_per_group: int = 1, weights: np.ndarray | None = None
    ) -> None:
        """With `weights` for the images, a record has the largest of those that are drawn."""
        self._split, self._weights = split, weights
        self._members = np.argsort(split.record_numbers, kind="stable")
        self._sizes = np.bincount(split.record_numbers)
        self._starts = np.cumsum(self._sizes) - self._sizes
        # Never taken from the sizes, or one large group would change every other record's shape.
        self.slots = 1 if split.groups is None else images_per_group
        example = split.read(np.zeros(1, int))
        self._input_shape, self._dtype = example.shape[1:], example.dtype

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def shapes(self) -> Batch:
        """The shapes and types of one record: a batch's, without the first axis."""
        shapes: Batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.empty(0)
        )
        return shapes

    def empty(self, rows: int, inputs: np.ndarray | None = None) -> Batch:
        """Rows that count for nothing, with blank inputs unless some are given."""
        shape = (rows, self.slots, *self._input_shape)
        return Batch(
            np.zeros(shape, self._dtype) if inputs is None else inputs.reshape(shape),
            np.zeros((rows, self.slots, *self._split.labels.shape[1:]), np.int32),
            np.zeros((rows, self.slots), np.float32),
            np.zeros((rows, 2), np.uint32),
            None if self._weights is None else np.zeros(rows, np.float32),
        )

    def read(self, indices: np.ndarray, keys: np.ndarray, rows: int) -> Batch:
        """The records at `indices`, padded to `rows`. A key also picks from a large group."""
        if len(indices) == 0:
            return self.empty(rows)
        sizes = self._sizes[indices]
        picks = np.tile(np.arange(self.slots), (len(indices), 1))
        for row in np.flatnonzero(sizes > self.slots):
            picks[row] = np.random.default_rng(keys[row]).choice(sizes[row], self.slots, False)
        filled, count = picks < sizes[:, None], len(indices)
        positions = self._members[self._starts[indices, None] + picks.clip(max=sizes[:, None] - 1)]
        inputs = self._split.read(positions[filled])
        if len(inputs) < rows * self.slots:
            # Spare slots and rows repeat a real image. A blank one would not do: a model may
            # divide by its range, and a NaN spoils a gradient even at a share of 0.
            inputs = inputs[np.pad(np.cumsum(filled) - 1, (0, (rows - count) * self.slots))]
        batch = self.empty(rows, inputs)
        batch.labels[:count] = self._split.labels[positions]
        batch.shares[:count] = filled / filled.sum(axis=1, keepdims=True)
        batch.keys[:count] = keys
        if self._weights is not None:
            batch.weights[:count] = self._weights[positions].max(axis=1)
        return batch

    def in_blocks(self, keys: np.ndarray) -> Iterator[Batch]:
        """Every record once, in order."""
        count = min(max(_BLOCK_VALUES // self.shapes.inputs.size, 1), _BLOCK)
        for start in range(0, len(self), count):
            indices = np.arange(start, min(start + count, len(self)))
            yield self.read(indices, keys[indices], len(indices))


def means_by_record(
    split: Split, rows_of: Callable[[np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    """Blocks with one row for each record: the mean of the rows for its images' positions."""
    owners = split.record_numbers
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    starts = np.cumsum([0, *sizes])
    for first in range(0, len(sizes), _BLOCK):
        positions = order[starts[first] : starts[min(first + _BLOCK, len(sizes))]]
        # A sparse product, since in a dense one a NaN times 0 would reach the other records.
        cells = owners[positions] - first, np.arange(len(positions))
        shares = scipy.sparse.csr_array((1 / sizes[owners[positions]], cells))
        yield shares @ rows_of(positions).astype(np.float64)
