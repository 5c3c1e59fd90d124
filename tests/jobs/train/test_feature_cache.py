"""Features are never computed twice, and where they came from never changes the weights."""

import concurrent.futures

import numpy as np
import pytest

import jax_privacy
from jax_privacy.settings import override
from jax_privacy.training.feature_store import FeatureStore
from tests import helpers
from tests.backbones import save_dinov2

pytestmark = pytest.mark.slow
COUNT = 1600
IMAGES = np.random.default_rng(0).integers(0, 256, (COUNT + 9, 14, 14, 3), np.uint8)


@pytest.fixture
def added(monkeypatch):
    """How many images each piece had."""
    sizes, add = [], FeatureStore.add
    monkeypatch.setattr(FeatureStore, "add", lambda *x: (add(*x), sizes.append(len(x[1]))))
    return sizes


@pytest.fixture
def train(tmp_path):
    backbone = save_dinov2(tmp_path / "backbone")

    def run(name, changes=None, count=COUNT):
        config = jax_privacy.load_config("own_images")
        small = {"model.weights": str(backbone), "data.image_size": 14, "training.steps": 2}
        override(config, {**small, "privacy.seed": 0, "data.holdout": 0.0, **(changes or {})})
        data = {"train": {"images": IMAGES[:count], "labels": np.arange(count) % 2}}
        jax_privacy.train(config, tmp_path / name, data)
        return helpers.flat(helpers.weights(tmp_path / name))

    return run


def test_a_kill_loses_one_piece_and_a_second_run_computes_only_what_is_new(
    train, added, tmp_path, monkeypatch
):
    add, cache = FeatureStore.add, {"data.cache": str(tmp_path / "cache")}

    def dying(*arguments):
        if sum(added) >= 0.7 * COUNT:
            raise helpers.Crash
        add(*arguments)

    with monkeypatch.context() as patch, pytest.raises(helpers.Crash):  # noqa: PT012
        patch.setattr(FeatureStore, "add", dying)
        train("killed")
    resumed = train("killed")
    assert (sum(added), max(added) <= 0.05 * COUNT) == (COUNT, True)
    assert not list(tmp_path.rglob("*.features")), "private features end with the run"

    assert np.array_equal(train("first", cache), resumed)
    added.clear()
    assert np.array_equal(train("second", cache), resumed)
    assert not added
    train("grown", {**cache, "privacy.epsilon": 2.0}, COUNT + 9)
    assert sum(added) == 9
    assert not any(each.stat().st_mode & 0o077 for each in tmp_path.rglob("*.features"))


def test_runs_at_the_same_time_share_the_work(added, tmp_path):
    def features(_):
        changes = {"model.name": "linear", "augment.flip": False, "data.cache": str(tmp_path)}
        stage = helpers.planned(helpers.tiny_config(changes), tmp_path / "unused")
        return helpers.inputs(stage).for_the_owner().train.read(np.arange(400))

    with concurrent.futures.ThreadPoolExecutor() as threads:
        first, second = threads.map(features, range(2))
    assert np.array_equal(first, second)
    assert sum(added) == 400 + 101
