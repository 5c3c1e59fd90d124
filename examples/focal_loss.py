"""A loss of your own: the focal loss of Lin et al. (2017).

Run it with: python run.py --config=examples/focal_loss.py
"""

import jax
import jax.numpy as jnp

from jax_privacy import load_config


def focal_loss(logits, targets):
    """Both are (views, classes), for one record. It returns a loss for each view."""
    logs = jax.nn.log_softmax(logits)
    return -jnp.sum(targets * (1 - jnp.exp(logs)) ** 2 * logs, axis=1)


def get_config():
    config = load_config("quickstart")
    config.task.loss = focal_loss
    return config
