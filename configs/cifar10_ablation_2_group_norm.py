"""The ablation of WRN-40-4 on CIFAR-10 at ε=8, row 2: with GroupNorm.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the updates and the learning rate are our own guess,
           and the batch size is unconfirmed
Command:   python run.py --config=configs/cifar10_ablation_2_group_norm.py
Cost:      3 million views, which needs a GPU
Accuracy:  66.3% on the last 5,000 training images (published)
"""

from jax_privacy import load_config

PUBLISHED = 66.3, "De et al. 2022"


def get_config():
    config = load_config("cifar10_ablation_1_baseline")
    config.model.group_norm = True
    return config
