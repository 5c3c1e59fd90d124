"""WRN-40-4 on CIFAR-10 from scratch, at ε=6.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the batch size, views, updates and learning rate are unconfirmed
Command:   python run.py --config=configs/cifar10_wrn_40_4_eps6.py
Cost:      1.1 billion views, which needs a GPU
Accuracy:  about 78.7% (published, read off a plot)
Differs:   our flips alternate within an image's views, where theirs are independent
"""

from jax_privacy import load_config

PUBLISHED = "~78.7", "De et al. 2022"


def get_config():
    config = load_config("cifar10_wrn_40_4_eps1")
    config.privacy.epsilon = 6.0
    config.training.steps = 2007
    config.optimizer.learning_rate = 4.0
    return config
