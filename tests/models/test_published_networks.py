"""Against figures that the authors' networks gave in float64, on weights made from their names."""

import dataclasses
import json
import zlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jax_privacy.models.kernels import BACKENDS, XLA
from jax_privacy.models.model import Mode, Model
from jax_privacy.models.networks.cnn import TanhCNN
from jax_privacy.models.networks.nf_resnet import NFResNet
from jax_privacy.models.networks.scattering import scattering
from jax_privacy.models.networks.wide_resnet import WideResNet
from jax_privacy.runtime.devices import compiler_options

# No hardware estimate of rsqrt, and no library fusions, whose order of summing varies by CPU.
PORTABLE_ROUNDING = {
    "xla_cpu_enable_platform_dependent_math": False,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


def fixed(name, shape):
    z = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if name.endswith("/w"):
        z = z / np.sqrt(np.prod(shape[:-1]))
    elif name != "images":
        z = 0.1 * z + name.endswith(("gain", "scale"))
    return np.asarray(z, np.float32)


def on_fixed_weights(network, name):
    figures = json.loads(Path(__file__).with_name(f"{name}_figures.json").read_text())
    shape = (figures["image_size"], figures["image_size"], 3)
    model = Model(network, shape)
    weights = {name: fixed(name, like.shape) for name, like in model.shapes.items()}
    assert sum(each.size for each in weights.values()) == figures["num_parameters"]
    return figures, model, weights, fixed("images", (2, *shape))


def loss_and_gradients(model, mode):
    def loss(weights, images):
        logits = model.apply(weights, images, mode)
        return -jax.nn.log_softmax(logits)[:, 3].mean(), logits

    return jax.value_and_grad(loss, has_aux=True)


def length(x):
    return np.linalg.norm(np.ravel(x))


@pytest.mark.slow
@pytest.mark.parametrize("conv", BACKENDS)
def test_wrn_16_4(conv):
    figures, model, weights, images = on_fixed_weights(WideResNet(16, 4).network(10), "wrn_16_4")
    # Two of the reference's ReLU inputs are within rounding of zero, and the side that one falls
    # on moves a norm by 1.6%. Without this, the verdict would depend on the host's CPU.
    options = {**compiler_options(BACKENDS[conv], 1), **PORTABLE_ROUNDING}
    run = jax.jit(loss_and_gradients(model, Mode(backend=BACKENDS[conv])), compiler_options=options)
    (value, logits), gradients = run(weights, images)
    assert_allclose(logits, figures["logits"], atol=1e-4, rtol=0)
    assert value == pytest.approx(figures["loss"], abs=1e-4)
    norms = {name: length(each) for name, each in gradients.items()}
    assert np.linalg.norm(list(norms.values())) == pytest.approx(figures["gradient_norm"], rel=0.01)
    assert norms == pytest.approx(figures["gradient_norms"], rel=0.01)


def in_float64(relu_inputs):
    """The plain layers, with nothing narrowed. They add each ReLU's input to `relu_inputs`."""

    def relu_group_norm(x, scale, offset, groups):
        if not any(x is seen for seen in relu_inputs):
            relu_inputs.append(x)
        grouped = jnp.maximum(x, 0).reshape(len(x), -1, groups, x.shape[-1] // groups)
        y = jax.nn.standardize(grouped, axis=(1, 3), epsilon=1e-5).reshape(x.shape)
        return y * scale[None, None, None] + offset[None, None, None]

    backend = dataclasses.replace(XLA, relu_group_norm=relu_group_norm)
    return Mode(backend=backend, precision="float64")


def into_widest_gap(values):
    """The small shift that leaves zero furthest from all of `values`."""
    edges = np.sort([-0.02, *values[np.abs(values) < 0.02], 0.02])
    widest = np.diff(edges).argmax()
    return -edges[widest : widest + 2].mean()


@pytest.fixture(scope="module")
def clear_of_zero():
    """The published input, with biases shifted so that no rounding can flip a ReLU."""
    figures, model, weights, images = on_fixed_weights(WideResNet(16, 4).network(10), "wrn_16_4")
    blocks = [f"Block_{g}Conv_{b}_{half}" for g in (1, 2, 3) for b in (0, 1) for half in (0, 1)]

    @jax.jit
    def relu_inputs(weights):
        model.apply(weights, images, in_float64(found := []))
        return found

    def widened():
        return {name: each.astype(np.float64) for name, each in weights.items()}

    with jax.enable_x64():
        exact = jax.jit(loss_and_gradients(model, in_float64([])))
        norms = {name: length(each) for name, each in exact(widened(), images)[1].items()}
        assert norms == pytest.approx(figures["gradient_norms"], rel=1e-4), "it is the authors'"
        for index, layer in enumerate(["First_conv", *blocks]):
            x = np.asarray(relu_inputs(widened())[index])
            shifts = [into_widest_gap(channel) for channel in x.reshape(-1, x.shape[-1]).T]
            weights[f"wide_res_net/{layer}/bias"] += shifts
        assert min(np.abs(x).min() for x in relu_inputs(widened())) > 5e-4
        return model, weights, images, jax.device_get(exact(widened(), images))


@pytest.mark.slow
@pytest.mark.parametrize("conv", BACKENDS)
def test_wrn_16_4_as_training_compiles_it(conv, clear_of_zero, optimised):
    model, weights, images, ((_, exact_logits), exact) = clear_of_zero
    options = compiler_options(BACKENDS[conv], 4)
    of_records = jax.vmap(loss_and_gradients(model, Mode(backend=BACKENDS[conv])), (None, 0))
    run = jax.jit(of_records, compiler_options=options)
    (_, logits), gradients = jax.device_get(run(weights, images[:, None]))
    assert_allclose(logits[:, 0], exact_logits, atol=1e-4, rtol=0)
    errors = {name: length(gradients[name].mean(0) - x) / length(x) for name, x in exact.items()}
    assert max(errors.values()) < 1e-4, errors


@pytest.mark.slow
@pytest.mark.parametrize("conv", ["winograd", "xla", "cudnn"])
def test_nf_resnet_50(conv):
    figures, model, weights, images = on_fixed_weights(NFResNet().network(10), "nf_resnet_50")
    run = jax.jit(
        model.apply, static_argnums=2, compiler_options=compiler_options(BACKENDS[conv], 1)
    )
    assert_allclose(
        run(weights, images, Mode(backend=BACKENDS[conv])), figures["logits"], atol=1e-4, rtol=0
    )
    assert model.is_random, "stochastic depth is on in training"


@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 32, 3), (18, 23, 1)])
def test_scattering_matches_kymatio(shape):
    """Kymatio 0.3.0's coefficients, as a fixed random mixture over each channel's pixels."""
    figures = json.loads(Path(__file__).with_name("scattering_figures.json").read_text())
    (found,) = jax.jit(scattering)(np.random.RandomState(0).standard_normal((1, *shape)))
    mixture = np.random.RandomState(1).dirichlet(np.ones(found[..., 0].size))
    assert_allclose(
        mixture @ found.reshape(len(mixture), -1), figures[str(shape)], rtol=2e-4, atol=2e-5
    )


@pytest.mark.parametrize(
    ("network", "shape", "count"),
    [
        (WideResNet(40, 4).network(10), (32, 32, 3), 8_961_306),
        (WideResNet(28, 10).network(10), (32, 32, 3), 36_500_378),
        (NFResNet().network(1000), (224, 224, 3), 25_557_048),
        (TanhCNN().network(10), (28, 28, 1), 26_010),
        (TanhCNN().network(10), (32, 32, 3), 550_570),
    ],
)
def test_published_sizes(network, shape, count):
    assert sum(like.size for like in Model(network, shape).shapes.values()) == count


def test_the_wrn_starts_with_variance_one_over_fan_in():
    model = Model(WideResNet(10, 4).network(100), (8, 8, 3))
    weights = model.initial_weights(0)
    conv, head = weights["wide_res_net/Block_3Conv_0_1/w"], weights["wide_res_net/Softmax/w"]
    assert conv.var() * 9 * 256 == pytest.approx(1, abs=0.02)
    assert head.var() * 256 == pytest.approx(1, abs=0.03)
    assert np.abs(head).max() < 2.28 / 16
    assert (model.initial_weights(0)["wide_res_net/Softmax/w"] == head).all()
    assert (model.initial_weights(1)["wide_res_net/Softmax/w"] != head).any()


def test_the_wrn_switches_remove_their_weights():
    def kinds(**switches):
        names = Model(WideResNet(10, 1, **switches).network(10), (8, 8, 3)).shapes
        return {name.rpartition("/")[2] for name in names}

    assert kinds() - kinds(group_norm=False) == {"scale", "offset"}
    assert kinds() - kinds(weight_standardisation=False) == {"gain"}
