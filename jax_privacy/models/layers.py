"""Haiku layers. Weights are stored in float32 and meet the activations in their precision."""

import contextlib
import math

import haiku as hk
import jax
import jax.numpy as jnp

from jax_privacy.models import initializers as init
from jax_privacy.models.kernels import Padding
from jax_privacy.models.model import Mode

# Weights under a scope that ends so are measured privately before training, and are never trained.
MEASURED = "/statistics"
FEATURE_MEAN, FEATURE_WHITENING = f"head{MEASURED}/mean", f"head{MEASURED}/whitening"
# A bias has the gradient of a feature that is always 1. Beside features of this length it takes
# little of a record's clipped norm, where beside those of length 1 it takes half.
_FEATURE_LENGTH = 4.0


def scope(name: str) -> contextlib.AbstractContextManager[None]:
    """Weights made in here have exactly this prefix, so that published names can be kept."""
    return hk.name_scope(hk.force_name(name))


def add(x: jax.Array, weight: jax.Array) -> jax.Array:
    return x + _broadcast(weight, x)


def multiply(x: jax.Array, weight: jax.Array) -> jax.Array:
    return x * _broadcast(weight, x)


def _broadcast(weight: jax.Array, like: jax.Array) -> jax.Array:
    # Narrowed before the broadcast, its gradient would be summed over every pixel in bfloat16.
    return jnp.broadcast_to(weight, like.shape).astype(like.dtype)


def standardised_conv(
    x: jax.Array,
    name: str,
    mode: Mode,
    channels: int,
    size: int,
    stride: int = 1,
    standardise: bool = True,
    groups: int = 1,
) -> jax.Array:
    """A SAME convolution whose filters each have mean 0 and length `gain`."""
    shape = (size, size, x.shape[-1] // groups, channels)
    fan_in = math.prod(shape[:-1])
    with scope(name):
        w = hk.get_parameter("w", shape, init=init.normal(fan_in**-0.5))
        bias = hk.get_parameter("bias", [channels], init=init.ZEROS)
        if standardise:
            gain = hk.get_parameter("gain", [channels], init=init.ONES)
            w = mode.backend.standardise(w, gain)
    if groups == 1:
        return add(mode.backend.convolve(x, w, stride, "SAME"), bias)
    pairs = zip(_pieces(x, groups), _pieces(w, groups), strict=True)
    return add(
        jnp.concatenate([mode.backend.convolve(*each, stride, "SAME") for each in pairs], -1), bias
    )


def _pieces(x: jax.Array, count: int) -> list[jax.Array]:
    size = x.shape[-1] // count
    return [x[..., start : start + size] for start in range(0, x.shape[-1], size)]


def conv(
    x: jax.Array,
    name: str,
    mode: Mode,
    channels: int,
    size: int,
    stride: int = 1,
    padding: Padding = "SAME",
) -> jax.Array:
    shape = (size, size, x.shape[-1], channels)
    start = init.uniform(math.prod(shape[:-1]) ** -0.5)
    with scope(name):
        w = hk.get_parameter("w", shape, init=start)
        bias = hk.get_parameter("b", [channels], init=start)
    return add(mode.backend.convolve(x, w, stride, padding), bias)


def dense(
    x: jax.Array, name: str, mode: Mode, features: int, weights: init.HostInitializer | None = None
) -> jax.Array:
    """With `weights` given the bias starts at zero; else both start uniform in ±1/√fan_in."""
    default = init.uniform(x.shape[-1] ** -0.5)
    factors = mode.take_factors(f"{name}/w")
    with scope(name):
        w = hk.get_parameter("w", (x.shape[-1], features), init=weights or default)
        bias = hk.get_parameter("b", [features], init=init.ZEROS if weights else default)
    rows, matmul = x.reshape(-1, x.shape[-1]), mode.backend.matmul
    y = matmul(rows, w.astype(x.dtype))
    if factors:
        # Through W + AB, each record would need a gradient the size of W.
        y += matmul(matmul(rows, factors[0].astype(x.dtype)), factors[1].astype(x.dtype))
    return add(y, bias).reshape(*x.shape[:-1], features)


def relu_group_norm(x: jax.Array, name: str, mode: Mode, groups: int = 16) -> jax.Array:
    with scope(name):
        scale = hk.get_parameter("scale", x.shape[-1:], init=init.ONES)
        offset = hk.get_parameter("offset", x.shape[-1:], init=init.ZEROS)
    return mode.backend.relu_group_norm(x, scale, offset, groups)


def max_pool(
    x: jax.Array, mode: Mode, size: int, stride: int, padding: Padding = "VALID"
) -> jax.Array:
    return mode.backend.max_pool(x, size, stride, padding)


def attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Softmax attention over (images, tokens, heads, channels).

    JAX's own transposes the tokens-by-tokens matrix and divides all of it. This only divides the
    result, which is smaller.
    """
    query, key, value = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value))
    logits = jnp.matmul(query, key.swapaxes(2, 3), preferred_element_type=jnp.float32)
    shares = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    mixed = jnp.matmul(shares.astype(value.dtype), value, preferred_element_type=jnp.float32)
    return (mixed / shares.sum(axis=-1, keepdims=True)).astype(value.dtype).swapaxes(1, 2)


def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU, by erf. JAX's own uses erfc, which costs several times as much."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def spatial_mean(x: jax.Array) -> jax.Array:
    return x.astype(jnp.float32).mean(axis=(1, 2))


def affine(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    return add(multiply(x, scale), bias)


def standardise_last_axis(x: jax.Array, epsilon: float = 1e-6) -> jax.Array:
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return (centred * jax.lax.rsqrt(variance + epsilon)).astype(x.dtype)


def prepared_features(features: jax.Array, normalise: bool, statistics: str) -> jax.Array:
    """Normalised to mean 0 and length 1, any backbone's features suit the same learning rate.

    They are vectors, or (images, places, channels), whose places share one whitening.
    """
    flat, channels = features.reshape(len(features), -1), features.shape[-1]
    size = flat.shape[1]
    if statistics != "none":
        # What is left after centring is small, so it needs float32.
        x = _unit(standardise_last_axis(flat.astype(jnp.float32)))
        with scope(f"head{MEASURED}"):
            x = _unit(x - hk.get_parameter("mean", (size,), init=init.ZEROS)[None])
            if statistics == "whiten":
                whitening = hk.get_parameter("whitening", (channels, channels), init=init.IDENTITY)
                x = _unit((x.reshape(-1, channels) @ whitening).reshape(x.shape))
        flat = (_FEATURE_LENGTH * x).astype(features.dtype)
    elif normalise:
        flat = standardise_last_axis(flat) * size**-0.5
    return flat.reshape(features.shape)


def _unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-12)
