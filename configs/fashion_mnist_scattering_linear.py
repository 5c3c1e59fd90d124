"""A linear model on scattering features of Fashion-MNIST, by its published σ and 40 epochs.

Source:    Tramèr and Boneh 2021 (github.com/ftramer/Handcrafted-DP)
Command:   python run.py --config=configs/fashion_mnist_scattering_linear.py
Cost:      2.4 million views, a few minutes on two CPU cores
Accuracy:  89.7% (published)
"""

from jax_privacy import load_config

PUBLISHED = 89.7, "Tramèr and Boneh 2021"


def get_config():
    config = load_config("fashion_mnist_cnn")
    config.model.name = "scattering"
    config.privacy.noise_multiplier = 4.05
    config.training.batch_size = 8192
    config.training.steps = 293
    config.optimizer.learning_rate = 1.6
    return config
