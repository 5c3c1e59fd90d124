"""WRN-28-10 from ImageNet-32 weights on CIFAR-100, all layers, at ε=1.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the normalisation, which is CIFAR's, is our own guess
Command:   python run.py --config=configs/cifar100_wrn_28_10_finetune.py \\
               --config.model.weights=WRN_28_10_IMAGENET32.dill
Cost:      66 million views, which needs a GPU
Accuracy:  67.4% (published)
Differs:   our flips alternate within an image's views, where theirs are independent;
           our new head starts at zero, where theirs is random
"""

from jax_privacy import load_config

PUBLISHED = 67.4, "De et al. 2022"


def get_config():
    config = load_config("cifar10_wrn_16_4_eps1")
    config.data.name = "cifar100"
    config.model.weights = "WRN_28_10_IMAGENET32.dill"
    config.training.batch_size = 16_384
    config.training.steps = 250
    config.training.ema_decay = 0.9
    config.optimizer.learning_rate = 1.0
    return config
