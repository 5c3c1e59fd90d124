"""The Gaussian noise of one update."""

import numpy as np

from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.secret import Secret

_BLOCK = 1 << 16


def gaussian_noise(plan: Plan, secret: Secret, step: int, size: int) -> np.ndarray:
    """`size` draws of standard deviation σ, made in float64 and rounded to float32.

    JAX's own float32 sampler will not do: it has 2²³ values and none beyond 5.42.
    """
    plan.require_step(step)
    noise = np.zeros(size, np.float32)
    if plan.noise_multiplier > 0:
        generator = secret.generator("noise", step)
        for start in range(0, size, _BLOCK):
            block = noise[start : start + _BLOCK]
            block[:] = plan.noise_multiplier * generator.standard_normal(block.size)
    return noise
