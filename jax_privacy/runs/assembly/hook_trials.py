"""Trying each hook on a made-up record, for the mistakes that training would keep quiet about."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_privacy import console
from jax_privacy.runs.assembly.hooks import Hooks
from jax_privacy.training.recipe import Recipe


def warn_of_mistakes(hooks: Hooks, recipe: Recipe) -> None:
    config, model, generator = hooks.config, recipe.objective.model, np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32)

    if config.augment.function is not None:
        views = normal(config.augment.multiplicity + config.augment.mixup, *model.input_shape)
        _try("augment.function", hooks.views, views, jax.random.key(0, impl="threefry2x32"))
    if config.task.loss is not None:
        logits = normal(recipe.views_per_record, *model.output_shape)
        targets = np.zeros_like(logits)
        targets[:, 0] = 1
        _try("task.loss", jax.value_and_grad(lambda *x: hooks.loss(*x).sum()), logits, targets)
    if config.privacy.clip_function is not None:
        gradient = {name: normal(*x.shape) / 100 for name, x in recipe.state_shapes.weights.items()}
        _try("privacy.clip_function", hooks.gradient, gradient)


def _try(setting: str, function: Callable[..., Any], *arguments: Any) -> None:
    # A new lambda each time, or JAX would reuse its trace.
    first, second = (jax.jit(lambda *x: function(*x)).lower(*arguments) for _ in range(2))
    if first.as_text() != second.as_text():
        console.warn(
            f"{setting} differs each time that it is traced, as it does with NumPy's or Python's "
            "random numbers. Every record will get the same ones, and the run cannot resume. Use "
            "jax.random, with the key that augment.function is given."
        )
    if not all(np.isfinite(each).all() for each in jax.tree.leaves(first.compile()(*arguments))):
        console.warn(
            f"{setting} gives NaN or infinity for a made-up record. A record whose gradient is "
            "not finite adds zero, so the run may learn nothing."
        )
