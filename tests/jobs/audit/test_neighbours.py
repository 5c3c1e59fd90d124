"""Neighbouring data sets, from their files to the sum before noise."""

import numpy as np
import pytest

from jax_privacy.core import batches, trainer
from jax_privacy.core.secret import Secret
from jax_privacy.models.kernels import filter_gradients
from jax_privacy.runtime.devices import first_copy
from jax_privacy.stages import from_config
from jax_privacy.tuning import path_timing
from tests import helpers
from tests.backbones import save_dinov2, save_nfnet, save_resnet, save_vit

FAMILIES = {
    "wrn": {"model.name": "wrn"},
    "cnn": {},
    "cnn, groups": {"data.group_column": "patient"},
    "nf_resnet": {
        "model.name": "nf_resnet",
        "model.trainable": "head,block_15/~/conv2,block_9/skip",
    },
    "scattering": {"model.name": "scattering", "model.classifier": "cnn"},
    "cached features, groups": {
        "model.name": "scattering",
        "augment.crop_padding": 0,
        "data.group_column": "patient",
    },
    "outer products": {
        "model.name": "linear",
        "model.normalise_features": True,
        "augment.multiplicity": 1,
        "augment.crop_padding": 0,
    },
    "outer products, transposed": {
        "model.name": "scattering",
        "augment.multiplicity": 1,
        "augment.crop_padding": 0,
    },
    "filter bank": {"model.name": "filter_bank", "data.image_size": 16},
    "nfnet": {"model.weights": save_nfnet, "model.trainable": "head,stages_3_2_conv2b"},
    "vit, lora": {"model.weights": save_vit, "model.lora_rank": 2},
    "resnet": {"model.weights": save_resnet, "model.trainable": "head,layer4_1_conv2"},
    "dinov2": {"model.weights": save_dinov2, "data.image_size": 14},
    "own model": {"model.function": helpers.jax_privacy.load_config("ode_net").model.function},
}
WITHOUT_OUR_CONVOLUTIONS = (
    "cached features, groups",
    "outer products",
    "outer products, transposed",
    "filter bank",
    "vit, lora",
    "own model",
)


def summed(folder, rows, changes, same_keys):
    (folder / "labels.csv").write_text("path,label,patient\n" + "".join(rows))
    settings = {
        "data.name": "csv",
        "data.path": str(folder / "labels.csv"),
        "data.train_split": "train",
        "data.eval_split": "none",
        "data.holdout": 0.0,
        "data.image_size": 8,
        "data.classes": ("a", "b", "rare"),
        "data.num_examples": 4,
        "augment.multiplicity": 2,
        "augment.crop_padding": 1,
        "privacy.clip_norm": 1e-4,
        "training.batch_size": 4,
    }
    config = helpers.tiny_config({**settings, **changes})
    if config.model.function:
        config.model.options.update(solver="euler", steps=1, width=4)
    stage, secret = helpers.planned(config, folder / "features"), Secret.from_seed(0)
    recipe = stage.recipe
    updater, _ = path_timing.choose(recipe, from_config.requested_layout(config), 0)
    weights = helpers.initial_weights(stage)
    same_keys(len(helpers.records(stage)))
    with trainer.Trainer(
        updater, helpers.records(stage), secret, recipe.initial_state(weights)
    ) as training:
        total = helpers.flat(first_copy(training._try_total(lambda _: None).gradient))
    public = recipe.plan, stage.network.blueprint.as_json(), helpers.flat(weights).tobytes()
    return total.astype(np.float64), public


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "conv"),
    [(family, "patches") for family in FAMILIES]
    + [(family, "cudnn") for family in FAMILIES if family not in WITHOUT_OUR_CONVOLUTIONS],
)
def test_one_record_moves_the_sum_by_at_most_one_and_changes_nothing_else(
    family, conv, tmp_path, monkeypatch
):
    # These take a step's records in one call, so there they must share a step to test anything.
    size = 4 if conv == "cudnn" or family == "outer products" else 1
    changes = {**FAMILIES[family], "training.conv": conv, "training.per_device_batch_size": size}
    assert_neighbours_differ_by_one(changes, 1, tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("row", [0, 3], ids=["first row", "last row"])
@pytest.mark.parametrize("method", filter_gradients.METHODS)
def test_so_it_does_by_every_method_for_filter_gradients(method, row, tmp_path, monkeypatch):
    # So that this small network's layers have several tiles, and a part of one.
    monkeypatch.setattr(filter_gradients, "WIDEST_GROUP", 24)
    monkeypatch.setattr(filter_gradients, "candidates", lambda _: [method])
    changes = {"model.name": "wrn", "training.conv": "cudnn", "training.per_device_batch_size": 4}
    assert_neighbours_differ_by_one(changes, row, tmp_path, monkeypatch)


def assert_neighbours_differ_by_one(changes, row, folder, monkeypatch):
    """Of four records, the one in `row` is left out."""
    if "model.weights" in changes:
        changes["model.weights"] = str(changes["model.weights"](folder / "backbone"))
    grouped = "data.group_column" in changes
    rows, labels = [], ["a", "b", "a"]
    labels.insert(row, "rare")
    for record, label in enumerate(labels):
        for image in range(3 if grouped else 1):
            helpers.save_image(folder / f"{record}-{image}.png", 10 * record + image)
            rows.append(f"{record}-{image}.png,{label},p{record}\n")
    draw = batches.draw

    def same_keys(count):
        """The records after the missing one move up, so each is handed its old key."""
        kept = np.arange(4) if count == 4 else np.delete(np.arange(4), row)
        monkeypatch.setattr(
            batches, "draw", lambda p, s, step, _: (np.arange(count), draw(p, s, step, 4)[1][kept])
        )

    with_it, public = summed(folder, rows, changes, same_keys)
    others = [each for each in rows if "rare" not in each]
    without, public_without = summed(folder, others, changes, same_keys)
    assert public == public_without
    assert np.linalg.norm(with_it - without) == pytest.approx(1, abs=1e-4)
