"""Our best CIFAR-10 recipe with no outside data, at three budgets.

jax-privacy sweep --experiment=experiments/cifar10_best.py
"""


def get_experiment():
    return {
        "title": "CIFAR-10, no outside data",
        "config": "cifar10_best",
        "cells": [{"label": "filter bank + linear"}],
        "grid": {"privacy.epsilon": [8.0, 1.0, 6.0]},
        "seeds": 3,
    }
