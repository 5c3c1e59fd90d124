"""De et al.'s fine-tuning table. It needs GPUs, and their ImageNet-32 checkpoint.

jax-privacy sweep --experiment=experiments/wrn_28_10_finetune.py --config.model.weights=FILE
"""


def get_experiment():
    return {
        "title": "WRN-28-10 from ImageNet-32 weights",
        "note": (
            "Published by De et al. (2022), who shuffled fixed-size batches but accounted for "
            "Poisson sampling. Our runs really sample. The settings are theirs for CIFAR-100 with "
            "all layers at ε=1, and our own guess for every other row."
        ),
        "cells": [
            {
                "config": f"cifar{classes}_wrn_28_10_finetune",
                "label": f"CIFAR-{classes}, {layers}",
                "model.trainable": layers,
            }
            for classes in (10, 100)
            for layers in ("head", "all")
        ],
        "grid": {"privacy.epsilon": [1.0, 2.0, 4.0, 8.0]},
        "published": [
            *(93.1, 93.6, 94.0, 94.2),
            *(94.8, 95.4, 96.1, 96.6),
            *(70.3, 73.9, 76.1, 77.6),
            *(67.4, 74.7, 79.2, 81.8),
        ],
        "seeds": 3,
    }
