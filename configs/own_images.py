"""For your own images: a calibrated head on DINOv2-small, whose features are computed once.

Source:    our own settings, chosen on training images of blood cells, CIFAR-10 and eyes
Command:   jax-privacy train labels.csv --config.privacy.epsilon=3
Cost:      12 GFLOP for each image's features; the head takes seconds
Accuracy:  see docs/own-images.md (measured)
"""

from jax_privacy import base_config


def get_config():
    config = base_config()
    config.data.name = "folder"
    config.data.image_size = 224
    config.model.weights = "facebook/dinov2-small"
    config.model.trainable = "head"
    # Most of a feature vector is the same for all images of one kind. Clipping would keep only
    # that.
    config.model.feature_statistics = "whiten"
    config.task.balance = True
    config.privacy.epsilon = 3.0
    config.privacy.hide_size = True
    config.privacy.clip_norm = 0.25
    # Every record in every update, up to this many: large batches drown the noise best.
    config.training.batch_size = 16_384
    config.training.cap_batch_size = True
    config.training.steps = 100
    config.training.eval_every = 10
    config.optimizer.momentum = 0.9
    # The rate follows N and ε by itself: it is the most that keeps the noise within this step.
    config.optimizer.learning_rate = 8.0
    config.optimizer.max_noise_step = 0.0035
    return config
