"""Checking a compiled step against the plain one on the CPU, in float32, on made-up records."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jax_privacy.core.recipe import Recipe, State
from jax_privacy.core.updater import Updater, accumulate, total_shapes
from jax_privacy.data.batch import Batch
from jax_privacy.models.kernels import XLA
from jax_privacy.models.model import Weights
from jax_privacy.runtime import devices
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import made_up, memory

# The relative rounding of a product's inputs. An accelerator's float32 products may be bfloat16
# ones (a TPU) or TF32 (a GPU), so one figure serves both precisions.
_ROUNDING = 2**-8
# These two keep a check to a few seconds. Within them, every row of a step is tried.
_MOST_STEPS = 64
_MOST_BYTES_COMPARED = 2**30


class Difference(NamedTuple):
    """`relative` is the error's share of the sum's length; `wrong` names the weights at fault."""

    relative: float
    wrong: list[str]


class Reference:
    """The clipped sum of two records, taken one at a time so that no path groups them."""

    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        objective = dataclasses.replace(recipe.objective, precision="float32")
        plain = dataclasses.replace(recipe, objective=objective)
        alone = Layout(1, 1, XLA.name, layout.remat, layout.views_per_chunk)
        self._state, device = made_up.state(recipe), devices.host_cpu()
        with devices.replaced_by([device]):
            options = devices.compiler_options(XLA, 1)
        step = jax.jit(functools.partial(accumulate, plain, alone), compiler_options=options)

        def sum_of_two(state: State) -> Weights:
            total = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), total_shapes(recipe))
            for record in _one_by_one(made_up.records(recipe, 2)):
                total = jax.device_get(step(*jax.device_put((total, state, record), device)))
            return dict(total.gradient)

        with jax.default_matmul_precision("highest"):
            self._exact = sum_of_two(self._state)
            # Rounding flips some ReLUs, and the deeper the network, the more that moves a gradient.
            # So the tolerance comes from how far the reference moves when its weights are rounded.
            moved = sum_of_two(_rounded(self._state))
        # Some gradients, such as that of an attention key's bias, are nothing but rounding.
        least = _ROUNDING * _length(*self._exact.values())
        self._allowed = {
            name: max(4 * _length(moved[name] - exact), _length(exact) / 10, least)
            for name, exact in self._exact.items()
        }

    def difference(self, updater: Updater) -> Difference:
        """The largest, over the rows of a step in which the two records are tried."""
        state, errors = updater.devices.replicate(self._state), dict.fromkeys(self._exact, 0.0)
        for steps in _placements(updater):
            calls = [updater.devices.replicate(_as_call(each, updater.layout)) for each in steps]
            found = devices.first_copy(updater.total(state, calls).gradient)
            for name, exact in self._exact.items():
                # Unlike Python's max, this keeps a NaN.
                errors[name] = np.maximum(errors[name], _length(found[name] - exact))
        wrong = [name for name, error in errors.items() if not error <= self._allowed[name]]
        return Difference(_length(*errors.values()) / (_length(*self._exact.values()) or 1), wrong)


def _rounded(state: State) -> State:
    generator = np.random.default_rng(0)

    def one(x: np.ndarray) -> np.ndarray:
        return (x * (1 + generator.uniform(-_ROUNDING, _ROUNDING, x.shape))).astype(x.dtype)

    weights, frozen = jax.tree.map(one, (state.weights, state.frozen))
    return state._replace(weights=weights, frozen=frozen)


def _placements(updater: Updater) -> Iterator[list[Batch]]:
    """Steps that hold the two records: in the first and last rows, and then in rows further in.

    The other rows must add nothing, so a kernel that mixes records is caught too.
    """
    recipe, size = updater.recipe, updater.layout.per_device_batch_size
    if size == 1:
        yield _one_by_one(made_up.records(recipe, 2))
        return
    records = made_up.records(recipe, size)
    records.shares[2:] = 0  # Padding.
    # A gradient that is not finite. Without clipping, the trainer's redo is what drops it.
    records.shares[2:3] = 0 if recipe.is_unclipped else np.inf
    count = min(_MOST_STEPS, _MOST_BYTES_COMPARED // memory.size_of(recipe.state_shapes.weights))
    if updater.layout.steps_per_call > 1:
        count = 1  # A loop of steps skips one whose first row is padding.
    for first in np.unique(np.linspace(0, (size - 1) // 2, max(count, 1)).round().astype(int)):
        # In the middle of an odd number of rows, the second record goes just after the first.
        order = np.insert(np.arange(2, size), [first, max(size - 2 - first, first)], [0, 1])
        yield [jax.tree.map(operator.itemgetter(order), records)]


def _one_by_one(records: Batch) -> list[Batch]:
    return [jax.tree.map(operator.itemgetter([row]), records) for row in range(len(records.keys))]


def _as_call(step: Batch, layout: Layout) -> Batch:
    """Pads one step with empty ones, to the number that a call takes."""
    empty = layout.steps_per_call - 1
    call: Batch = jax.tree.map(lambda x: np.stack([x] + [np.zeros_like(x)] * empty), step)
    return call


def _length(*arrays: np.ndarray | float) -> float:
    return float(np.sqrt(sum(np.square(each, dtype=np.float64).sum() for each in arrays)))
