"""WRN-28-10 from ImageNet-32 weights on CIFAR-10, all layers, at ε=1.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the settings are our own guess, taken from their CIFAR-100 run
Command:   python run.py --config=configs/cifar10_wrn_28_10_finetune.py \\
               --config.model.weights=WRN_28_10_IMAGENET32.dill
Cost:      66 million views, which needs a GPU
Accuracy:  94.8% (published)
Differs:   our flips alternate within an image's views, where theirs are independent;
           our new head starts at zero, where theirs is random
"""

from jax_privacy import load_config

PUBLISHED = 94.8, "De et al. 2022"


def get_config():
    config = load_config("cifar100_wrn_28_10_finetune")
    config.data.name = "cifar10"
    return config
