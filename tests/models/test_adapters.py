"""Flax and Equinox models, in the ways that people write them."""

import functools

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

from jax_privacy import from_equinox, from_flax_linen, from_flax_nnx
from jax_privacy.models.model import Mode, Model


class LinenWithItsOwnStream(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, train):
        dropout = nn.Dropout(0.5, deterministic=not train, rng_collection="drop_path")
        return nn.Dense(self.classes)(dropout(x))


class NnxWithAFlag(nnx.Module):
    def __init__(self, classes, rngs):
        self.dropout, self.dense = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(32, classes, rngs=rngs)

    def __call__(self, x, train=False):
        return self.dense(self.dropout(x, deterministic=not train))


class EquinoxWithAPartial(eqx.Module):
    dropout: eqx.nn.Dropout
    dense: eqx.nn.Linear
    activation: object = eqx.field(static=True)

    def __init__(self, classes, key):
        self.dropout, self.dense = eqx.nn.Dropout(0.5), eqx.nn.Linear(32, classes, key=key)
        self.activation = functools.partial(jax.nn.gelu, approximate=False)

    def __call__(self, x, key):
        return self.dense(self.activation(self.dropout(x, key=key)))


@pytest.mark.parametrize(
    "function",
    [
        from_flax_linen(LinenWithItsOwnStream),
        from_flax_nnx(NnxWithAFlag),
        from_equinox(EquinoxWithAPartial),
    ],
    ids=["linen", "nnx", "equinox"],
)
def test_dropout_is_on_in_training_alone(function):
    model = Model(lambda x, mode: function(x, 3, mode.training), (32,))
    weights, same = model.initial_weights(0), np.ones((2, 32), np.float32)
    keys = jax.random.split(jax.random.key(0))
    apply = jax.jit(model.apply, static_argnums=2)
    assert not np.allclose(*apply(weights, same, Mode(training=True), keys))
    assert np.allclose(*apply(weights, same, Mode()))
