"""A CNN on scattering features of Fashion-MNIST, by its published σ and 40 epochs.

Source:    Tramèr and Boneh 2021 (github.com/ftramer/Handcrafted-DP)
Command:   python run.py --config=configs/fashion_mnist_scattering_cnn.py
Cost:      2.4 million views, a few minutes on two CPU cores
Accuracy:  89.0% (published)
"""

from jax_privacy import load_config

PUBLISHED = 89.0, "Tramèr and Boneh 2021"


def get_config():
    config = load_config("fashion_mnist_cnn")
    config.model.name = "scattering"
    config.model.classifier = "cnn"
    return config
