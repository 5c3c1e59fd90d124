"""A Flax Linen model. It needs: pip install flax

Run it with: python run.py --config=examples/flax_linen_model.py
"""

import flax.linen as nn

from jax_privacy import from_flax_linen, load_config


class Perceptron(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, images, train):
        x = nn.relu(nn.Dense(64)(images.reshape(len(images), -1)))
        return nn.Dense(self.num_classes)(nn.Dropout(0.1, deterministic=not train)(x))


def get_config():
    config = load_config("quickstart")
    config.model.function = from_flax_linen(Perceptron)
    return config
