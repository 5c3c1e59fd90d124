"""Large photographs are decoded once."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import jax_privacy
from jax_privacy.data.images import decoding
from tests import helpers, own


@pytest.fixture
def decodes(here, monkeypatch):
    for number in range(12):
        helpers.save_image(here / "large" / "ab"[number % 2] / f"{number}.jpg", number, (60, 80))
    calls, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: calls.append(1) or decode(*given))
    return calls


@pytest.mark.slow
def test_training_and_predicting_decode_each_once_and_learn_the_same(
    here, decodes, command, monkeypatch
):
    config = own.config({"data.path": "large", "data.image_size": 8, "privacy.seed": 0})
    config.data.classes = "a", "b"
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))
    jax_privacy.train(config, "kept")
    assert len(decodes) == 12 + 1, "the first also tells whether they are volumes"
    assert command("predict", "--config=own.py", "--model=kept", "large").status == 0
    assert len(decodes) == 25

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    jax_privacy.train(config, "full_disk")
    assert len(decodes) > 50
    np.testing.assert_equal(helpers.weights(here / "kept"), helpers.weights(here / "full_disk"))
    names = [{path.name for path in here.glob(f"{run}/private/*")} for run in ("kept", "full_disk")]
    assert names[0] == names[1]
