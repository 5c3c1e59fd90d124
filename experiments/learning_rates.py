"""Ten learning rates for own_images, to be searched with --select and --total_epsilon."""


def get_experiment():
    return {
        "title": "Learning rates",
        "config": "own_images",
        "x": "optimizer.learning_rate",
        # Without the cap, which would make the larger rates all the same.
        "cells": [{"optimizer.max_noise_step": 0.0}],
        "grid": {
            "optimizer.learning_rate": [0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 2.5, 5.0]
        },
    }
