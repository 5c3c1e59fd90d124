"""Scattering networks, the cache of their features, and the statistics that they pay for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jax_privacy
from jax_privacy.core import statistics
from jax_privacy.core.plan import Plan
from jax_privacy.measuring import feature_statistics
from jax_privacy.stages.planned import Planned
from jax_privacy.training.features import FeatureCache
from tests import helpers, toys
from tests.helpers import tiny_config

SCATTERING = {
    "model.name": "scattering",
    "data.train_split": "train[:64]",
    "data.image_size": 8,
    "data.cache": "none",
}


@pytest.mark.slow
def test_cached_features_train_like_features_made_on_the_way(tmp_path, monkeypatch):
    config = tiny_config(
        {**SCATTERING, "augment.multiplicity": 3, "privacy.seed": 0, "model.fine_scale": True}
    )
    cached = jax_privacy.train(config, tmp_path / "cached")
    monkeypatch.setattr(Planned, "_features_folder", None)
    plain = jax_privacy.train(config, tmp_path / "plain")
    assert len(list(tmp_path.glob("cached/private/features/*"))) == 2, "as is, and mirrored"
    assert not (tmp_path / "plain/private/features").exists()
    assert_allclose(
        *(helpers.flat(helpers.weights(tmp_path / name)) for name in ("cached", "plain")), atol=2e-4
    )
    assert cached["loss"] == pytest.approx(plain["loss"], rel=1e-3)


@pytest.mark.slow
def test_the_cache_is_shared_keyed_by_content_and_mends_itself(tmp_path, monkeypatch):
    computed, compute = [], FeatureCache._compute
    monkeypatch.setattr(FeatureCache, "_compute", lambda *a: computed.append(1) or compute(*a))

    def features(**changes):
        unscored = {"augment.flip": False, "data.eval_split": "none"}
        config = tiny_config({**SCATTERING, **unscored, **changes})
        return (
            helpers.inputs(helpers.planned(config, tmp_path))
            .for_the_owner()
            .train.read(np.arange(8))
        )

    first = features()
    assert (features(**{"model.classifier": "cnn", "seed": 1}) == first).all()
    file = next(tmp_path.glob("*/*.features"))
    file.write_bytes(file.read_bytes()[:500])
    assert (features() == first).all()
    assert len(computed) == 2
    for change in ({"data.train_split": "train[1:65]"}, {"data.mean": (0.9,)}):
        assert not np.allclose(features(**change), first)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "sums"), [("mean", 1), ("channel", 2)])
def test_statistics_are_paid_for_released_and_never_trained(kind, sums, tmp_path):
    changes = {
        "model.feature_statistics": kind,
        "privacy.statistics_noise_multiplier": 2.0,
        "augment.flip": False,
    }
    config = tiny_config({**SCATTERING, **changes, "privacy.seed": 0})
    result = jax_privacy.train(config, tmp_path)
    paid = Plan(64, 32, 4, 1.0, 1.0, 1e-5, "rdp", (statistics.event(2.0, sums),))
    assert result["epsilon"] == paid.epsilon > Plan(64, 32, 4, 1.0, 1.0, 1e-5, "rdp").epsilon
    measured = helpers.initial_weights(helpers.planned(config, tmp_path / "private/features"))
    name = "scattering/statistics/mean"
    assert measured[name].any()
    assert (helpers.weights(tmp_path)[name] == measured[name]).all()
    assert jax_privacy.load_model(tmp_path).evaluate(config)["loss"] == pytest.approx(
        result["loss"], rel=1e-4
    )


@pytest.mark.slow
def test_with_random_crops_the_statistics_are_those_of_the_whole_images(tmp_path):
    changes = {**SCATTERING, "model.feature_statistics": "mean", "privacy.seed": 0}
    for padding in (0, 1):
        config = tiny_config({**changes, "augment.crop_padding": padding})
        assert len(jax_privacy.train(config, tmp_path / str(padding))["other_mechanisms"]) == 1
    whole, cropped = (helpers.weights(tmp_path / x)["scattering/statistics/mean"] for x in "01")
    assert whole.any()
    assert (whole == cropped).all()


def test_a_private_mean_is_bounded_noisy_and_within_the_plan():
    plan = Plan(10, 1, 1, 1.0, 1.0, 1e-5, "rdp", (statistics.event(3.0, 2),))

    def mean(rows, step=0):
        return feature_statistics._mean(toys.gate_for(rows, plan), lambda x: x.inputs, 5.0, step)

    zeros = np.zeros((4, 50_000))
    assert mean(zeros).std() == pytest.approx(3 * 5 / 10, rel=0.01)
    assert abs(np.corrcoef(mean(zeros), mean(zeros, 1))[0, 1]) < 0.02
    for extra, shift in ((1e6, 0.5), (np.nan, 0), (0.01, np.sqrt(5) / 10)):
        with_it = np.vstack([zeros, np.full((1, 50_000), extra)])
        assert np.linalg.norm(mean(with_it) - mean(zeros)) == pytest.approx(shift)
    with pytest.raises(IndexError):
        mean(zeros, step=2)


def test_channel_statistics_standardise_and_count_a_group_once():
    features = np.random.default_rng(0).normal([0.5, -1], [1, 0.5], (3000, 1, 2, 2, 2)).astype("f")
    plan = Plan(3000, 1, 1, 1.0, 1.0, 1e-5, "rdp", (statistics.event(0.01, 2),))
    mean, scale = feature_statistics.measure("channel", toys.gate_for(features, plan)).values()
    assert_allclose([mean[0, 0], 1 / scale[0, 0]], [[0.5, -1], [1, 0.5]], atol=0.06)
    one_group = toys.gate_for(features * 1e6, plan, groups=np.zeros(3000), slots=8)
    mean, _ = feature_statistics.measure("mean", one_group).values()
    assert np.linalg.norm(mean) * 3000 == pytest.approx(np.sqrt(8), rel=0.1)
