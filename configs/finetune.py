"""For your own images: a new head on a pretrained ResNet-18, whose features are computed once.

Source:    our own settings, tuned on CIFAR-10 (JPEG copy) training images
Command:   jax-privacy train --config=finetune --config.data.name=csv \\
               --config.data.path=labels.csv --config.privacy.epsilon=3
Cost:      under two minutes for 10,000 images on two CPU cores
Accuracy:  see docs/own-images.md (measured)
"""

from jax_privacy import base_config


def get_config():
    config = base_config()
    config.data.name = "folder"
    config.data.image_size = 112
    config.model.weights = "timm/resnet18.a1_in1k"
    config.model.trainable = "head"
    config.model.normalise_features = True
    config.privacy.epsilon = 3.0
    config.privacy.clip_norm = 0.1
    # Every record in every update, up to this many: large batches drown the noise best.
    config.training.batch_size = 16_384
    config.training.cap_batch_size = True
    config.training.steps = 100
    config.training.eval_every = 10
    config.optimizer.momentum = 0.9
    # The rate follows N and ε by itself: it is the most that keeps the noise within this step.
    config.optimizer.learning_rate = 30.0
    config.optimizer.max_noise_step = 0.015
    return config
