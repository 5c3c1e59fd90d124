"""Our best Fashion-MNIST recipe at three budgets. The learning rate follows ε.

jax-privacy sweep --experiment=experiments/fashion_mnist_best.py
"""


def get_experiment():
    return {
        "title": "Fashion-MNIST, no outside data",
        "note": "The published value is Tramèr and Boneh's (2021), at its true budget.",
        "config": "fashion_mnist_best",
        "cells": [
            {
                "label": "scattering + linear",
                "privacy.epsilon": epsilon,
                "optimizer.learning_rate": rate,
            }
            for epsilon, rate in ((1.0, 1.0), (2.4, 2.2), (3.0, 2.7))
        ],
        "published": [None, 89.7, None],
        "seeds": 3,
    }
