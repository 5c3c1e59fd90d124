"""Against features that timm and transformers gave for the real weights. Skipped when offline."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

from jax_privacy.errors import UserError
from jax_privacy.models import pretrained
from jax_privacy.models.kernels import BACKENDS
from jax_privacy.models.model import Mode, Model
from jax_privacy.runtime.devices import compiler_options
from tests.backbones import save_nfnet, save_resnet

FIGURES = json.loads(Path(__file__).with_name("backbone_figures.json").read_text())
RANDOM_NFNET = "dm_nfnet_f0, on save_nfnet's random weights"


def features(name, side):
    images = np.random.RandomState(0).standard_normal((1, side, side, 3)).astype(np.float32)
    given, backend = pretrained.load(name), BACKENDS["winograd"]
    weights = given.architecture.adapted(given.weights, images.shape[1:])
    model = Model(given.architecture.features, images.shape[1:])
    # What is left over is a head at most.
    assert len(weights.keys() - model.shapes.keys()) in (0, 2)
    run = jax.jit(model.apply, static_argnums=2, compiler_options=compiler_options(backend, 1))
    return np.asarray(run(weights, images, Mode(backend=backend)))[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_features_match(name, tmp_path):
    figures = FIGURES[name]
    source = str(save_nfnet(tmp_path / "nfnet")) if name == RANDOM_NFNET else name
    try:
        found = features(source, figures.get("side", 112))
    except UserError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    assert found[figures["places"]] == pytest.approx(figures["values"], abs=1e-3)
    assert np.linalg.norm(found) == pytest.approx(figures["norm"], abs=1e-3)


def resnet_with(folder, **stated):
    save_resnet(folder)
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18", **stated}))
    return pretrained.load(str(folder))


INPUTS = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6], "input_size": [3, 96, 96]}


@pytest.mark.parametrize(
    "stated",
    [{"pretrained_cfg": INPUTS}, INPUTS, {"model_type": "timm_wrapper", "pretrained_cfg": INPUTS}],
    ids=["current", "older", "saved by transformers"],
)
def test_timms_preprocessing_is_found_in_each_layout(stated, tmp_path):
    given = resnet_with(tmp_path / "model", **stated)
    assert (given.statistics, given.image_size) == (((0.1, 0.2, 0.3), (0.4, 0.5, 0.6)), 96)


def test_arguments_that_change_a_timm_network_are_refused(tmp_path):
    assert resnet_with(tmp_path / "a", model_args={"drop_path_rate": 0.1}).architecture.depth == 18
    with pytest.raises(UserError, match="model_args act_layer,"):
        resnet_with(tmp_path / "b", model_args={"act_layer": "silu", "drop_rate": 0.1})
