"""The tanh CNN on CIFAR-10, by its published σ and 30 epochs.

Source:    Tramèr and Boneh 2021 (github.com/ftramer/Handcrafted-DP)
Command:   python run.py --config=configs/cifar10_cnn.py
Cost:      1.5 million views, about an hour on two CPU cores
Accuracy:  59.2% (published)
"""

from jax_privacy import load_config

PUBLISHED = 59.2, "Tramèr and Boneh 2021"


def get_config():
    config = load_config("fashion_mnist_cnn")
    config.data.name = "cifar10"
    config.data.mean = (0.49139968, 0.48215841, 0.44653091)
    config.data.std = (0.24703223, 0.24348513, 0.26158784)
    config.privacy.noise_multiplier = 1.54
    config.training.batch_size = 1024
    config.training.steps = 1465
    config.optimizer.learning_rate = 0.1
    return config
