"""The rules that shape a record's gradient. None needs trust, since the bound comes after them."""

import collections
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp

from jax_privacy.models.model import Weights

# From one record's gradient and the clip norm C to the gradient to use, which should have a norm of
# at most C.
Rule = Callable[[Weights, float], Weights]


def flat(gradient: Weights, clip_norm: float) -> Weights:
    """The usual rule, which scales all layers alike. That is just what the bound itself does."""
    return gradient


def automatic(gradient: Weights, clip_norm: float) -> Weights:
    """Bu et al. 2023: every gradient comes to nearly the full length, so C has no effect."""
    scale = clip_norm / (_norm(gradient.values()) + 0.01)
    return {name: scale * each for name, each in gradient.items()}


def per_layer(gradient: Weights, clip_norm: float) -> Weights:
    """Each of L layers is cut to C/√L."""
    layers = collections.defaultdict(list)
    for name, each in gradient.items():
        layers[name.rpartition("/")[0]].append(each)
    bound = clip_norm / math.sqrt(len(layers))
    scales = {name: bound / jnp.maximum(bound, _norm(each)) for name, each in layers.items()}
    return {name: scales[name.rpartition("/")[0]] * each for name, each in gradient.items()}


def _norm(arrays: Iterable[jax.Array]) -> jax.Array:
    return jnp.sqrt(sum(jnp.sum(jnp.square(each.astype(jnp.float32))) for each in arrays))


RULES: dict[str, Rule] = {"flat": flat, "automatic": automatic, "per_layer": per_layer}
