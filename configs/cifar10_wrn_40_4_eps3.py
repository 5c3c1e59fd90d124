"""WRN-40-4 on CIFAR-10 from scratch, at ε=3.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the batch size, views, updates and learning rate are unconfirmed
Command:   python run.py --config=configs/cifar10_wrn_40_4_eps3.py
Cost:      868 million views, which needs a GPU
Accuracy:  about 70.6% (published, read off a plot)
Differs:   our flips alternate within an image's views, where theirs are independent
"""

from jax_privacy import load_config

PUBLISHED = "~70.6", "De et al. 2022"


def get_config():
    config = load_config("cifar10_wrn_40_4_eps1")
    config.privacy.epsilon = 3.0
    config.training.steps = 1656
    return config
