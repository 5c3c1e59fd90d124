"""WRN-16-4 on CIFAR-10 from scratch, at ε=4.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the updates and the learning rate are unconfirmed
Command:   python run.py --config=configs/cifar10_wrn_16_4_eps4.py
Cost:      111 million views, which needs a GPU
Accuracy:  about 71.9% (published, read off a plot)
Differs:   our flips alternate within an image's views, where theirs are independent
"""

from jax_privacy import load_config

PUBLISHED = "~71.9", "De et al. 2022"


def get_config():
    config = load_config("cifar10_wrn_16_4_eps1")
    config.privacy.epsilon = 4.0
    config.training.steps = 1687
    return config
