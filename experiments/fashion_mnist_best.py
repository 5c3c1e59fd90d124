"""Our best Fashion-MNIST recipe at three budgets.

jax-privacy sweep --experiment=experiments/fashion_mnist_best.py
"""


def get_experiment():
    return {
        "title": "Fashion-MNIST, no outside data",
        "note": "The published value is Tramèr and Boneh's (2021), at its true budget.",
        "config": "fashion_mnist_best",
        "cells": [{"label": "scattering + linear"}],
        "grid": {"privacy.epsilon": [1.0, 2.4, 3.0]},
        "published": [None, 89.7, None],
        "seeds": 3,
    }
