"""WRN-40-4 on CIFAR-10 from scratch, at six budgets. It needs GPUs.

jax-privacy sweep --experiment=experiments/cifar10_wrn_40_4.py
"""


def get_experiment():
    return {
        "title": "CIFAR-10 from scratch",
        "note": (
            "Published by De et al. (2022), who shuffled fixed-size batches but accounted "
            "for Poisson sampling. Our runs really sample."
        ),
        "cells": [
            {"config": f"cifar10_wrn_40_4_eps{epsilon}", "label": "WRN-40-4"}
            for epsilon in (1, 2, 3, 4, 6, 8)
        ],
        "seeds": 5,
    }
