"""One shipped config of each architecture, scaled down, trains and evaluates for a step."""

import numpy as np
import pytest

import jax_privacy
from jax_privacy.settings import override
from tests import helpers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("cifar10_wrn_40_4_eps8", {"model.depth": 10, "model.width": 1, "augment.multiplicity": 2}),
        ("cifar10_ablation_1_baseline", {"model.depth": 10, "model.width": 1}),
        ("cifar10_cnn", {}),
        ("mnist_cnn", {"data.channels": 1}),
        ("cifar10_scattering_linear", {}),
        ("cifar10_scattering_cnn", {}),
        ("fashion_mnist_scattering_cnn", {"data.channels": 1}),
        (
            "imagenet_nf_resnet_50_eps8",
            {
                "data.name": "imagenet",
                "data.image_size": 12,
                "data.loaded_size": 16,
                "augment.multiplicity": 2,
                "training.ema_decay": 0,
                "training.conv": "xla",
            },
        ),
    ],
)
def test_a_step(name, changes, tmp_path):
    for number in range(12):
        part = "train" if number < 8 else "val"
        helpers.save_image(tmp_path / "data" / part / "ab"[number % 2] / f"{number}.png", number)
    config = jax_privacy.load_config(name)
    small = {
        "data.name": "folder",
        "data.path": str(tmp_path / "data"),
        "data.train_split": "train",
        "data.eval_split": "val",
        "data.classes": ("a", "b"),
        "data.num_examples": 8,
        "privacy.accountant": "rdp",
        "training.batch_size": 2,
        "training.steps": 1,
        "training.devices": 1,
        "training.per_device_batch_size": 1,
        "optimizer.learning_rate": 1e-3,
    }
    override(config, {**small, **changes})
    result = jax_privacy.train(config, tmp_path / "run")
    assert (result["steps"], result["evaluation_examples"], result["releasable"]) == (1, 4, True)
    assert np.isfinite(result["loss"])
