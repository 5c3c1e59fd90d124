"""Low-rank adaptation (Hu et al. 2022): a weight W stays fixed, and W + AB is used in its place."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.errors import UserError
from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import Arrays
from jax_privacy.models.model import Mode, Model, Network


@dataclasses.dataclass(frozen=True)
class Lora:
    """The shapes of the weights that are adapted. Each has its outputs along its last axis."""

    shapes: dict[str, tuple[int, ...]]
    rank: int

    @classmethod
    def of(cls, model: Model, names: Iterable[str], rank: int) -> Self:
        """For those of the names that are matrices or filters, outside the head."""
        shapes = {name: model.shapes[name].shape for name in sorted({*names} - {*model.head_names})}
        shapes = {name: shape for name, shape in shapes.items() if len(shape) in (2, 4)}
        if not shapes:
            raise UserError(
                "model.lora_rank is set, but model.trainable names no matrix or filter outside the "
                "head. Set that to all, or to head and some layers."
            )
        if rank > (most := max(min(math.prod(x[:-1]), x[-1]) for x in shapes.values())):
            raise UserError(f"model.lora_rank is {rank:,}, but no layer has more than {most:,}.")
        return cls(shapes, rank)

    def initial_weights(self, seed: int) -> Arrays:
        """B is zero, so training starts from the weights as they were."""
        generator, found = np.random.default_rng(seed), {}
        for name, shape in self.shapes.items():
            inputs = math.prod(shape[:-1])
            found[f"lora/{name}/a"] = generator.normal(0, inputs**-0.5, (inputs, self.rank))
            found[f"lora/{name}/b"] = np.zeros((self.rank, shape[-1]))
        return {name: each.astype(np.float32) for name, each in found.items()}

    def around(self, network: Network) -> Network:
        def adapted(images: jax.Array, mode: Mode) -> jax.Array:
            factors, taken = {name: self._factors(name) for name in self.shapes}, set()

            def take(name: str) -> tuple[jax.Array, jax.Array] | None:
                taken.add(name)
                return factors.get(name)

            def getter(get: Any, value: jax.Array, context: hk.GetterContext) -> Any:
                name = context.full_name
                if name in factors and name not in taken:
                    value += jnp.reshape(jnp.matmul(*factors[name]), value.shape)
                taken.discard(name)
                return get(value)

            with hk.custom_getter(getter):
                return network(images, dataclasses.replace(mode, take_factors=take))

        return adapted

    def merged(self, weights: Arrays) -> Arrays:
        """The plain network's weights, with which it computes the same."""
        found = dict(weights)
        for name, shape in self.shapes.items():
            change = found.pop(f"lora/{name}/a") @ found.pop(f"lora/{name}/b")
            found[name] = found[name] + change.reshape(shape)
        return found

    def _factors(self, name: str) -> tuple[jax.Array, jax.Array]:
        shape = self.shapes[name]
        with layers.scope(f"lora/{name}"):
            a = hk.get_parameter("a", (math.prod(shape[:-1]), self.rank), init=initializers.ZEROS)
            b = hk.get_parameter("b", (self.rank, shape[-1]), init=initializers.ZEROS)
        return a, b
