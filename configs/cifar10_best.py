"""Our best CIFAR-10 model with no outside data: a linear head on filters from synthetic pictures.

Source:    our own, chosen on held-out training images of CIFAR-10. Only ε needs setting
Command:   python run.py --config=configs/cifar10_best.py --config.privacy.epsilon=1
Cost:      a quarter of an hour on two CPU cores, about 5 GB of memory and 13 GB of disk
Accuracy:  see docs/results.md (measured)
"""

from jax_privacy import base_config


def get_config():
    config = base_config()
    config.data.name = "cifar10"
    config.model.name = "filter_bank"
    config.model.width = 32
    config.model.grid = 3
    config.model.symmetric = True
    config.model.feature_statistics = "whiten"
    config.privacy.epsilon = 1.0
    config.privacy.clip_norm = 0.7
    # Every record in every update.
    config.training.batch_size = 50_000
    config.training.cap_batch_size = True
    config.training.steps = 80
    config.training.eval_every = 40
    # An average would give the last updates little weight, though they cost as much as the rest.
    config.training.ema_decay = 0.0
    config.optimizer.momentum = 0.9
    # The rate follows N and ε by itself: it is the most that keeps the noise within this step.
    config.optimizer.learning_rate = 32.0
    config.optimizer.max_noise_step = 0.004
    return config
