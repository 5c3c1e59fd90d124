"""A head on public DINOv2-small weights, beside the best of De et al.'s fine-tuning table.

jax-privacy sweep --experiment=experiments/cifar_pretrained.py
"""


def get_experiment():
    return {
        "title": "CIFAR with public weights",
        "note": (
            "Published by De et al. (2022): the better of their head and all-layers rows. The "
            "pre-training differs. Theirs is a WRN-28-10 from ImageNet at 32 pixels, and ours is "
            "DINOv2-small, from 142 million images without labels."
        ),
        "config": "cifar10_pretrained",
        "cells": [
            {"label": "CIFAR-10", "data.name": "cifar10"},
            {"label": "CIFAR-100", "data.name": "cifar100"},
        ],
        "grid": {"privacy.epsilon": [1.0, 8.0]},
        "published": [94.8, 96.6, 70.3, 81.8],
        "seeds": 3,
    }
