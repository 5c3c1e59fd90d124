"""De et al.'s ablation of WRN-40-4, scored on 5,000 training images. It needs GPUs.

jax-privacy sweep --experiment=experiments/cifar10_ablation.py
"""


def get_experiment():
    return {
        "title": "Ablation on CIFAR-10 (validation)",
        "note": (
            "Published by De et al. (2022), who shuffled fixed-size batches but accounted "
            "for Poisson sampling. Our runs really sample."
        ),
        "cells": [
            {"config": "cifar10_ablation_1_baseline", "label": "no normalisation"},
            {"config": "cifar10_ablation_2_group_norm", "label": "+ GroupNorm"},
            {"config": "cifar10_ablation_3_large_batch", "label": "+ batch of 4,096"},
            {"config": "cifar10_ablation_4_standardised", "label": "+ weight standardisation"},
            {"config": "cifar10_ablation_5_views", "label": "+ 16 views"},
            {"config": "cifar10_ablation_6_averaged", "label": "+ weight averaging"},
        ],
        "seeds": 5,
    }
