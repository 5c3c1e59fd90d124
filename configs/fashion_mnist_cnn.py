"""The tanh CNN on Fashion-MNIST, by its published σ and 40 epochs (ε=2.4 by PLD).

Source:    Tramèr and Boneh 2021 (github.com/ftramer/Handcrafted-DP)
Command:   python run.py --config=configs/fashion_mnist_cnn.py
Cost:      2.4 million views, a few minutes on two CPU cores
Accuracy:  86.0% (published)
"""

from jax_privacy import base_config

PUBLISHED = 86.0, "Tramèr and Boneh 2021"


def get_config():
    config = base_config()
    config.data.name = "fashion_mnist"
    config.data.mean = (0.0,)
    config.data.std = (1.0,)
    config.model.name = "cnn"
    config.privacy.solve_for = "epsilon"
    config.privacy.noise_multiplier = 2.15
    config.privacy.clip_norm = 0.1
    config.training.batch_size = 2048
    config.training.steps = 1172
    config.training.ema_decay = 0.0
    config.optimizer.learning_rate = 0.4
    config.optimizer.momentum = 0.9
    return config
