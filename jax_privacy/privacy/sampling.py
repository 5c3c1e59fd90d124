"""Which records join an update, and the randomness that each brings to it."""

import numpy as np

from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.secret import Secret


def poisson_sample(plan: Plan, secret: Secret, step: int, records: int) -> np.ndarray:
    """Indices below `records`, each included independently with probability exactly B/N."""
    plan.require_step(step)
    tickets = secret.generator("sampling", step).integers(plan.num_examples, size=records)
    return np.flatnonzero(tickets < plan.batch_size)


def record_keys(secret: Secret, step: int, indices: np.ndarray) -> np.ndarray:
    """64 bits for each record's views and dropout, the same whoever else is in the batch."""
    shape = (indices.max(initial=0) + 1, 2)
    return secret.generator("views", step).integers(2**32, size=shape, dtype=np.uint32)[indices]
