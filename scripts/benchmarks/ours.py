"""Our contender: the real trainer, with sampling, loading, views, noise and the optimiser."""

import tempfile
from pathlib import Path

import numpy as np
import protocol

import jax_privacy
from jax_privacy.runtime import devices
from jax_privacy.settings import override
from jax_privacy.stages import from_config
from jax_privacy.stages.data import Asked
from jax_privacy.stages.planned import Planned
from jax_privacy.tuning import memory, path_timing


def made_up_data(folder, records, image):
    """Writes random images in ten classes, and returns the settings that read them."""
    images = np.random.default_rng(0).integers(0, 256, (records, *image), np.uint8)
    np.savez(Path(folder, "data.npz"), train_images=images, train_labels=np.arange(records) % 10)
    return {
        "data.name": "npz",
        "data.path": str(Path(folder, "data.npz")),
        "data.holdout": 0.0,
        "data.num_examples": records,
    }


def config_for(workload, folder, records=2500, **changes):
    config = jax_privacy.load_config(
        "cifar10_wrn_16_4_eps1" if workload.depth else "fashion_mnist_cnn"
    )
    settings = {
        **made_up_data(folder, records, workload.image),
        "model.depth": workload.depth or 16,
        "model.width": workload.width or 4,
        "augment.multiplicity": workload.views,
        "privacy.solve_for": "epsilon",
        "privacy.accountant": "rdp",
        "privacy.delta": 1e-7,
        "training.batch_size": workload.batch_size,
        "training.steps": 100_000,
        "optimizer.learning_rate": 0.001,
    }
    override(config, {**settings, **changes})
    return config


def trainer_for(config, **options):
    devices.start_for_training(config.training.memory_limit_gb)
    stage = Planned.of(Asked(config, **options))
    recipe = stage.recipe
    updater, _ = path_timing.choose(
        recipe, from_config.requested_layout(config), config.training.memory_limit_gb
    )
    updater.compile()
    memory.release_unused()
    gate = stage.inputs(stage.network.data.gate.opened(stage.plan))
    return gate.trainer(updater, recipe.initial_state(stage.initial_weights(gate)))


if __name__ == "__main__":
    workload, variant = protocol.assignment()
    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_for(config_for(workload, folder, **variant))
    with trainer:
        protocol.serve(lambda: trainer.update()["records"] * workload.views)
