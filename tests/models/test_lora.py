"""An adapted network against the plain one with merged weights."""

import jax
import numpy as np
import pytest

from jax_privacy.models.lora import Lora
from jax_privacy.models.model import Mode, Model
from jax_privacy.models.networks.backbones.transformers import ViT
from jax_privacy.models.networks.cnn import TanhCNN
from tests.helpers import flat

IMAGES = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)


def adapted(architecture):
    model = Model(architecture.network(3), IMAGES.shape[1:])
    lora, generator = Lora.of(model, model.shapes, 2), np.random.default_rng(0)
    weights, factors = (
        {name: generator.normal(0, 0.2, x.shape).astype("f") for name, x in each.items()}
        for each in (model.shapes, lora.initial_weights(0))
    )
    return model, lora, weights, factors


@pytest.mark.slow
@pytest.mark.parametrize("remat", [False, True])
@pytest.mark.parametrize("architecture", [ViT(2, 64, patch_size=4), TanhCNN()], ids=["vit", "cnn"])
def test_outputs_and_gradients_are_those_of_the_merged_weights(architecture, remat):
    model, lora, weights, factors = adapted(architecture)

    def apart(factors):
        return model.wrapped(lora.around).apply(weights | factors, IMAGES, Mode(remat=remat)).std()

    def merged(factors):
        return model.apply(lora.merged(weights | factors), IMAGES, Mode()).std()

    (ours, gradient), (plain, expected) = (
        jax.jit(jax.value_and_grad(each))(factors) for each in (apart, merged)
    )
    assert float(ours) == pytest.approx(float(plain), rel=1e-4)
    assert np.linalg.norm(flat(gradient) - flat(expected)) < 1e-4 * np.linalg.norm(flat(expected))


def test_no_record_has_a_gradient_the_size_of_a_dense_layer():
    model, lora, weights, factors = adapted(ViT(2, 64, patch_size=4))

    def loss(factors, image):
        return model.wrapped(lora.around).apply(weights | factors, image[None], Mode()).sum()

    program = jax.jit(jax.vmap(jax.grad(loss), (None, 0))).lower(factors, IMAGES).as_text()
    assert "<2x64x2xf32>" in program
    assert "<2x64x256xf32>" not in program
