"""What every built-in network must do. It is only traced, so nothing is compiled."""

import dataclasses
import json

import jax
import pytest

from jax_privacy import UserError, base_config
from jax_privacy.models import registry
from jax_privacy.models.kernels import CUDNN, reference
from jax_privacy.models.model import Mode, Model

SETTINGS = {**base_config().model.to_dict(), "depth": 10, "width": 1}
# Where the settings above make no network.
OWN_SETTINGS = {
    "resnet": {"depth": 18},
    "dinov2": {"depth": 1, "width": 64},
    "vit": {"depth": 1, "width": 64, "patch_size": 7},
    "nfnet": {"depth": 1, "width": 16},
}
OTHER_VALUES = {"classifier": "cnn", "feature_statistics": "mean", "normalise_features": True}
SHAPE = (28, 28, 3)


@pytest.fixture(params=registry.NETWORKS)
def architecture(request):
    name = request.param
    return registry.from_settings({**SETTINGS, **OWN_SETTINGS.get(name, {}), "name": name})


def test_it_is_stored_and_read_back_as_settings_of_the_config(architecture):
    stored = json.loads(json.dumps(architecture.as_json()))
    assert architecture.hub_models or stored.keys() <= SETTINGS.keys()
    assert registry.from_settings(stored) == architecture


def test_it_gives_logits_through_a_head_whose_weights_are_its_own(architecture):
    whole, features = Model(architecture.network(3), SHAPE), Model(architecture.features, SHAPE)
    head = Model(lambda x, mode: architecture.head(x, mode, 3), features.output_shape)
    assert whole.output_shape == head.output_shape == (3,)
    assert sorted(whole.shapes) == sorted([*features.shapes, *head.shapes])
    assert set(whole.head_names) <= head.shapes.keys()
    assert bool(features.shapes) == architecture.features_have_weights


def test_it_brings_no_optimization_barrier_of_its_own_to_a_gpu(architecture):
    model = Model(architecture.network(3), SHAPE)
    mode = Mode(backend=dataclasses.replace(CUDNN, convolve=reference.convolve))
    images = jax.ShapeDtypeStruct((2, *SHAPE), "float32")
    traced = jax.make_jaxpr(lambda weights, x: model.apply(weights, x, mode))(model.shapes, images)
    assert "optimization_barrier" not in str(traced)


def test_cached_features_are_known_by_every_setting_but_the_heads(architecture):
    other = dataclasses.replace(
        architecture, **{name: OTHER_VALUES[name] for name in architecture.head_settings}
    )
    assert other.features_as_json() == architecture.features_as_json()
    if other != architecture:
        first, second = (Model(each.features, SHAPE) for each in (architecture, other))
        assert (first.shapes, first.output_shape) == (second.shapes, second.output_shape)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_smallest_images_that_it_accepts_work(architecture, channels):
    for side in range(1, 29):
        try:
            architecture.require_input((side, side, channels))
            break
        except UserError as error:
            message = str(error)
        assert "data.image_size" in message
    model = Model(architecture.network(2), (side, side, channels))
    assert all(like.size for like in model.shapes.values())


def test_it_claims_no_published_weights_but_its_own(architecture):
    weights = Model(architecture.network(3), SHAPE).shapes
    claims = [kind.from_checkpoint(weights) for kind in registry.NETWORKS.values()]
    assert {each for each in claims if each} <= {architecture}
    assert architecture.from_hub_config({"model_type": "bert"}) is None
