"""WRN-16-4 on CIFAR-10 from scratch, at ε=6.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the updates and the learning rate are unconfirmed
Command:   python run.py --config=configs/cifar10_wrn_16_4_eps6.py
Cost:      121 million views, which needs a GPU
Accuracy:  about 77.0% (published, read off a plot)
Differs:   our flips alternate within an image's views, where theirs are independent
"""

from jax_privacy import load_config

PUBLISHED = "~77.0", "De et al. 2022"


def get_config():
    config = load_config("cifar10_wrn_16_4_eps1")
    config.privacy.epsilon = 6.0
    config.training.steps = 1843
    config.optimizer.learning_rate = 4.0
    return config
