"""Tramèr and Boneh's (2021) classifiers on scattering features: linear, or a small tanh CNN."""

import dataclasses

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.models import initializers, layers
from jax_privacy.models.architecture import BuiltIn
from jax_privacy.models.kernels import reference
from jax_privacy.models.model import Mode
from jax_privacy.models.networks import scattering

STATISTICS = f"scattering{layers.MEASURED}"
# Fixed factors that bring each order's coefficients to about 1, for images with a deviation of 1.
_ORDER_SCALES = (1, 10, 50)


@dataclasses.dataclass(frozen=True)
class ScatteringNet(BuiltIn):
    name = "scattering"
    head_settings = ("classifier", "feature_statistics")
    statistics_kinds = ("mean", "channel")
    features_have_weights = False
    head_is_transposed = True

    classifier: str
    fine_scale: bool
    group_norm: bool
    feature_statistics: str

    def smallest_side(self, channels: int) -> int:
        return 8

    def features(self, images: jax.Array, mode: Mode) -> jax.Array:
        x = self._normalise(scattering.scattering(images), scattering.ORDERS, group_size=3)
        if not self.fine_scale:
            return x
        count, rows, columns, _ = x.shape
        fine = scattering.fine_scattering(images)[:, : 2 * rows, : 2 * columns]
        # The square root evens out strong and weak edges.
        fine = jnp.sign(fine) * jnp.sqrt(jnp.abs(fine))
        fine = self._normalise(fine, (1, scattering.ANGLES), group_size=1)
        cells = fine.reshape(count, rows, 2, columns, -1).swapaxes(2, 3)
        return jnp.concatenate([x, cells.reshape(count, rows, columns, -1)], axis=-1)

    def head(self, x: jax.Array, mode: Mode, classes: int) -> jax.Array:
        x = self.prepared(x)
        if not self.has_linear_head:
            is_grey = x.shape[-1] < 3 * sum(scattering.ORDERS)
            x = _grey_cnn(x, mode) if is_grey else _colour_cnn(x, mode)
        return _wide_dense(x.reshape(len(x), -1), classes)

    @property
    def has_linear_head(self) -> bool:
        return self.classifier != "cnn"

    def prepared(self, features: jax.Array) -> jax.Array:
        if self.feature_statistics == "none":
            return features
        with layers.scope(STATISTICS):
            mean = hk.get_parameter("mean", features.shape[1:], init=initializers.ZEROS)
            scale = hk.get_parameter("scale", features.shape[1:], init=initializers.ONES)
        return jnp.asarray((features - mean[None]) * scale[None], features.dtype)

    def _normalise(self, x: jax.Array, orders: tuple[int, ...], group_size: int) -> jax.Array:
        if self.group_norm:
            return reference.group_norm(x, x.shape[-1] // group_size)
        scales = np.repeat(np.array(_ORDER_SCALES[: len(orders)], np.float32), orders)
        return x * np.tile(scales, x.shape[-1] // len(scales))[None, None, None]


def _wide_dense(x: jax.Array, classes: int) -> jax.Array:
    """Stored with the features last, so that each record's gradient is made in long rows."""
    start = initializers.uniform(x.shape[1] ** -0.5)
    with layers.scope("scattering/head"):
        w = hk.get_parameter("w", (classes, x.shape[1]), init=start)
        bias = hk.get_parameter("b", (classes,), init=start)
    return jnp.einsum("nf,cf->nc", x, w.astype(x.dtype)) + bias[None]


def _grey_cnn(x: jax.Array, mode: Mode) -> jax.Array:
    for number, (channels, stride) in enumerate(((16, 2), (32, 1))):
        x = layers.conv(x, f"scattering/conv_{number}", mode, channels, 3, stride, padding=1)
        x = jnp.tanh(x)
    return jnp.tanh(layers.dense(x.reshape(len(x), -1), "scattering/hidden", mode, 32))


def _colour_cnn(x: jax.Array, mode: Mode) -> jax.Array:
    x = jnp.tanh(layers.conv(x, "scattering/conv_0", mode, 64, 3))
    x = layers.max_pool(x, mode, 2, stride=2)
    return jnp.tanh(layers.conv(x, "scattering/conv_1", mode, 64, 3))
