"""Bounding what one record can add to the sum: a rule shapes its gradient, and a bound follows."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jax_privacy.training.clipping_rules import Rule, flat

Weights = dict[str, jax.Array]
# Makes a record's gradient from a function that gives it at any weights. It needs no trust.
RecordGradient = Callable[[Callable[[Weights], Weights]], Weights]


def reshaped(gradient: Weights, rule: Rule, clip_norm: float) -> Weights:
    """A rule may not hide a NaN: it can be another record's, which only redoing the step undoes."""
    return gradient if rule is flat else _unless_spoilt(rule(gradient, clip_norm), gradient)


def made_by(hook: RecordGradient, loss: Callable[[Weights], jax.Array]) -> Weights:
    """The hook's gradient. Like a rule, it may not hide a NaN that it met on the way."""
    met = []

    def gradient_at(weights: Weights) -> Weights:
        met.append((weights, gradient := jax.grad(loss)(weights)))
        return dict(gradient)

    return _unless_spoilt(hook(gradient_at), met)


def _unless_spoilt(gradient: Weights, sources: object) -> Weights:
    is_finite = jnp.array([jnp.isfinite(each).all() for each in jax.tree.leaves(sources)]).all()
    return {name: jnp.where(is_finite, x, jnp.nan) for name, x in gradient.items()}


def clipped_sum(
    gradients: Weights, present: jax.Array, clip_norm: float | None
) -> tuple[Weights, jax.Array]:
    """Sums each record's gradient over max(C, its norm); also returns the norms.

    Every array has a leading axis of records. A record adds a vector of norm at most 1, and
    exactly zero if it is not `present` or its norm is not finite. None turns clipping off.
    `present` may also be a weight for each record, which is applied last, and is cut to 1.
    """
    # The barrier keeps XLA from computing a gradient twice, once for its norm and once for the sum.
    gradients = jax.lax.optimization_barrier(
        {name: gradient.astype(jnp.float32) for name, gradient in gradients.items()}
    )
    rows = [gradient.reshape(len(present), -1) for gradient in gradients.values()]
    norms = jnp.sqrt(sum(jnp.sum(each * each, axis=1) for each in rows))
    scales = _scales(norms, present, clip_norm)
    return {name: _weighted_sum(scales, each) for name, each in gradients.items()}, norms


def clipped_outer_sum(
    inputs: jax.Array, errors: jax.Array, present: jax.Array, clip_norm: float | None
) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    """`clipped_sum` for a dense layer's matrix and bias, with gradients input ⊗ error, and error.

    The norm comes from the very factors that are multiplied, so the bound holds whatever they are.
    """
    inputs, errors = jax.lax.optimization_barrier((inputs, errors))
    # A square can underflow to zero while its product with a huge input still counts.
    squares = jnp.maximum(errors * errors, jnp.finfo(jnp.float32).tiny).sum(axis=1)
    norms = jnp.sqrt(squares) * jnp.sqrt(jnp.sum(inputs * inputs, axis=1) + 1)
    scales = _scales(norms, present, clip_norm)[:, None]
    inputs, errors = jnp.where(scales > 0, inputs, 0), jnp.where(scales > 0, scales * errors, 0)
    # Fused with either transposition, this product is ten times slower on a CPU.
    rows, inputs = jax.lax.optimization_barrier((errors.T, inputs))
    matrix = jax.lax.optimization_barrier(jnp.dot(rows, inputs, precision="highest")).T
    return (matrix, errors.sum(axis=0)), norms


def _scales(norms: jax.Array, present: jax.Array, clip_norm: float | None) -> jax.Array:
    counted = present.astype(bool) & jnp.isfinite(norms)
    scales = jnp.where(counted, 1 if clip_norm is None else 1 / jnp.maximum(clip_norm, norms), 0.0)
    if present.dtype != bool:
        scales *= jnp.where(present > 0, jnp.minimum(present, 1), 0)
    return jnp.asarray(jax.lax.optimization_barrier(scales))


def _weighted_sum(scales: jax.Array, gradients: jax.Array) -> jax.Array:
    """Σ scale × gradient, where a scale of 0 silences even a NaN.

    Either way is many times quicker on a CPU than a reduction over the first axis.
    """
    if len(scales) <= 8:
        terms = (jnp.where(s > 0, s * each, 0) for s, each in zip(scales, gradients, strict=True))
        return functools.reduce(jnp.add, terms)
    rows = jnp.where(scales[:, None] > 0, gradients.reshape(len(scales), -1), 0)
    return jnp.dot(scales, rows, precision="highest").reshape(gradients.shape[1:])
