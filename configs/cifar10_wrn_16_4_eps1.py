"""WRN-16-4 on CIFAR-10 from scratch, at ε=1.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650)
Command:   python run.py --config=configs/cifar10_wrn_16_4_eps1.py
Cost:      57 million views, which needs a GPU
Accuracy:  about 56.8% (published, read off a plot)
Differs:   our flips alternate within an image's views, where theirs are independent
"""

from jax_privacy import base_config

PUBLISHED = "~56.8", "De et al. 2022"


def get_config():
    config = base_config()
    config.data.name = "cifar10"
    config.data.mean = (0.49139968, 0.48215841, 0.44653091)
    config.data.std = (0.24703223, 0.24348513, 0.26158784)
    config.augment.multiplicity = 16
    config.augment.crop_padding = 4
    config.augment.flip = True
    config.privacy.epsilon = 1.0
    config.privacy.accountant = "rdp"
    config.training.steps = 875
    return config
