"""Scattering + linear on CIFAR-10 at three budgets, on a CPU.

jax-privacy sweep --experiment=experiments/cifar10_scattering_best.py
"""


def get_experiment():
    return {
        "title": "CIFAR-10, no outside data",
        "config": "cifar10_scattering_best",
        "cells": [{"label": "scattering + linear"}],
        "grid": {"privacy.epsilon": [1.0, 3.0, 8.0]},
    }
