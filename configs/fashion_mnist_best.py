"""Our best recipe for Fashion-MNIST with no outside data, at ε=3.

Source:    Tramèr and Boneh's linear model, with a finer scale of features, a privately measured
           mean and weight averaging; tuned by us on the last 10,000 training images
Command:   python run.py --config=configs/fashion_mnist_best.py
Cost:      2.4 million views, a few minutes on two CPU cores, and 1.6 GB of cached features
Accuracy:  see docs/results.md (measured)
"""

from jax_privacy import load_config


def get_config():
    config = load_config("fashion_mnist_scattering_linear")
    config.model.fine_scale = True
    config.model.feature_statistics = "mean"
    config.privacy.solve_for = "noise_multiplier"
    config.privacy.epsilon = 3.0
    config.privacy.statistics_noise_multiplier = 30.0
    config.training.ema_decay = 0.999
    config.optimizer.learning_rate = 3.0
    config.optimizer.max_noise_step = 1.1e-3
    return config
