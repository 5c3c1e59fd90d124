"""A CNN on scattering features of CIFAR-10, by its published σ and 60 epochs.

Source:    Tramèr and Boneh 2021 (github.com/ftramer/Handcrafted-DP)
Command:   python run.py --config=configs/cifar10_scattering_cnn.py
Cost:      3.0 million views, and 3.5 GB of cached features
Accuracy:  69.3% (published); ours is lower, see docs/results.md
Differs:   our channel variances are accurate; theirs are so noisy that many channels are dropped
"""

from jax_privacy import load_config

PUBLISHED = 69.3, "Tramèr and Boneh 2021"


def get_config():
    config = load_config("cifar10_scattering_linear")
    config.model.classifier = "cnn"
    return config
