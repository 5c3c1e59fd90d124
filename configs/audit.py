"""A small run to audit, at a claimed ε=4, on the shipped sample.

Source:    our own settings
Command:   jax-privacy audit --config=configs/audit.py
Cost:      a minute or two on two CPU cores
Accuracy:  not of interest: see docs/privacy.md for the bound that it measures
"""

from jax_privacy import base_config


def get_config():
    config = base_config()
    config.model.name = "cnn"
    config.privacy.epsilon = 4.0
    config.privacy.delta = 1e-6
    # Canaries join the records, so an audit has more than the sample's 6,000.
    config.training.batch_size = 8192
    config.training.cap_batch_size = True
    config.training.steps = 40
    config.optimizer.learning_rate = 1.0
    return config
