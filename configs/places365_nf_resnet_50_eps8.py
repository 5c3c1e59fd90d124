"""NF-ResNet-50 on Places-365 from scratch, at ε=8 and δ=5e-7.

Source:    the ImageNet recipe of De et al. 2022; every setting here is our own guess
Command:   python run.py --config=configs/places365_nf_resnet_50_eps8.py \\
               --config.data.path=DIR
Cost:      4.7 billion views, which needs many accelerators
Accuracy:  not known
"""

from jax_privacy import load_config


def get_config():
    config = load_config("imagenet_nf_resnet_50_eps8")
    config.data.name = "places365"
    config.privacy.delta = 5e-7
    return config
