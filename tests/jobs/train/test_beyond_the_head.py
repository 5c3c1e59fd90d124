"""What a backbone's own files say, LoRA, and training the head first."""

import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core.updater import Updater
from jax_privacy.models import pretrained
from jax_privacy.models.networks.backbones.transformers import ViT
from tests import helpers, own
from tests.backbones import save_dinov2, save_vit
from tests.toys import noisy_sums, toy

HEAD = {"vit/head/w", "vit/head/b"}


def tuning(changes=None):
    config = own.config({"model.weights": "vit", "privacy.seed": 0, **(changes or {})})
    config.model.function = None
    return config


@pytest.mark.parametrize(
    ("stated", "mean", "std"),
    [
        ({"image_mean": [0.5307] * 3, "image_std": [0.2583] * 3}, (0.5307,) * 3, (0.2583,) * 3),
        ({"image_mean": 0.4, "image_std": 0.2, "do_normalize": False}, (0.0,), (1.0,)),
        ({"image_mean": [51], "image_std": [102], "do_rescale": False}, (0.2,), (0.4,)),
        ({"image_mean": [1], "image_std": [1], "rescale_factor": 1 / 127.5}, (0.5,), (0.5,)),
    ],
)
def test_a_models_own_normalisation_is_used(stated, mean, std, here):
    (save_vit(here / "vit") / "preprocessor_config.json").write_text(json.dumps(stated))
    inputs = helpers.network(tuning()).blueprint.preprocessing
    assert (inputs.mean, inputs.std) == (mean, std)


def test_a_size_that_is_not_the_models_gets_a_warning(here, capsys):
    file = save_vit(here / "vit") / "preprocessor_config.json"
    file.write_text(json.dumps({"size": {"height": 224, "width": 224}}))
    for size, is_warned in ((0, True), (8, False)):
        stage = helpers.planned(tuning({"data.image_size": size}))
        assert stage.recipe
        assert ("data.image_size=224" in capsys.readouterr().err) == is_warned


@pytest.mark.parametrize(
    ("classes", "order"),
    [("ab", [0, 1]), ("ba", [1, 0]), (("LABEL_0", "LABEL_1"), None), ("ax", None)],
)
def test_a_head_is_kept_only_for_the_classes_that_it_names(classes, order, here):
    theirs = pretrained.load(str(save_vit(here / "vit", classes))).weights["vit/head/w"]
    stage = helpers.planned(tuning())
    ours = helpers.initial_weights(stage)["vit/head/w"]
    assert np.array_equal(ours, theirs[:, order] if order else 0 * theirs)


POSITIONS = "vit/embeddings/position_embeddings"


@pytest.mark.parametrize("old", [(), (4, 4), (2, 8), (8, 2), (2, 3)], ids=str)
@pytest.mark.parametrize("new", [(4, 4), (2, 8), (8, 2), (3, 2)], ids=str)
def test_resized_positions_keep_their_rows_even_when_the_patches_are_as_many(old, new):
    rows, columns = old or (4, 4)
    by_row = np.repeat(np.arange(rows, dtype=np.float32), columns)
    weights = {POSITIONS: np.append(np.float32(-7), by_row)[None, :, None]}
    shape, trained_on = (tuple(4 * side for side in grid) for grid in (new, old))
    found = ViT(1, 64, patch_size=4).adapted(weights, shape, trained_on)[POSITIONS].ravel()
    grid = found[1:].reshape(new)
    assert found[0] == -7
    assert np.ptp(grid, axis=1) == pytest.approx(0, abs=1e-6)
    assert (np.diff(grid[:, 0]) > 0).all()


@pytest.mark.slow
def test_a_release_of_oblong_images_is_a_start_for_that_shape_and_for_others(here):
    save_vit(here / "vit")
    for number, file in enumerate(sorted(here.glob("img/*/*.png"))):
        helpers.save_image(file, number, (16, 4))
    jax_privacy.train(tuning({"privacy.seed": None}), "parent")
    released = helpers.weights(here / "parent")[POSITIONS]

    def positions(size):
        stage = helpers.planned(
            tuning({"model.weights": "parent/release", "data.image_size": size})
        )
        return helpers.initial_weights(stage)[POSITIONS]

    assert np.array_equal(positions(0), released)
    # The parent has one column of patches, so each row of a square grid holds one position.
    square = positions(8)[0, 1:].reshape(2, 2, -1)
    assert square[:, 0] == pytest.approx(square[:, 1], abs=1e-6)
    assert square[0] != pytest.approx(square[1], abs=1e-3)


def test_dinov2_saved_as_a_classifier_loads_as_the_plain_one(tmp_path):
    plain = pretrained.load(str(save_dinov2(tmp_path / "a"))).weights
    file = tmp_path / "a" / "model.safetensors"
    tensors = {f"dinov2.{name}": x for name, x in safetensors.numpy.load_file(file).items()}
    head = {"classifier.weight": np.zeros((5, 128)), "classifier.bias": np.zeros(5)}
    safetensors.numpy.save_file(tensors | head, file)
    found = pretrained.load(str(tmp_path / "a")).weights
    assert found.keys() == plain.keys()
    assert np.array_equal(helpers.flat(found), helpers.flat(plain))


@pytest.mark.slow
def test_lora_resumes_and_releases_merged_weights_of_that_rank(here, command):
    start = pretrained.load(str(save_vit(here / "vit"))).weights
    changes = {"model.lora_rank": 2, "model.trainable": "head,attention"}
    config = tuning({**changes, "model.feature_statistics": "mean", "optimizer.learning_rate": 0.1})
    config.privacy.clip_function = lambda gradient: gradient
    assert helpers.network(config).fingerprints  # As when a run's default folder is looked for.
    helpers.crash_after(3, config, here / "run")
    result = jax_privacy.train(config, "run")
    released = helpers.weights(here / "run")
    assert released.keys() == start.keys() | {"head/statistics/mean"}
    for name in start.keys() - HEAD:
        change = np.atleast_2d(np.squeeze(released[name] - start[name]))
        is_adapted = "attention" in name and name.endswith("/w")
        assert np.linalg.matrix_rank(change, tol=1e-5) == 2 * is_adapted, name
    scores = jax_privacy.load_model("run").evaluate(config)
    assert scores["loss"] == pytest.approx(result["loss"], rel=1e-4)
    assert command("verify", "run/release").status == 0


@pytest.mark.slow
def test_the_head_trains_first_as_it_would_alone_and_then_the_rest(here):
    start = pretrained.load(str(save_vit(here / "vit"))).weights
    shared = {"privacy.mode": "clip_only", "optimizer.weight_decay": 0.1, "optimizer.momentum": 0.5}
    first = {
        "training.head_steps": 2,
        "optimizer.head_learning_rate": 0.5,
        "training.keep_every": 2,
    }
    jax_privacy.train(tuning({**shared, **first}), "both")
    alone = {"model.trainable": "head", "training.steps": 2, "optimizer.learning_rate": 0.5}
    jax_privacy.train(tuning({**shared, **alone}), "alone")
    early = safetensors.numpy.load_file("both/models/2/model.safetensors")
    expected = helpers.flat(helpers.weights(here / "alone"))
    np.testing.assert_allclose(helpers.flat(early), expected, atol=1e-5)
    assert all((x != start[name]).any() for name, x in helpers.weights(here / "both").items())


def head_first(gradients, **options):
    trainer = toy(gradients, steps=2, **options)
    recipe = dataclasses.replace(trainer.updater.recipe, head_steps=1)
    trainer.updater = Updater(recipe, trainer.updater.layout)
    return noisy_sums(trainer)


def test_each_phase_is_clipped_and_noised_over_the_weights_that_it_moves():
    sums = head_first([[30.0, 0, 0, 40]])
    np.testing.assert_allclose(sums, [[0, 0, 0, 1], [0.6, 0, 0, 0.8]], atol=1e-6)
    deviations = head_first(np.zeros((1, 20_000)), sigma=3.0).reshape(4, -1).std(axis=1)
    assert deviations == pytest.approx([0, 3, 3, 3], rel=0.03)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.lora_rank": 2, "model.weights": ""}, "name them in model.weights"),
        ({"model.lora_rank": 2, "model.trainable": "head"}, "no matrix or filter"),
        ({"model.lora_rank": 10**6}, "no layer has more than 64"),
        ({"training.head_steps": 2, "model.trainable": "mlp"}, "leaves the head out"),
        ({"optimizer.head_learning_rate": 2.0}, "Set that too"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(changes, words, here):
    save_vit(here / "vit")
    with pytest.raises(UserError, match=words):
        jax_privacy.train(tuning(changes), "run")
