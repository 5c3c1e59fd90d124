"""A Haiku model.

Run it with: python run.py --config=examples/haiku_model.py
"""

import haiku as hk
import jax

from jax_privacy import load_config


def perceptron(images, num_classes, training):
    x = jax.nn.relu(hk.Linear(64)(images.reshape(len(images), -1)))
    return hk.Linear(num_classes)(hk.dropout(hk.next_rng_key(), 0.1, x) if training else x)


def get_config():
    config = load_config("quickstart")
    config.model.function = perceptron
    return config
