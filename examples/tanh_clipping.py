"""A clipping rule of your own: squashing each value before the norm is bounded.

Run it with: python run.py --config=examples/tanh_clipping.py
"""

import jax.numpy as jnp

from jax_privacy import load_config


def squash(gradient, limit):
    """One record's gradient, by weight. The result is still divided by max(C, its norm)."""
    return {name: limit * jnp.tanh(each / limit) for name, each in gradient.items()}


def get_config():
    config = load_config("quickstart")
    config.privacy.clip_function = squash
    config.options.limit = 0.1
    return config
