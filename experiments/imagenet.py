"""NF-ResNet-50 on ImageNet from scratch. Add --config.data.path=DIR; it needs a cluster.

jax-privacy sweep --experiment=experiments/imagenet.py
"""


def get_experiment():
    return {
        "title": "ImageNet from scratch",
        "note": (
            "Published by De et al. (2022), who shuffled fixed-size batches but accounted "
            "for Poisson sampling. Our runs really sample."
        ),
        "cells": [
            {"config": "imagenet_nf_resnet_50_eps8", "label": "NF-ResNet-50"},
        ],
    }
