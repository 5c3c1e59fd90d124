"""A small Wide-ResNet on the shipped sample of Fashion-MNIST, at ε=8. It needs no download.

Command:   python run.py --config=configs/quickstart.py
Cost:      about a minute on two CPU cores
Accuracy:  about 77% (measured)
"""

from jax_privacy import base_config


def get_config():
    config = base_config()
    config.data.image_size = 16
    config.augment.multiplicity = 2
    config.augment.flip = True
    config.model.depth = 10
    config.model.width = 1
    config.training.batch_size = 256
    config.training.steps = 150
    config.training.eval_every = 50
    return config
