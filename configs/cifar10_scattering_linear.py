"""A linear model on scattering features of CIFAR-10, by its published σ and 60 epochs.

Source:    Tramèr and Boneh 2021 (github.com/ftramer/Handcrafted-DP)
Command:   python run.py --config=configs/cifar10_scattering_linear.py
Cost:      3.0 million views, and 3.5 GB of cached features
Accuracy:  67.0% (published); ours is lower, see docs/results.md
Differs:   our channel variances are accurate; theirs are so noisy that many channels are dropped
"""

from jax_privacy import load_config

PUBLISHED = 67.0, "Tramèr and Boneh 2021"


def get_config():
    config = load_config("cifar10_cnn")
    config.model.name = "scattering"
    config.model.group_norm = False
    config.model.feature_statistics = "channel"
    config.privacy.statistics_noise_multiplier = 8.0
    config.privacy.noise_multiplier = 5.67
    config.training.batch_size = 8192
    config.training.steps = 366
    config.optimizer.learning_rate = 0.4
    return config
