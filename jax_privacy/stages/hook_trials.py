"""Trying each hook on a made-up record, for the mistakes that training would keep quiet about."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jax_privacy.models.model import Model, Weights
from jax_privacy.stages.hooks import Hooks


def mistakes(hooks: Hooks, model: Model, trainable: Weights, slots: int) -> Iterator[str]:
    config, generator = hooks.config, np.random.default_rng(0)
    count = config.augment.multiplicity + config.augment.mixup

    def normal(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32)

    if config.augment.function is not None:
        given = normal(count, *model.input_shape), jax.random.key(0, impl="threefry2x32")
        yield from _try("augment.function", hooks.views, *given)
        count = len(jax.eval_shape(lambda *x: hooks.views(*x), *given))
    if config.task.loss is not None:
        logits = normal(slots * count, *model.output_shape)
        targets = np.zeros_like(logits)
        targets[:, 0] = 1
        yield from _try(
            "task.loss", jax.value_and_grad(lambda *x: hooks.loss(*x).sum()), logits, targets
        )
    if config.privacy.clip_function is not None:
        gradient = {name: normal(*x.shape) / 100 for name, x in trainable.items()}
        yield from _try("privacy.clip_function", hooks.gradient, gradient)


def _try(setting: str, function: Callable[..., Any], *arguments: Any) -> Iterator[str]:
    # A new lambda each time, or JAX would reuse its trace.
    first, second = (jax.jit(lambda *x: function(*x)).lower(*arguments) for _ in range(2))
    if first.as_text() != second.as_text():
        yield (
            f"{setting} differs each time that it is traced, as it does with NumPy's or Python's "
            "random numbers. Every record would get the same ones, and no run could resume. Use "
            "jax.random, with the key that augment.function is given."
        )
    if not all(np.isfinite(each).all() for each in jax.tree.leaves(first.compile()(*arguments))):
        yield (
            f"{setting} gives NaN or infinity for a made-up record. A record whose gradient is "
            "not finite adds zero, so the run may learn nothing."
        )
