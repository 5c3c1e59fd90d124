"""A small Wide-ResNet on the shipped sample, at three budgets. It needs no download.

jax-privacy sweep --experiment=experiments/quickstart.py
"""


def get_experiment():
    return {
        "title": "A small WRN on 6,000 Fashion-MNIST images",
        "config": "quickstart",
        "grid": {"privacy.epsilon": [0.5, 2.0, 8.0]},
    }
