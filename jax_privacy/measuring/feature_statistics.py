"""The privately measured constants that centre and scale a network's fixed features."""

from collections.abc import Callable, Iterator

import numpy as np

from jax_privacy import console
from jax_privacy.core.records import Batch, Records
from jax_privacy.models import layers
from jax_privacy.models.networks.scattering_nets import STATISTICS
from jax_privacy.core import statistics
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from jax_privacy.core.statistics import private_mean

# How many noisy means each choice of model.feature_statistics takes.
SUMS = {"mean": 1, "channel": 2, "whiten": 1}
# A block has at most this many records, and this many values: few enough to stay in a CPU's cache.
_BLOCK, _BLOCK_VALUES = 256, 2**18
_SMALLEST_VARIANCE = 0.02
# Whitening stops at this share of the mean eigenvalue, or of the largest that noise alone gives.
_SMALLEST_EIGENVALUE, _SHARE_OF_NOISE = 1.0, 0.5


def measure(kind: str, records: Records, plan: Plan, secret: Secret) -> dict[str, np.ndarray]:
    """'mean' centres every feature. 'channel' gives each channel mean 0 and variance 1."""
    console.say("Measuring the features' statistics, privately.")
    shape = records.shapes.inputs.shape[2:]
    if len(shape) < 3:
        return _for_a_linear_head(kind, records, plan, secret)

    def vectors(summary: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        for batch in _all_of(records, secret):
            yield np.einsum("rs,rsv->rv", batch.shares, summary(batch.inputs[:, :, 0]))

    # The features are built to be about 1 in size, which sets the bounds without a look at them.
    if kind == "mean":
        flat = vectors(lambda x: x.reshape(*x.shape[:2], -1))
        mean = private_mean(flat, float(np.sqrt(np.prod(shape))), plan, secret, 0).reshape(shape)
        scale = np.ones(shape)
    else:
        unit = float(np.sqrt(shape[-1]))
        mean = private_mean(vectors(lambda x: x.mean(axis=(2, 3))), 1.5 * unit, plan, secret, 0)
        square = private_mean(
            vectors(lambda x: (x * x).mean(axis=(2, 3))), 3 * unit, plan, secret, 1
        )
        scale = np.maximum(square - mean**2, _SMALLEST_VARIANCE) ** -0.5
    found = {f"{STATISTICS}/mean": mean, f"{STATISTICS}/scale": scale}
    return {name: np.broadcast_to(value, shape).astype(np.float32) for name, value in found.items()}


def _for_a_linear_head(
    kind: str, records: Records, plan: Plan, secret: Secret
) -> dict[str, np.ndarray]:
    """The constants of `layers.prepared_features`, measured on what it gives them."""
    size = records.shapes.inputs.shape[-1]

    def directions(batch: Batch) -> np.ndarray:
        features = batch.inputs[:, :, 0].reshape(*batch.shares.shape, -1).astype(np.float64)
        return _unit(features - features.mean(axis=-1, keepdims=True))

    means = (np.einsum("rs,rsv->rv", x.shares, directions(x)) for x in _all_of(records, secret))
    mean = private_mean(means, 1.0, plan, secret, 0)
    found = {layers.FEATURE_MEAN: mean}
    if kind == "whiten":
        blocks = (
            np.sqrt(batch.shares)[..., None] * _unit(directions(batch) - mean)
            for batch in _all_of(records, secret)
        )
        rows = (block.reshape(len(block), -1, size) for block in blocks)
        values, vectors = np.linalg.eigh(statistics.private_second_moment(rows, plan, secret))
        sigma = statistics.noise_multiplier(plan, statistics.COVARIANCE)
        of_noise = sigma * np.sqrt(2 * size) / plan.num_examples
        least = max(_SHARE_OF_NOISE * of_noise, _SMALLEST_EIGENVALUE / size)
        found[layers.FEATURE_WHITENING] = (
            vectors * np.maximum(values / least, 1) ** -0.5 @ vectors.T
        )
    return {name: value.astype(np.float32) for name, value in found.items()}


def _all_of(records: Records, secret: Secret) -> Iterator[Batch]:
    keys = secret.record_keys(-1, np.arange(len(records)))
    count = min(max(_BLOCK_VALUES // records.shapes.inputs.size, 1), _BLOCK)
    for start in range(0, len(records), count):
        indices = np.arange(start, min(start + count, len(records)))
        yield records.read(indices, keys[indices], len(indices))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
