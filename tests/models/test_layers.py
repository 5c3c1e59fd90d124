"""Each fast layer against the plain one, in its value and in each record's gradients."""

import functools
import itertools

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jax_privacy.errors import UserError
from jax_privacy.models import layers
from jax_privacy.models.kernels import BACKENDS, FORWARD, filter_gradients, reference
from jax_privacy.models.kernels.gpu import cudnn_with
from jax_privacy.models.model import Mode, Model
from jax_privacy.runtime.devices import compiler_options
from jax_privacy.settings.schema import CONV_PATHS

FAST = [name for name in BACKENDS if name != "xla"]
# Also the cudnn path with one method for every layer's filter gradients.
CONVOLUTIONS = BACKENDS | {
    f"cudnn, {method}": cudnn_with(lambda _, method=method: method)
    for method in ("tiled", "product")
}
FAST_CONVOLUTIONS = [name for name in CONVOLUTIONS if name != "xla"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same_layer(fast, plain, x, *weights, tolerance=5e-5):
    def per_record(layer):
        def one(x):
            y, backward = jax.vjp(layer, x, *weights)
            return y, *backward(normal(*y.shape, seed=9).astype(y.dtype))

        return jax.jit(jax.vmap(one))(x)

    for ours, theirs in zip(per_record(fast), per_record(plain), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = np.float32(ours), np.float32(theirs)
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


@pytest.mark.slow
@pytest.mark.parametrize("path", FAST_CONVOLUTIONS)
@pytest.mark.parametrize(
    ("images", "filters", "stride", "padding"),
    [
        ((4, 12, 16, 16), (3, 3, 16, 32), 1, "SAME"),
        ((1, 8, 8, 32), (3, 3, 32, 16), 1, 1),
        ((9, 7, 5, 16), (3, 3, 16, 16), 1, "SAME"),
        ((2, 8, 8, 16), (3, 3, 16, 16), 1, "VALID"),
        ((2, 8, 7, 16), (3, 3, 16, 16), 2, "SAME"),
        ((2, 9, 8, 16), (3, 3, 16, 16), 2, 1),
        ((2, 7, 8, 16), (1, 1, 16, 8), 2, "SAME"),
        ((2, 7, 8, 5), (1, 1, 5, 3), 2, 1),
        ((1, 28, 28, 1), (8, 8, 1, 16), 2, 2),
        ((1, 12, 12, 16), (4, 4, 16, 32), 2, "VALID"),
        ((2, 17, 16, 3), (7, 7, 3, 8), 2, "SAME"),
    ],
)
def test_convolution_paths_match_xla(path, images, filters, stride, padding):
    assert_same_layer(
        lambda x, w: CONVOLUTIONS[path].convolve(x, w, stride, padding),
        lambda x, w: reference.convolve(x, w, stride, padding),
        normal(2, *images),
        normal(*filters, seed=1),
    )


@pytest.mark.parametrize("side", [1, 2, 3, 4])
@pytest.mark.parametrize(("window", "stride"), [(1, 2), (3, 1), (3, 2)])
def test_the_forward_path_matches_xla_around_the_size_of_its_window(side, window, stride):
    given = normal(2, side, side + 1, 16), normal(window, window, 16, 8, seed=1)
    found, expected = (x.convolve(*given, stride, window // 2) for x in (FORWARD, reference))
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("path", FAST_CONVOLUTIONS)
def test_convolution_paths_match_xla_in_bfloat16(path):
    assert_same_layer(
        lambda x, w: CONVOLUTIONS[path].convolve(x, w, 1, "SAME"),
        lambda x, w: reference.convolve(x, w, 1, "SAME"),
        normal(2, 8, 8, 8, 16).astype(jnp.bfloat16),
        normal(3, 3, 16, 16, seed=1),
        tolerance=0.005,
    )


@pytest.mark.parametrize("path", FAST_CONVOLUTIONS)
@pytest.mark.parametrize("filter_axis", [None, 0], ids=["shared filters", "mapped filters"])
def test_convolution_paths_match_xla_under_a_second_vmap(path, filter_axis):
    """As in a network with dropout, which is mapped over a record's views."""

    def of_views(convolve):
        return jax.vmap(lambda x, w: convolve(x, w, 2, "SAME"), (0, filter_axis))

    filters = normal(3, 3, 3, 4, 8, seed=1)
    assert_same_layer(
        of_views(CONVOLUTIONS[path].convolve),
        of_views(reference.convolve),
        normal(2, 3, 2, 6, 6, 4),
        filters[0] if filter_axis is None else filters,
    )


@pytest.mark.parametrize("path", CONVOLUTIONS)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_record_that_overflows_leaves_its_neighbours_gradients_alone(path, stride):
    def one(x, dy):
        convolve = functools.partial(CONVOLUTIONS[path].convolve, stride=stride, padding="SAME")
        y, backward = jax.vjp(convolve, x, normal(3, 3, 16, 16, seed=1))
        return y, *backward(dy)

    run = jax.jit(jax.vmap(one), compiler_options=compiler_options(CONVOLUTIONS[path], 1))
    usual = normal(3, 2, 8, 8, 16), normal(3, 2, 8 // stride, 8 // stride, 16, seed=2)
    for spoiled, value in itertools.product([(0,), (1,), (0, 1)], [np.nan, np.inf, 3e38]):
        inputs = [each.copy() for each in usual]
        for which in spoiled:
            inputs[which][1] = value
        found = run(*inputs)
        assert not np.isfinite(found[2][1]).all()
        for theirs, expected in zip(found, run(*usual), strict=True):
            np.testing.assert_array_equal(theirs[::2], expected[::2])


@pytest.mark.parametrize("method", filter_gradients.METHODS)
@pytest.mark.parametrize(
    ("filters", "stride"), [((3, 3, 160, 136), 1), ((3, 3, 5, 257), 2), ((1, 1, 256, 24), 2)]
)
def test_each_method_takes_any_number_of_channels(method, filters, stride):
    assert_same_layer(
        lambda x, w: cudnn_with(lambda _: method).convolve(x, w, stride, "SAME"),
        lambda x, w: reference.convolve(x, w, stride, "SAME"),
        normal(3, 2, 4, 3, filters[2]),
        normal(*filters, seed=1),
    )


def test_the_setting_offers_every_backend():
    assert set(CONV_PATHS) == {"auto", *BACKENDS}


def test_winograd_asks_for_full_precision_in_all_three_products():
    def loss(x, w):
        return jnp.sum(BACKENDS["winograd"].convolve(x, w, 1, "SAME") ** 2)

    program = jax.jit(jax.grad(loss, (0, 1))).lower(normal(4, 8, 8, 16), normal(3, 3, 16, 16))
    products = [line for line in program.as_text().splitlines() if "dot_general" in line]
    assert ["precision = [HIGHEST, HIGHEST]" in line for line in products] == [True] * 3


@pytest.mark.parametrize(("channels", "shift"), [(16, 0), (64, 3), (32, -10)])
@pytest.mark.parametrize("path", FAST)
def test_fused_group_norm_matches_plain(path, channels, shift):
    assert_same_layer(
        lambda *inputs: BACKENDS[path].relu_group_norm(*inputs, 16),
        lambda *inputs: reference.relu_group_norm(*inputs, 16),
        normal(2, 3, 5, 6, channels) + shift,
        normal(channels, seed=1),
        normal(channels, seed=2),
    )


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 1, "VALID"), (2, 2, "VALID"), (3, 2, "SAME")]
)
@pytest.mark.parametrize("path", FAST)
def test_max_pool_matches_xla_even_with_ties(path, size, stride, padding):
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    assert_same_layer(
        lambda x: BACKENDS[path].max_pool(x, size, stride, padding),
        lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, strides, padding),
        normal(2, 2, 7, 8, 3).round(),
    )


@pytest.mark.parametrize("path", FAST)
@pytest.mark.parametrize("spread", [1, 1e-4], ids=["usual", "below the floor"])
def test_fused_standardisation_matches_plain(path, spread):
    assert_same_layer(
        BACKENDS[path].standardise,
        reference.standardise,
        spread * normal(2, 3, 3, 5, 8),
        normal(8, seed=1),
    )


def test_batch_norm_is_refused_with_the_reason():
    def network(images, mode):
        return hk.BatchNorm(True, True, 0.9)(images, is_training=True).mean(axis=(1, 2))

    with pytest.raises(UserError, match=r"mutable state \(batch_norm.*void the guarantee"):
        Model(network, (4, 4, 3)).initial_weights(0)


@pytest.mark.slow
def test_dropout_follows_each_images_own_key():
    def network(images, mode):
        x = layers.dense(images.reshape(len(images), -1), "ours", mode, 64)
        return hk.Linear(3)(hk.dropout(hk.next_rng_key(), 0.5, x) if mode.training else x)

    model = Model(network, (2, 2, 1))
    weights, images = model.initial_weights(0), np.ones((3, 2, 2, 1), np.float32)
    keys = jax.random.split(jax.random.key(0), 3)
    together = model.apply(weights, images, Mode(training=True), keys)
    assert_allclose(
        model.apply(weights, images[2:], Mode(training=True), keys[2:]), together[2:], 1e-5
    )
    assert not np.allclose(together[0], together[1])
    assert np.ptp(model.apply(weights, images, Mode()), axis=0).max() < 1e-6


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 5e-5), (jnp.bfloat16, 3e-2)])
@pytest.mark.parametrize("queries", [1, 7])
def test_attention_matches_jaxs_own(dtype, tolerance, queries):
    query = 3 * normal(2, 3, queries, 2, 64)
    key, value = (normal(3, 7, 2, 64, seed=seed) for seed in (1, 2))

    def plain(*arrays):
        wide = (x.astype(jnp.float32) for x in arrays)
        return jax.nn.dot_product_attention(*wide).astype(dtype)

    arrays = (x.astype(dtype) for x in (query, key, value))
    assert_same_layer(layers.attend, plain, *arrays, tolerance=tolerance)


def test_attention_takes_logits_whose_exponentials_overflow():
    query, key, value = (30 * normal(1, 5, 1, 64, seed=seed) for seed in range(3))
    expected = jax.nn.dot_product_attention(query, key, value)
    assert_allclose(layers.attend(query, key, value), expected, rtol=1e-4, equal_nan=False)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 5e-6), (jnp.bfloat16, 1e-2)])
def test_gelu_matches_jaxs_own(dtype, tolerance):
    plain = functools.partial(jax.nn.gelu, approximate=False)
    assert_same_layer(layers.gelu, plain, (4 * normal(2, 500)).astype(dtype), tolerance=tolerance)
