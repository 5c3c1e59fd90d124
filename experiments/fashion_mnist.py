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
            {"config": "fashion_mnist_cnn", "label": "CNN", "published": 86.0},
            {
                "config": "fashion_mnist_scattering_linear",
                "label": "scattering + linear",
                "published": 89.7,
            },
            {
                "config": "fashion_mnist_scattering_cnn",
                "label": "scattering + CNN",
                "published": 89.0,
            },
        ],
        "seeds": 3,
    }
