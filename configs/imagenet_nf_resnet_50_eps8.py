"""NF-ResNet-50 on ImageNet from scratch, at ε=8 and δ=8e-7.

Source:    De, Berrada, Hayes, Smith and Balle 2022 (arXiv 2204.13650)
Command:   python run.py --config=configs/imagenet_nf_resnet_50_eps8.py \\
               --config.data.path=DIR
Cost:      4.7 billion views, which needs many accelerators
Accuracy:  32.4% top-1 and 55.8% top-5 (published)
Differs:   our flips alternate within an image's views, where theirs are independent;
           we score the central 224 of 268 pixels (83.6% of the short side), and they 87.5%
"""

from jax_privacy import base_config

PUBLISHED = 32.4, "De et al. 2022"


def get_config():
    config = base_config()
    config.data.name = "imagenet"
    config.data.train_split = "train[10000:]"
    config.data.image_size = 224
    config.data.loaded_size = 268
    config.augment.multiplicity = 4
    config.augment.flip = True
    config.model.name = "nf_resnet"
    config.privacy.delta = 8e-7
    config.privacy.accountant = "rdp"
    config.training.batch_size = 16_384
    config.training.steps = 71_589
    config.training.ema_decay = 0.99999
    config.training.eval_every = 2000
    config.optimizer.learning_rate = 4.0
    return config
