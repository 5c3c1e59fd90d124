"""CIFAR-10 or CIFAR-100 with public weights: a linear head on DINOv2-small's features.

Source:    our own, checked on held-out training images of both. Only ε needs setting
Command:   python run.py --config=configs/cifar10_pretrained.py --config.privacy.epsilon=1
Cost:      under half an hour on two CPU cores for the features, and then a minute for each run
Accuracy:  see docs/results.md (measured)
"""

from jax_privacy import base_config


def get_config():
    config = base_config()
    config.data.name = "cifar10"
    config.data.image_size = 168
    config.model.weights = "facebook/dinov2-small"
    config.model.trainable = "head"
    config.model.feature_statistics = "whiten"
    config.privacy.epsilon = 1.0
    config.privacy.clip_norm = 1.0
    # Every record in every update.
    config.training.batch_size = 50_000
    config.training.cap_batch_size = True
    config.training.steps = 100
    config.training.eval_every = 0
    config.optimizer.momentum = 0.9
    # The rate follows N and ε by itself: it is the most that keeps the noise within this step.
    config.optimizer.learning_rate = 8.0
    config.optimizer.max_noise_step = 0.003
    return config
