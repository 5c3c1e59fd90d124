"""A small Wide-ResNet on the shipped sample, at four budgets. It needs no download.

jax-privacy sweep --experiment=experiments/quickstart.py
"""


def get_experiment():
    return {
        "title": "A small WRN on 6,000 Fashion-MNIST images",
        "config": "quickstart",
        "cells": [{"label": "WRN-10-1"}],
        "grid": {"privacy.epsilon": [1.0, 2.0, 4.0, 8.0]},
    }
