"""Tramèr and Boneh's MNIST row, by its σ and epochs.

jax-privacy sweep --experiment=experiments/mnist.py
"""


def get_experiment():
    return {
        "title": "MNIST",
        "note": (
            "Published by Tramèr and Boneh (2021), who shuffled fixed-size batches but accounted "
            "for Poisson sampling. Our runs really sample."
        ),
        "cells": [
            {"config": "mnist_cnn", "label": "CNN"},
        ],
        "seeds": 3,
    }
