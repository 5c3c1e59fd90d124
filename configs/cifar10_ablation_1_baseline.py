"""The ablation of WRN-40-4 on CIFAR-10 at ε=8, row 1: no normalisation.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the updates and the learning rate are our own guess,
           and the batch size is unconfirmed
Command:   python run.py --config=configs/cifar10_ablation_1_baseline.py
Cost:      3 million views, which needs a GPU
Accuracy:  50.8% on the last 5,000 training images (published)
"""

from jax_privacy import load_config

PUBLISHED = 50.8, "De et al. 2022"


def get_config():
    config = load_config("cifar10_wrn_16_4_eps1")
    config.data.train_split = "train[:45000]"
    config.data.eval_split = "train[45000:]"
    config.augment.multiplicity = 1
    config.augment.crop_padding = 0
    config.augment.flip = False
    config.model.depth = 40
    config.model.group_norm = False
    config.model.weight_standardisation = False
    config.privacy.epsilon = 8.0
    config.training.batch_size = 256
    config.training.steps = 10_000
    config.training.ema_decay = 0.0
    config.optimizer.learning_rate = 0.25
    return config
