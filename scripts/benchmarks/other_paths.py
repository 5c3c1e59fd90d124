"""Our paths other than the private WRN, and the plain JAX and NumPy that they are held to."""

import tempfile
from pathlib import Path

import haiku as hk
import jax
import numpy as np
import optax
import ours
import protocol

import jax_privacy
from jax_privacy.models.model import Mode
from jax_privacy.runtime import devices
from jax_privacy.settings import override
from jax_privacy.stages.data import Asked
from jax_privacy.stages.network import Network
from jax_privacy.stages.planned import Planned
from jax_privacy.training.evaluation import Evaluator

FOLDER = tempfile.TemporaryDirectory()
FEATURES = (50_000, 2048)
CLASSES = 10


def perceptron(images, num_classes):
    return hk.nets.MLP([512, 256, num_classes])(images.reshape(len(images), -1))


def unclipped_config(network, batch_size=512):
    workload = protocol.WORKLOADS["wrn-16-4-k1" if network == "wrn" else "tanh-cnn"]
    config = ours.config_for(workload, FOLDER.name, 10_000, **{"privacy.mode": "none"})
    if network == "perceptron":
        config.model.function, config.training.batch_size = perceptron, batch_size
    return config


def updates_of(trainer):
    return lambda: trainer.update()["records"]


def unclipped(network, **sizes):
    return updates_of(ours.trainer_for(unclipped_config(network, **sizes)))


def plain_jax(network, batch_size):
    """The same model under `jax.jit`, on one batch that is already on the device."""
    model = Network.of(Asked(unclipped_config(network))).model
    images = jax.random.normal(jax.random.key(0), (batch_size, *model.input_shape))
    labels, weights = np.arange(batch_size) % CLASSES, jax.device_put(model.initial_weights(0))

    def loss(weights, images):
        logits = model.apply(weights, images, Mode(training=True))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(weights, images):
        return jax.tree.map(lambda w, g: w - 1e-3 * g, weights, jax.grad(loss)(weights, images))

    def work():
        nonlocal weights
        weights = jax.block_until_ready(step(weights, images))
        return batch_size

    return work


def made_up_features():
    return np.random.default_rng(0).standard_normal(FEATURES, np.float32)


def head():
    config = jax_privacy.base_config()
    settings = {
        "data.name": "arrays",
        "data.holdout": 0.0,
        "data.num_examples": FEATURES[0],
        "model.name": "linear",
    }
    override(config, {**settings, **endless(FEATURES[0])})
    arrays = {"train": {"images": made_up_features(), "labels": np.arange(FEATURES[0]) % CLASSES}}
    return updates_of(ours.trainer_for(config, features_folder=Path(FOLDER.name), arrays=arrays))


def two_products():
    features, matrix = made_up_features(), np.ones((FEATURES[1], CLASSES), np.float32)

    def work():
        (features @ matrix).T @ features
        return len(features)

    return work


def endless(batch_size):
    return {
        "privacy.solve_for": "epsilon",
        "privacy.accountant": "rdp",
        "privacy.delta": 1e-7,
        "training.batch_size": batch_size,
        "training.steps": 100_000,
        "optimizer.learning_rate": 1e-4,
    }


def backbone_config(model, size, **changes):
    config = jax_privacy.base_config()
    data = ours.made_up_data(FOLDER.name, 64, (size, size, 3))
    override(config, {**data, "data.image_size": size, "model.weights": model, **changes})
    return config


def features(model, size):
    devices.start()
    config = backbone_config(model, size, **endless(32), **{"model.trainable": "head"})
    stage = Planned.of(Asked(config, Path(FOLDER.name)))
    cache, images = stage.pipeline.cache, stage.network.data.gate.for_the_owner().train
    evaluator = Evaluator.of_images(cache.extractor, cache.preprocessing)
    weights = evaluator.devices.replicate(cache.weights)
    batches = evaluator.outputs(weights, lambda at: images.read(at % len(images)), 10**7)
    return lambda: len(next(batches)[0])


def tuning(model, size, rank):
    config = backbone_config(model, size, **endless(32), **{"model.lora_rank": rank})
    return updates_of(ours.trainer_for(config))


if __name__ == "__main__":
    contenders = unclipped, plain_jax, head, two_products, features, tuning
    protocol.serve_assigned({each.__name__: each for each in contenders})
