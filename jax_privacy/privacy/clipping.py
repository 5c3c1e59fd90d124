"""Bounding what one record can add to the sum."""

import jax
import jax.numpy as jnp

Weights = dict[str, jax.Array]


def clipped_sum(
    gradients: Weights, present: jax.Array, clip_norm: float | None
) -> tuple[Weights, jax.Array]:
    """Sums each record's gradient over max(C, its norm); also returns the norms.

    Every array has a leading axis of records. A record adds a vector of norm at most 1, and
    exactly zero if it is not `present` or its norm is not finite. None turns clipping off.
    """
    # The barrier keeps XLA from computing a gradient twice, once for its norm and once for the sum.
    gradients = jax.lax.optimization_barrier(
        {name: gradient.astype(jnp.float32) for name, gradient in gradients.items()}
    )
    rows = [gradient.reshape(len(present), -1) for gradient in gradients.values()]
    norms = jnp.sqrt(sum(jnp.sum(row * row, axis=1) for row in rows))
    counted = present & jnp.isfinite(norms)
    scales = jnp.ones_like(norms) if clip_norm is None else 1 / jnp.maximum(clip_norm, norms)

    def total(gradient: jax.Array) -> jax.Array:
        per_record = (-1,) + (1,) * (gradient.ndim - 1)
        scaled = gradient * scales.reshape(per_record)
        return jnp.where(counted.reshape(per_record), scaled, 0).sum(axis=0)

    return {name: total(gradient) for name, gradient in gradients.items()}, norms
