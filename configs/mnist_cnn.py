"""The tanh CNN on MNIST, by its published σ and 40 epochs.

Source:    Tramèr and Boneh 2021 (github.com/ftramer/Handcrafted-DP)
Command:   python run.py --config=configs/mnist_cnn.py
Cost:      2.4 million views, a few minutes on two CPU cores
Accuracy:  98.1% (published)
"""

from jax_privacy import load_config

PUBLISHED = 98.1, "Tramèr and Boneh 2021"


def get_config():
    config = load_config("fashion_mnist_cnn")
    config.data.name = "mnist"
    config.privacy.noise_multiplier = 1.23
    config.training.batch_size = 512
    config.training.steps = 4688
    config.optimizer.learning_rate = 0.05
    return config
