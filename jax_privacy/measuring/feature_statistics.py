"""The privately measured constants that centre and scale a network's fixed features."""

from collections.abc import Callable

import numpy as np

from jax_privacy import console
from jax_privacy.core import statistics
from jax_privacy.core.gate import Gate, OfRecords
from jax_privacy.data.batch import Batch
from jax_privacy.models import layers
from jax_privacy.models.networks.scattering_nets import STATISTICS

# How many noisy means each choice of model.feature_statistics takes.
SUMS = {"mean": 1, "channel": 2, "whiten": 1}
_SMALLEST_VARIANCE = 0.02
# Whitening stops at this share of the mean eigenvalue, or of the largest that noise alone gives.
_SMALLEST_EIGENVALUE, _SHARE_OF_NOISE = 1.0, 0.5


def measure(kind: str, gate: Gate) -> dict[str, np.ndarray]:
    """'mean' centres every feature. 'channel' gives each channel mean 0 and variance 1."""
    console.say("Measuring the features' statistics, privately.")
    shape = gate.record_shapes.inputs.shape[2:]
    if len(shape) < 3:
        return _for_a_linear_head(kind, gate, shape[-1])

    def mean_of(summary: Callable[[np.ndarray], np.ndarray], bound: float, step: int) -> np.ndarray:
        return _mean(gate, lambda batch: summary(batch.inputs[:, :, 0]), bound, step)

    # The features are built to be about 1 in size, which sets the bounds without a look at them.
    if kind == "mean":
        bound = float(np.sqrt(np.prod(shape)))
        mean = mean_of(lambda x: x.reshape(*x.shape[:2], -1), bound, 0).reshape(shape)
        scale = np.ones(shape)
    else:
        unit = float(np.sqrt(shape[-1]))
        mean = mean_of(lambda x: x.mean(axis=(2, 3)), 1.5 * unit, 0)
        square = mean_of(lambda x: (x * x).mean(axis=(2, 3)), 3 * unit, 1)
        scale = np.maximum(square - mean**2, _SMALLEST_VARIANCE) ** -0.5
    found = {f"{STATISTICS}/mean": mean, f"{STATISTICS}/scale": scale}
    return {name: np.broadcast_to(value, shape).astype(np.float32) for name, value in found.items()}


def _for_a_linear_head(kind: str, gate: Gate, size: int) -> dict[str, np.ndarray]:
    """The constants of `layers.prepared_features`, measured on what it gives them."""

    def directions(batch: Batch) -> np.ndarray:
        features = batch.inputs[:, :, 0].reshape(*batch.shares.shape, -1).astype(np.float64)
        return _unit(features - features.mean(axis=-1, keepdims=True))

    def centred(batch: Batch) -> np.ndarray:
        """The places of an image are alike, so one that its record's key picks stands for all."""
        rows = (directions(batch) - mean).reshape(*batch.shares.shape, -1, size)
        picked = rows[np.arange(len(rows)), :, batch.keys[:, 0] % rows.shape[2]]
        return np.asarray(np.sqrt(batch.shares)[..., None] * _unit(picked))

    mean, count = _mean(gate, directions, 1.0, 0), gate.plan.num_examples
    found = {layers.FEATURE_MEAN: mean}
    if kind == "whiten":
        values, vectors = np.linalg.eigh(gate.second_moment(statistics.COVARIANCE, centred) / count)
        of_noise = gate.deviation(statistics.COVARIANCE) * np.sqrt(2 * size) / count
        least = max(_SHARE_OF_NOISE * of_noise, _SMALLEST_EIGENVALUE / size)
        found[layers.FEATURE_WHITENING] = (
            vectors * np.maximum(values / least, 1) ** -0.5 @ vectors.T
        )
    return {name: value.astype(np.float32) for name, value in found.items()}


def _mean(gate: Gate, of_slots: OfRecords, bound: float, step: int) -> np.ndarray:
    """The noisy mean over the records of their images' vectors."""

    def vectors(batch: Batch) -> np.ndarray:
        return np.asarray(np.einsum("rs,rsv->rv", batch.shares, of_slots(batch)))

    return gate.sum_of_records(statistics.MEANS, step, vectors, bound) / gate.plan.num_examples


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
