"""Four recent methods beside plain DP-SGD, with the tanh CNN on Fashion-MNIST at ε=3.

jax-privacy sweep --experiment=experiments/methods.py
"""

from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
SHARED = {
    "data.name": "fashion_mnist",
    "data.image_size": 0,
    "model.name": "cnn",
    "augment.multiplicity": 1,
    "augment.flip": False,
    "privacy.epsilon": 3.0,
    "training.batch_size": 1024,
    "training.steps": 300,
    "training.eval_every": 0,
}


def row(label, config, rate, more=None):
    own = {"label": label, "config": str(config), "optimizer.learning_rate": rate}
    return {**SHARED, **own, **(more or {})}


def get_experiment():
    return {
        "title": "Methods on Fashion-MNIST",
        "note": "Each rate is the best of three on held-out training images.",
        "cells": [
            row("DP-SGD", "quickstart", 8.0),
            row("Adaptive clipping", "quickstart", 8.0, {"privacy.clip_quantile": 0.5}),
            row("DP-AdamBC", EXAMPLES / "dp_adam_bc.py", 0.005),
            row("DiSK", EXAMPLES / "disk.py", 8.0),
            row("Scale, then privatise", EXAMPLES / "scale_then_privatise.py", 0.01),
        ],
        "seeds": 3,
    }
