"""A linear model on scattering features of CIFAR-10, with our additions, at ε=1.

Source:    Tramèr and Boneh's linear model, with a privately measured mean and weight averaging;
           tuned by us on 5,000 training images of CIFAR-10 (JPEG copy)
Command:   python run.py --config=configs/cifar10_scattering_best.py
Cost:      0.8 million views, a few minutes on two CPU cores, and 3.5 GB of cached features
Accuracy:  see docs/results.md (measured)
"""

from jax_privacy import load_config


def get_config():
    config = load_config("cifar10_scattering_linear")
    config.model.group_norm = True
    config.model.feature_statistics = "mean"
    config.privacy.statistics_noise_multiplier = 30.0
    config.privacy.solve_for = "noise_multiplier"
    config.privacy.epsilon = 1.0
    config.training.steps = 100
    config.training.ema_decay = 0.999
    config.optimizer.learning_rate = 3.0
    config.optimizer.max_noise_step = 4e-4
    return config
