"""Tramèr and Boneh's three Fashion-MNIST rows, by their σ and epochs.

jax-privacy sweep --experiment=experiments/fashion_mnist.py
"""


def get_experiment():
    return {
        "title": "Fashion-MNIST",
        "note": (
            "Published by Tramèr and Boneh (2021), who shuffled fixed-size batches but accounted "
            "for Poisson sampling. Our runs really sample."
        ),
        "cells": [
            {"config": "fashion_mnist_cnn", "label": "CNN"},
            {"config": "fashion_mnist_scattering_linear", "label": "scattering + linear"},
            {"config": "fashion_mnist_scattering_cnn", "label": "scattering + CNN"},
        ],
        "seeds": 3,
    }
