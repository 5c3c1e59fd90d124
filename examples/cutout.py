"""An augmentation of your own: Cutout (DeVries and Taylor 2017).

Run it with: python run.py --config=examples/cutout.py
"""

import jax
import jax.numpy as jnp

from jax_privacy import load_config


def cutout(views, key):
    """`views` are one image's, normalised, as (views, height, width, channels)."""
    count, height, width, _ = views.shape
    row, column = jax.random.uniform(key, (2, count, 1, 1, 1))
    is_near_row = jnp.abs(jnp.linspace(0, 1, height).reshape(1, -1, 1, 1) - row) < 0.15
    is_near_column = jnp.abs(jnp.linspace(0, 1, width).reshape(1, 1, -1, 1) - column) < 0.15
    return jnp.where(is_near_row & is_near_column, 0, views)


def get_config():
    config = load_config("quickstart")
    config.augment.function = cutout
    return config
