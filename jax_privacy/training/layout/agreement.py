"""Checking a compiled step against the reference path, in full float32, on made-up records."""

import dataclasses
import operator
from typing import NamedTuple

import jax
import numpy as np

from jax_privacy.data.records import Batch
from jax_privacy.models.kernels import XLA
from jax_privacy.models.model import Weights
from jax_privacy.runtime import devices
from jax_privacy.training.layout import made_up
from jax_privacy.training.layout.layout import Layout
from jax_privacy.training.recipe import Recipe, State
from jax_privacy.training.updater import Updater

# The relative rounding of a product's inputs. An accelerator's float32 products may be bfloat16
# ones (a TPU) or TF32 (a GPU), so one figure serves both precisions.
_ROUNDING = 2**-8


class Difference(NamedTuple):
    """`relative` is the error's share of the sum's length; `wrong` names the weights at fault."""

    relative: float
    wrong: list[str]


class Reference:
    """The clipped sum of two records, taken one at a time so that no path groups them."""

    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        objective = dataclasses.replace(recipe.objective, precision="float32")
        plain = Updater(
            dataclasses.replace(recipe, objective=objective),
            dataclasses.replace(layout, conv=XLA.name, per_device_batch_size=1, steps_per_call=1),
        )
        self._state = made_up.state(recipe)
        with jax.default_matmul_precision("highest"):
            self._exact = _sum_of_two(plain, self._state)
            # Rounding flips some ReLUs, and the deeper the network, the more that moves a gradient.
            # So the tolerance comes from how far the reference moves when its weights are rounded.
            moved = _sum_of_two(plain, _rounded(self._state))
        # Some gradients, such as that of an attention key's bias, are nothing but rounding.
        least = _ROUNDING * _length(*self._exact.values())
        self._allowed = {
            name: max(4 * _length(moved[name] - exact), _length(exact) / 10, least)
            for name, exact in self._exact.items()
        }

    def difference(self, updater: Updater) -> Difference:
        found = _sum_of_two(updater, self._state)
        errors = {name: _length(found[name] - exact) for name, exact in self._exact.items()}
        wrong = [name for name, error in errors.items() if not error <= self._allowed[name]]
        return Difference(_length(*errors.values()) / (_length(*self._exact.values()) or 1), wrong)


def _rounded(state: State) -> State:
    generator = np.random.default_rng(0)

    def one(x: np.ndarray) -> np.ndarray:
        return (x * (1 + generator.uniform(-_ROUNDING, _ROUNDING, x.shape))).astype(x.dtype)

    weights, frozen = jax.tree.map(one, (state.weights, state.frozen))
    return state._replace(weights=weights, frozen=frozen)


def _sum_of_two(updater: Updater, state: State) -> Weights:
    """The step's other records must add nothing, so a kernel that mixes records is caught."""
    size = updater.layout.per_device_batch_size
    if size == 1:
        pair = made_up.records(updater.recipe, 2)
        steps = [jax.tree.map(operator.itemgetter(slice(row, row + 1)), pair) for row in range(2)]
    else:
        steps = [made_up.records(updater.recipe, size)]
        steps[0].shares[2:] = 0  # Padding.
        # A gradient that is not finite. Without clipping, the trainer's redo is what drops it.
        steps[0].shares[2:3] = 0 if updater.recipe.is_unclipped else np.inf
    calls = [updater.devices.replicate(_as_call(each, updater.layout)) for each in steps]
    total: Weights = devices.first_copy(
        updater.total(updater.devices.replicate(state), calls).gradient
    )
    return total


def _as_call(step: Batch, layout: Layout) -> Batch:
    """Pads one step with empty ones, to the number that a call takes."""
    empty = layout.steps_per_call - 1
    call: Batch = jax.tree.map(lambda x: np.stack([x] + [np.zeros_like(x)] * empty), step)
    return call


def _length(*arrays: np.ndarray | float) -> float:
    return float(np.sqrt(sum(np.square(each, dtype=np.float64).sum() for each in arrays)))
