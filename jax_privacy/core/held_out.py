"""One noisy sum over the held-out records, which costs the training nothing.

Each held-out record is put through the run's own events: sampled as often, and under as much noise,
as a training record is. A record is on one side only, so the plan's ε holds for it either way, and
so does every total. The sums of those events are averaged, each by its precision.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from jax_privacy.core.accounting import Event
from jax_privacy.data.split import Split
from jax_privacy.errors import RunError

SCORES = "held-out scores"


class Noise(NamedTuple):
    # Of each entry of the sum.
    deviation: float
    # Of the weight that sampling gives a record, whose mean is 1.
    weight_variance: float


def noise_of(events: Sequence[Event]) -> Noise:
    rates, steps, precisions = _columns(events)
    shares = precisions / precisions.sum()
    return Noise(float(precisions.sum() ** -0.5), float(shares**2 @ ((1 / rates - 1) / steps)))


def noisy_sum(
    vectors: scipy.sparse.csr_array,
    records: np.ndarray,
    events: Sequence[Event],
    generator: np.random.Generator,
) -> np.ndarray:
    """`vectors` has a row for each image. A record has the mean of its own, cut to length 1."""
    sizes = np.bincount(records)
    places = records, np.arange(len(records))
    means = scipy.sparse.csr_array((1 / sizes[records], places), (len(sizes), len(records)))
    rows = means @ vectors.astype(np.float64)
    rows.data[~np.isfinite(rows.data)] = 0
    lengths = np.sqrt(rows.multiply(rows).sum(axis=1))
    rates, steps, precisions = _columns(events)
    noise = noise_of(events).deviation * generator.standard_normal(vectors.shape[1])
    turns = generator.binomial(steps, rates, (len(sizes), len(steps)))
    weights = turns / (steps * rates) @ (precisions / precisions.sum())
    return np.asarray(weights / np.maximum(lengths, 1) @ rows + noise)


def records_of(held_out: Split, train: Split) -> np.ndarray:
    """The record that each image belongs to. Copies of an image are one, as in training."""
    if {*held_out.record_ids} & {*train.record_ids}:
        raise RunError("A record is both trained on and held out, so no scores are released.")
    return np.unique(held_out.record_ids, return_inverse=True)[1]


def _columns(events: Sequence[Event]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rates, sigmas, steps = np.array(
        [(x.sampling_rate, x.noise_multiplier, x.steps) for x in events if x.steps]
    ).T
    return rates, steps.astype(np.int64), steps * (rates / sigmas) ** 2
