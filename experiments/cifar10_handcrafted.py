"""Tramèr and Boneh's three CIFAR-10 rows, by their σ and epochs.

jax-privacy sweep --experiment=experiments/cifar10_handcrafted.py
"""


def get_experiment():
    return {
        "title": "CIFAR-10",
        "note": (
            "Published by Tramèr and Boneh (2021), who shuffled fixed-size batches but accounted "
            "for Poisson sampling. Our runs really sample."
        ),
        "cells": [
            {"config": "cifar10_cnn", "label": "CNN"},
            {"config": "cifar10_scattering_linear", "label": "scattering + linear"},
            {"config": "cifar10_scattering_cnn", "label": "scattering + CNN"},
        ],
        "seeds": 3,
    }
