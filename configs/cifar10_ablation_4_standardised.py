"""The ablation of WRN-40-4 on CIFAR-10 at ε=8, row 4: with weight standardisation too.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the updates and the learning rate are our own guess
Command:   python run.py --config=configs/cifar10_ablation_4_standardised.py
Cost:      10 million views, which needs a GPU
Accuracy:  71.2% on the last 5,000 training images (published)
"""

from jax_privacy import load_config

PUBLISHED = 71.2, "De et al. 2022"


def get_config():
    config = load_config("cifar10_ablation_3_large_batch")
    config.model.weight_standardisation = True
    return config
