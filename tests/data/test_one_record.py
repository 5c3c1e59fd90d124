"""A record is one record, and reaches nothing beyond itself."""

import os
import shutil
import tempfile
from pathlib import Path

import haiku as hk
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core import batches, trainer
from jax_privacy.core.secret import Secret
from jax_privacy.core.updater import Updater
from jax_privacy.runtime.devices import first_copy
from jax_privacy.training.layout import Layout
from tests import helpers, own


def linear(images, classes):
    return hk.Linear(classes)(images.reshape(len(images), -1))


def nan_on_a_blank_image(images, classes):
    low, high = (pick(images, (1, 2, 3), keepdims=True) for pick in (jnp.min, jnp.max))
    return linear((images - low) / (high - low), classes)


def mixing_the_batch(images, classes):
    return linear(images - images.mean(axis=0, keepdims=True) / len(images), classes)


def spreading_a_nan(images, classes):
    """Under vmap, XLA lets one record's NaN into every record's gradient for a grouped filter."""
    low, high = (pick(images, (1, 2, 3), keepdims=True) for pick in (jnp.min, jnp.max))
    x = jnp.tanh(hk.Conv2D(4, 3)((images - low) / (high - low)))
    return linear(hk.Conv2D(4, 3, feature_group_count=2)(x), classes)


HOSTILE = [linear, nan_on_a_blank_image, mixing_the_batch, spreading_a_nan]
BLANK = 0
COMPILED = {}


def summed(records, model, grouped):
    """The sum before noise, of every record. Each is a list of (image's number, label)."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, rows = Path(name), []
        for patient, images in enumerate(records):
            for place, (image, label) in enumerate(images):
                pixels = np.random.default_rng(image).integers(256, size=(4, 4, 3), dtype=np.uint8)
                Image.fromarray(pixels * (image != BLANK)).save(folder / f"{patient}-{place}.png")
                rows.append((f"{patient}-{place}.png", label, f"p{patient:03d}"))
        own.as_table(folder, ["patient"], rows)
        settings = {
            "data.name": "csv",
            "data.path": str(folder / "labels.csv"),
            "data.train_split": "train",
            "data.eval_split": "none",
            "data.holdout": 0.0,
            "data.image_size": 4,
            "data.classes": ("a", "b"),
            "data.num_examples": 4,
            "data.group_column": "patient" if grouped else "none",
            "data.images_per_group": 3,
            "augment.flip": False,
            "augment.crop_padding": 0,
            "model.function": model,
            "privacy.clip_norm": 1e-6,
            "training.batch_size": 4,
        }
        stage = helpers.planned(helpers.tiny_config(settings))
        recipe, secret = stage.recipe, Secret.from_seed(0)
        key = model, recipe.record.inputs.shape
        if key not in COMPILED:
            weights = helpers.initial_weights(stage)
            COMPILED[key] = Updater(recipe, Layout(1, 3, "xla")), recipe.initial_state(weights)
        updater, start = COMPILED[key]
        # Every record is drawn, and with one key, so that none depends on its place in the data.
        patch.setattr(batches, "draw", lambda *given: everyone(given[-1]))
        with trainer.Trainer(updater, helpers.records(stage), secret, start) as training:
            total = first_copy(training._try_total(lambda _: None).gradient)
    return helpers.flat(total).astype(np.float64), recipe.record


def everyone(count):
    return np.arange(count), np.ones((count, 2), np.uint32)


# So few images that copies, with the same label and with another, are common.
IMAGES = st.tuples(st.integers(0, 7), st.sampled_from("ab"))
GROUPS = st.lists(IMAGES, min_size=1, max_size=5)
BYSTANDER = [(99, "a")]


@pytest.mark.slow
@pytest.mark.parametrize("model", HOSTILE)
@given(others=st.lists(GROUPS, max_size=6), added=GROUPS, place=st.integers(0, 6))
@example(others=[[(1, "a")], [(2, "a")]], added=[(BLANK, "a")], place=0)
@example(others=[[(5, "a")], [(1, "a")], [(2, "b")]], added=[(3, "a"), (4, "b")], place=0)
def test_one_more_group_adds_its_own_gradient_and_nothing_else(model, others, added, place):
    without, shapes = summed([BYSTANDER, *others], model, True)
    with_it, same = summed([BYSTANDER, *others[:place], added, *others[place:]], model, True)
    alone, _ = summed([added], model, True)
    assert shapes == same
    assert np.linalg.norm(alone) <= 1 + 1e-5
    np.testing.assert_allclose(with_it - without, alone, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", HOSTILE)
@given(files=st.lists(IMAGES, min_size=1, max_size=12))
@example(files=[(1, "a")] * 5)
@example(files=[(BLANK, "a"), (1, "a")])
def test_a_file_or_all_copies_of_its_image_move_the_sum_by_at_most_one(model, files):
    def of(files):
        return summed([BYSTANDER, *([each] for each in files)], model, False)[0]

    with_it = of(files)
    for rest in (files[1:], [each for each in files if each[0] != files[0][0]]):
        assert np.linalg.norm(with_it - of(rest)) <= 1 + 1e-5


def test_a_small_group_trains_under_a_model_that_fails_on_a_blank_image():
    total, _ = summed([[(4, "a")], [(1, "b"), (2, "b"), (3, "b")]], nan_on_a_blank_image, True)
    large, _ = summed([[(1, "b"), (2, "b"), (3, "b")]], nan_on_a_blank_image, True)
    assert np.linalg.norm(total - large) == pytest.approx(1, abs=1e-4)


def through_a_linked_folder(source, target):
    elsewhere = Path("elsewhere", target.stem)
    elsewhere.mkdir(parents=True)
    os.link(source, elsewhere / "x.png")
    target.with_suffix("").symlink_to(elsewhere.resolve())


@pytest.mark.slow
@pytest.mark.parametrize("copy", [shutil.copy, os.link, through_a_linked_folder])
def test_identical_images_are_one_record(copy, here, capsys):
    for number in range(9):
        copy(here / "img/a/0.png", here / f"img/a/copy{number}.png")
    config = own.config({"data.holdout": 0.0})
    assert jax_privacy.plan(config).num_examples == 40
    assert jax_privacy.train(config, "run")["num_examples"] == 40
    assert "Merged 9 copies" in capsys.readouterr().err
    assert "Exact copies of an image are one" in (here / "run/release/privacy.md").read_text()


@pytest.mark.slow
def test_copies_that_our_own_hold_out_parts_are_trained_on_once_and_not_scored(here):
    for number in range(30):
        shutil.copy(here / "img/a/0.png", here / f"img/a/copy{number}.png")
    result = jax_privacy.train(own.config(), "run")
    assert result["num_examples"] + result["evaluation_examples"] == 40


def test_an_image_with_two_labels_is_left_out_by_name(here, capsys):
    shutil.copy(here / "img/a/0.png", here / "img/b/also.png")
    assert len(helpers.records(helpers.planned(own.config({"data.holdout": 0.0})))) == 39
    assert "img/b/also.png" in capsys.readouterr().err


@pytest.mark.slow
def test_public_data_keeps_its_copies_and_says_so(here):
    shutil.copy(here / "img/a/0.png", here / "img/a/copy.png")
    result = jax_privacy.train(own.config({"data.holdout": 0.0, "data.public": True}), "run")
    assert result["num_examples"] == 41
    assert (
        "Each copy of an image counts as a record" in (here / "run/release/privacy.md").read_text()
    )


@pytest.mark.slow
@pytest.mark.parametrize("public", [False, True])
def test_a_format_1_run_with_private_copies_is_not_resumed(public, here, monkeypatch):
    shutil.copy(here / "img/a/0.png", here / "img/a/copy.png")
    config = own.config({"data.holdout": 0.0, "data.public": public})
    with monkeypatch.context() as patch:
        patch.setattr("jax_privacy.data.copies.distinct", lambda x, _: np.arange(len(x)))
        helpers.crash_after(3, config, "run")
    own.back_to_format_1(here / "run")
    if public:
        assert jax_privacy.train(config, "run")["num_examples"] == 41
    else:
        with pytest.raises(UserError, match="cannot be resumed safely: it took each copy"):
            jax_privacy.train(config, "run")


@pytest.mark.slow
@pytest.mark.parametrize("model", [linear, nan_on_a_blank_image, mixing_the_batch])
def test_a_format_1_run_with_groups_resumes_unless_its_model_felt_the_padding(model, here):
    rows = [(f"img/{'ab'[n % 2]}/{n}.png", "ab"[n % 2], n // 3) for n in range(40)]
    table = own.as_table(here, ["patient"], rows)
    config = own.config({**table, "data.group_column": "patient", "model.function": model})
    helpers.crash_after(3, config, "run")
    own.back_to_format_1(here / "run")
    if model is linear:
        assert jax_privacy.train(config, "run")["steps"] == 4
    else:
        with pytest.raises(UserError, match="cannot be resumed safely: it padded"):
            jax_privacy.train(config, "run")
