"""Trying each hook on a made-up record, for the mistakes that training would keep quiet about."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jax_privacy.core import clipping
from jax_privacy.core.recipe import State
from jax_privacy.models.model import Model, Weights
from jax_privacy.stages.hooks import Hooks


@dataclasses.dataclass(frozen=True)
class Trial:
    """All that a hook reads is among the `arguments`, so that none of it becomes a constant."""

    setting: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def program(self) -> Any:
        # A new lambda each time, or JAX would reuse its trace.
        return jax.jit(lambda *x: self.function(*x)).trace(*self.arguments)


def trials(hooks: Hooks, model: Model, slots: int) -> Iterator[Trial]:
    """Tracing them also refuses a hook that fails or gives the wrong shape."""
    config, generator = hooks.config, np.random.default_rng(0)
    count = config.augment.multiplicity + config.augment.mixup

    def normal(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32)

    def trial(setting: str, function: Callable[..., Any], *arguments: Any) -> Trial:
        def shown(state: State, *given: Any) -> Any:
            return function(Hooks(config, lambda: state), *given)

        return Trial(setting, shown, (hooks.state(), *arguments))

    def slope(hooks: Hooks, logits: jax.Array, targets: jax.Array) -> Any:
        return jax.value_and_grad(lambda x: hooks.loss(x, targets).sum())(logits)

    def made(hooks: Hooks, slopes: Weights) -> Weights:
        def loss(weights: Weights) -> Any:
            return sum(jax.numpy.sin(weights[name] * x).sum() for name, x in slopes.items())

        return clipping.made_by(hooks.record_gradient, loss)

    if config.augment.function is not None:
        key = jax.random.key(0, impl="threefry2x32")
        yield (
            views := trial("augment.function", Hooks.views, normal(count, *model.input_shape), key)
        )
        count = views.program().out_info.shape[0]
    if config.task.loss is not None:
        logits = normal(slots * count, *model.output_shape)
        targets = np.zeros_like(logits)
        targets[:, 0] = 1
        yield trial("task.loss", slope, logits, targets)
    for setting, function in (
        ("training.record_gradient", made),
        ("privacy.clip_function", Hooks.gradient),
    ):
        if config[setting] is not None:
            gradient = {name: normal(*x.shape) / 100 for name, x in hooks.state().weights.items()}
            yield trial(setting, function, gradient)


def mistakes(hooks: Hooks, model: Model, slots: int) -> Iterator[str]:
    for trial in trials(hooks, model, slots):
        first, second = (trial.program().lower() for _ in range(2))
        if first.as_text() != second.as_text():
            yield (
                f"{trial.setting} differs each time that it is traced, as it does with NumPy's or "
                "Python's random numbers. Every record would get the same ones, and no run could "
                "resume. Use jax.random, with the key that augment.function is given."
            )
        outputs = jax.tree.leaves(first.compile()(*trial.arguments))
        if not all(np.isfinite(each).all() for each in outputs):
            yield (
                f"{trial.setting} gives NaN or infinity for a made-up record. A record whose "
                "gradient is not finite adds zero, so the run may learn nothing."
            )
