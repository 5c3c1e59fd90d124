"""An Equinox model. It needs: pip install equinox

Run it with: python run.py --config=examples/equinox_model.py
"""

import equinox as eqx
import jax

from jax_privacy import from_equinox, load_config


def perceptron(num_classes, key):
    first, second = jax.random.split(key)
    return eqx.nn.Sequential(
        [
            eqx.nn.Lambda(jax.numpy.ravel),
            eqx.nn.Linear(16 * 16, 64, key=first),
            eqx.nn.Lambda(jax.nn.relu),
            eqx.nn.Dropout(0.1),
            eqx.nn.Linear(64, num_classes, key=second),
        ]
    )


def get_config():
    config = load_config("quickstart")
    config.model.function = from_equinox(perceptron)
    return config
