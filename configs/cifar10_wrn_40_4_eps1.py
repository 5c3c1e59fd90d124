"""WRN-40-4 on CIFAR-10 from scratch, at ε=1.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the batch size, views, updates and learning rate are unconfirmed
Command:   python run.py --config=configs/cifar10_wrn_40_4_eps1.py
Cost:      475 million views, which needs a GPU
Accuracy:  no published figure was found
Differs:   our flips alternate within an image's views, where theirs are independent
"""

from jax_privacy import load_config


def get_config():
    config = load_config("cifar10_wrn_16_4_eps1")
    config.model.depth = 40
    config.augment.multiplicity = 32
    config.training.batch_size = 16_384
    config.training.steps = 906
    return config
