"""The privately measured constants that centre and scale a network's fixed features."""

from collections.abc import Callable, Iterator

import numpy as np

from jax_privacy.data.records import Records
from jax_privacy.models.networks.scattering_nets import STATISTICS
from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.secret import Secret
from jax_privacy.privacy.statistics import private_mean

# How many noisy sums each choice of model.feature_statistics takes.
SUMS = {"mean": 1, "channel": 2}
_BLOCK = 256
_SMALLEST_VARIANCE = 0.02


def measure(kind: str, records: Records, plan: Plan, secret: Secret) -> dict[str, np.ndarray]:
    """'mean' centres every feature. 'channel' gives each channel mean 0 and variance 1."""
    shape = records.shapes.inputs.shape[2:]
    keys = secret.record_keys(-1, np.arange(len(records)))

    def vectors(summary: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        for start in range(0, len(records), _BLOCK):
            indices = np.arange(start, min(start + _BLOCK, len(records)))
            batch = records.read(indices, keys[indices], len(indices))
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
