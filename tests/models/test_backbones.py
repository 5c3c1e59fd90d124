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

IMAGES = np.random.RandomState(0).standard_normal((1, 112, 112, 3)).astype(np.float32)


def features(name, conv):
    given = pretrained.load(name)
    shape = IMAGES.shape[1:]
    weights = given.architecture.adapted(given.weights, shape)
    apply = Model(given.architecture.features, shape).apply
    run = jax.jit(apply, static_argnums=2, compiler_options=compiler_options(BACKENDS[conv], 1))
    return np.asarray(run(weights, IMAGES, Mode(backend=BACKENDS[conv])))[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small"]
)
def test_features_match(name):
    figures = json.loads(Path(__file__).with_name("backbone_figures.json").read_text())[name]
    try:
        found = features(name, "winograd")
    except UserError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    assert found[figures["places"]] == pytest.approx(figures["values"], abs=1e-3)
    assert np.linalg.norm(found) == pytest.approx(figures["norm"], abs=1e-3)
