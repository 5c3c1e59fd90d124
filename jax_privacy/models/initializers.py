"""Initial weights drawn by NumPy, since XLA takes seconds to compile each random op."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import haiku as hk
import jax
import numpy as np

Shape = Sequence[int]


@dataclasses.dataclass(frozen=True)
class HostInitializer:
    draw: Callable[[np.random.Generator, Shape], np.ndarray]

    def __call__(self, shape: Shape, dtype: Any) -> jax.Array:
        """Serves as a Haiku initializer too, for models that mix our layers with Haiku's."""

        def draw(words: np.ndarray) -> np.ndarray:
            return self.draw(np.random.default_rng(np.asarray(words)), shape).astype(dtype)

        words = jax.random.key_data(hk.next_rng_key())
        return jax.pure_callback(draw, jax.ShapeDtypeStruct(shape, dtype), words)


def constant(value: float) -> HostInitializer:
    return HostInitializer(lambda _, shape: np.full(shape, value))


def normal(deviation: float) -> HostInitializer:
    return HostInitializer(lambda generator, shape: generator.normal(0, deviation, shape))


def uniform(bound: float) -> HostInitializer:
    return HostInitializer(lambda generator, shape: generator.uniform(-bound, bound, shape))


def truncated_normal(deviation: float) -> HostInitializer:
    """Cut at two standard deviations, and widened so that `deviation` is what remains."""
    mass = math.erf(math.sqrt(2))
    remaining = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / mass)

    def draw(generator: np.random.Generator, shape: Shape) -> np.ndarray:
        values = generator.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = generator.standard_normal(outside.sum())
        return values * deviation / remaining

    return HostInitializer(draw)


ZEROS = constant(0.0)
ONES = constant(1.0)
IDENTITY = HostInitializer(lambda _, shape: np.eye(shape[0]))
