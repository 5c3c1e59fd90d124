"""Our Wide-ResNet, on its fast paths, under a head of your own.

Run it with: python run.py --config=examples/wrapped_wrn.py
"""

import haiku as hk
import jax

from jax_privacy import load_config, wide_resnet


def with_a_deeper_head(images, num_classes, mode):
    features = wide_resnet(images, None, mode, depth=10, width=1)
    return hk.Linear(num_classes)(jax.nn.tanh(hk.Linear(64)(features)))


def get_config():
    config = load_config("quickstart")
    config.model.function = with_a_deeper_head
    return config
