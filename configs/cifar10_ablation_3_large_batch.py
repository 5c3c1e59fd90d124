"""The ablation of WRN-40-4 on CIFAR-10 at ε=8, row 3: with a batch of 4,096 too.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650);
           the updates and the learning rate are our own guess
Command:   python run.py --config=configs/cifar10_ablation_3_large_batch.py
Cost:      10 million views, which needs a GPU
Accuracy:  70.0% on the last 5,000 training images (published)
"""

from jax_privacy import load_config

PUBLISHED = 70.0, "De et al. 2022"


def get_config():
    config = load_config("cifar10_ablation_2_group_norm")
    config.training.batch_size = 4096
    config.training.steps = 2500
    config.optimizer.learning_rate = 2.0
    return config
