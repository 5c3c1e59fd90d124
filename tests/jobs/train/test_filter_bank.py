"""Filters from synthetic pictures, and the quick path for a head on whitened features."""

import jax
import numpy as np
import pytest

import jax_privacy
from jax_privacy.core.clipping import clipped_outer_sum, clipped_sum
from jax_privacy.core.recipe import Recipe
from jax_privacy.jobs import compiling
from jax_privacy.jobs import train as running
from jax_privacy.models.model import Mode, Model
from jax_privacy.models.networks.filter_bank import FilterBank
from jax_privacy.settings import override
from jax_privacy.stages.planned import Planned
from tests import helpers

pytestmark = pytest.mark.usefixtures("optimised")
SMALL = {
    "data.name": "sample",
    "data.train_split": "train[:600]",
    "data.eval_split": "test[:200]",
    "data.image_size": 12,
    "model.width": 1,
    "privacy.epsilon": 8.0,
    "privacy.seed": 0,
    "training.steps": 12,
    "training.checkpoint_every": 4,
    "training.devices": 1,
    "optimizer.max_noise_step": 0.02,
}


def small(changes=None):
    config = jax_privacy.load_config("cifar10_best")
    override(config, {**SMALL, **(changes or {})})
    return config


@pytest.mark.slow
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_filters_are_alive_and_only_symmetric_features_ignore_mirroring(symmetric):
    bank, shape = FilterBank(1, symmetric), (12, 16, 1)
    weights = bank.fixed_weights(0, shape)
    assert all((np.linalg.norm(each, axis=0) > 0.1).all() for each in weights.values())
    image = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    images = np.stack([image, image[:, ::-1], 0 * image])
    found = jax.jit(lambda x: Model(bank.features, shape).apply(weights, x, Mode()))(images)
    assert np.isfinite(found).all()
    assert np.allclose(found[0], found[1], atol=1e-5) == symmetric


@pytest.mark.slow
def test_the_recipe_learns_resumes_exactly_and_its_release_scores_the_same(tmp_path):
    result = jax_privacy.train(small(), tmp_path / "a")
    assert result["accuracy"] > 0.5
    assert [each["name"] for each in result["other_mechanisms"]] == [
        "feature statistics",
        "feature covariance",
    ]
    scores = jax_privacy.load_model(tmp_path / "a").evaluate(small())
    assert scores["loss"] == pytest.approx(result["loss"], rel=1e-3)
    helpers.crash_after(5, small(), tmp_path / "b")
    jax_privacy.train(small(), tmp_path / "b")
    whole, resumed = (helpers.weights(tmp_path / name) for name in "ab")
    assert np.array_equal(helpers.flat(whole), helpers.flat(resumed))
    for name, made in FilterBank(1, True).fixed_weights(0, (12, 12, 1)).items():
        assert np.array_equal(whole[name], made)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "is_quick"),
    [
        ({"task.balance": True, "task.label_smoothing": 0.1}, True),
        ({"augment.flip": True, "model.feature_statistics": "mean"}, True),
        ({"augment.flip": True, "augment.multiplicity": 2}, False),
        ({"model.name": "scattering", "model.feature_statistics": "channel"}, True),
    ],
)
def test_whitening_once_and_outer_products_change_only_the_speed(
    changes, is_quick, tmp_path, monkeypatch
):
    recipes, compile_updater = [], compiling.updater_for

    def noting(stage, recipe):
        recipes.append(recipe)
        return compile_updater(stage, recipe)

    monkeypatch.setattr(compiling, "updater_for", noting)
    config = small({**changes, "model.symmetric": False, "training.batch_size": 300})
    jax_privacy.train(config, tmp_path / "quick")
    monkeypatch.setattr(running, "Planned", lambda *given, whitens_once: Planned(*given))
    assert recipes[0].has_outer_product_gradients == is_quick
    monkeypatch.setattr(Recipe, "has_outer_product_gradients", False)
    jax_privacy.train(config, tmp_path / "plain")
    quick, plain = (helpers.flat(helpers.weights(tmp_path / name)) for name in ("quick", "plain"))
    np.testing.assert_allclose(quick, plain, atol=1e-4)


@pytest.mark.parametrize("clip_norm", [None, 1e-9, 1.0, 1e3])
def test_outer_products_are_summed_as_whole_gradients_are(clip_norm):
    generator = np.random.default_rng(0)
    inputs, errors = (generator.normal(size=(9, size)).astype(np.float32) for size in (5, 3))
    inputs[0], errors[1], inputs[2], errors[3], errors[4] = np.nan, np.inf, 0, 0, 1e3
    present = np.array([1, 1, 1, 1, 1, 0, 0.25, 7, -1], np.float32)
    (matrix, bias), _ = clipped_outer_sum(inputs, errors, present, clip_norm)
    with np.errstate(invalid="ignore"):
        whole = {"w": inputs[:, :, None] * errors[:, None], "b": errors}
    expected, _ = clipped_sum(whole, present, clip_norm)
    np.testing.assert_allclose(matrix, expected["w"], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(bias, expected["b"], rtol=1e-4, atol=1e-6)


def test_no_outer_product_adds_more_than_one_however_large_or_small_its_factors():
    sizes, add = 10.0 ** np.arange(-36, 37, 2), jax.jit(clipped_outer_sum, static_argnums=3)
    for clip_norm in (1e-9, 1.0, 1e9):
        for first in sizes:
            for second in sizes:
                inputs, errors = np.full((1, 2), first, "f"), np.full((1, 50), second, "f")
                sums, _ = add(inputs, errors, np.ones(1, bool), clip_norm)
                assert np.linalg.norm(np.concatenate([np.ravel(x) for x in sums])) <= 1 + 1e-5
