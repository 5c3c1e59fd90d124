"""Clipping and adding noise in the optimiser's own geometry: scale, then privatise.

Run it with: python run.py --config=examples/scale_then_privatise.py
"""

import jax
import jax.numpy as jnp
import optax

from jax_privacy import load_config


def scales(adam_state, damping):
    """Adam's preconditioner, over its mean, so that it starts at 1 and C keeps its meaning."""
    mean = optax.tree.sum(adam_state.nu) / optax.tree.size(adam_state.nu) + 1e-30
    return jax.tree.map(lambda v: jnp.sqrt((v + 1e-30) / mean) + damping, adam_state.nu)


def scaled(gradient, optimizer_state, damping):
    return jax.tree.map(jnp.divide, gradient, scales(optimizer_state[0], damping))


def scaled_back(learning_rate, damping):
    adam = optax.adam(learning_rate)

    def update(noisy, state, weights=None):
        return adam.update(jax.tree.map(jnp.multiply, noisy, scales(state[0], damping)), state)

    return optax.GradientTransformation(adam.init, update)


def get_config():
    config = load_config("quickstart")
    config.privacy.clip_function = scaled
    config.optimizer.transform = scaled_back
    config.optimizer.learning_rate = 0.01
    config.options.damping = 1.0
    return config
