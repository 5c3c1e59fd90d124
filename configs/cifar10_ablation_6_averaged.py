"""The ablation of WRN-40-4 on CIFAR-10 at ε=8, row 6: with weight averaging too.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the updates and the learning rate are our own guess
Command:   python run.py --config=configs/cifar10_ablation_6_averaged.py
Cost:      164 million views, which needs a GPU
Accuracy:  79.7% on the last 5,000 training images (published)
Differs:   our flips alternate within an image's views, where theirs are independent
"""

from jax_privacy import load_config

PUBLISHED = 79.7, "De et al. 2022"


def get_config():
    config = load_config("cifar10_ablation_5_views")
    config.training.ema_decay = 0.999
    return config
