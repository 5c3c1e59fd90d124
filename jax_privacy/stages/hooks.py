"""A user's loss, views, gradient and clipping rule, each checked on its shapes at every trace.

None needs trust. Each is shown one record and what ε covers, and the bound comes after them all.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
from ml_collections import ConfigDict

from jax_privacy.core.recipe import Recipe, State
from jax_privacy.data.augment import Transform, self_mixup
from jax_privacy.errors import UserError
from jax_privacy.models.model import Weights
from jax_privacy.settings import hooks, user_code
from jax_privacy.training.clipping_rules import RULES, Rule

_MOST_VIEWS = 8192


@dataclasses.dataclass(frozen=True)
class Hooks:
    config: ConfigDict
    # Called only for a hook that asks for a part of it.
    state: Callable[[], State]

    def into(self, recipe: Recipe) -> Recipe:
        """The recipe with these hooks."""
        config = self.config
        losses = None if config.task.loss is None else self.loss
        return dataclasses.replace(
            recipe,
            objective=dataclasses.replace(
                recipe.objective, losses=losses, transforms=self.transforms
            ),
            clipping_rule=self.clipping_rule,
            record_gradient=config.training.record_gradient and self.record_gradient,
            showing=lambda recipe, state: Hooks(config, lambda: state).into(recipe),
        )

    @property
    def transforms(self) -> tuple[Transform, ...]:
        augment = self.config.augment
        transforms: list[Transform] = []
        if augment.mixup:
            transforms.append(functools.partial(self_mixup, count=augment.mixup))
        if augment.function is not None:
            transforms.append(self.views)
        return tuple(transforms)

    @property
    def clipping_rule(self) -> Rule:
        rule = RULES[self.config.privacy.clipping]
        if self.config.privacy.clip_function is None:
            return rule
        return lambda gradient, clip_norm: rule(self.gradient(gradient), clip_norm)

    def loss(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        found = self._call("task.loss", logits, targets)
        wanted = f"one loss for each view, of shape {logits.shape[:1]}"
        _require(_shape(found) == logits.shape[:1], "task.loss", found, wanted)
        return jnp.asarray(found, jnp.float32)

    def views(self, views: jax.Array, key: jax.Array) -> jax.Array:
        found = self._call("augment.function", views, key)
        shape = _shape(found) or (0,)
        is_right = 0 < shape[0] <= _MOST_VIEWS and shape[1:] == views.shape[1:]
        wanted = f"from 1 to {_MOST_VIEWS:,} views, each of shape {views.shape[1:]}"
        _require(is_right, "augment.function", found, wanted)
        return jnp.asarray(found, jnp.float32)

    def gradient(self, gradient: Weights) -> Weights:
        setting = "privacy.clip_function"
        return _like(gradient, self._call(setting, dict(gradient)), setting)

    def record_gradient(self, gradient_at: Callable[[Weights], Weights]) -> Weights:
        setting, weights = "training.record_gradient", self.state().weights

        outside = jax.extend.core.get_opaque_trace_state()

        def checked(given: Weights) -> Weights:
            if jax.extend.core.get_opaque_trace_state() != outside:
                raise UserError(
                    f"{setting} cannot be checked for NaNs. Call gradient_at directly, and not "
                    "inside cond, scan, vmap or jit."
                )
            return gradient_at(_like(weights, given, "What is given to gradient_at", "is"))

        return _like(weights, self._call(setting, checked), setting)

    def _call(self, setting: str, *arguments: Any) -> Any:
        def of_the_state(name: str) -> Any:
            part = getattr(self.state(), name.removesuffix("_state"))
            return jax.tree.map(jnp.asarray, part)  # In new containers, which it may change.

        return call(self.config, setting, of_the_state, *arguments)


def call(config: ConfigDict, setting: str, offered: Callable[[str], Any], *arguments: Any) -> Any:
    """Calls a user's function, with its options and all else that it asks for by name."""
    named = {name: offered(name) for name in hooks.asks_for(config, setting)}
    try:
        return config[setting](*arguments, **named, **hooks.options_for(config, setting))
    except UserError:
        raise
    except Exception as error:  # The user's own code can raise anything.
        raise UserError(f"{setting} failed: {user_code.failure(error)}") from error


def _like(weights: Weights, found: Any, setting: str, verb: str = "returned") -> Weights:
    is_right = isinstance(found, dict) and found.keys() == weights.keys()
    _require(is_right, setting, found, "a dict with the keys of the trained weights", verb)
    for name, like in weights.items():
        wanted = f"{like.shape} for {name}"
        _require(_shape(found[name]) == like.shape, setting, found[name], wanted, verb)
    return {name: jnp.asarray(found[name], jnp.float32) for name in weights}


def _shape(found: Any) -> tuple[int, ...] | None:
    """Of an array of real numbers."""
    is_real = hasattr(found, "dtype") and any(
        jnp.issubdtype(found.dtype, kind) for kind in (jnp.floating, jnp.integer)
    )
    return tuple(found.shape) if is_real else None


def _require(is_right: bool, setting: str, found: Any, wanted: str, verb: str = "returned") -> None:
    if not is_right:
        shape = _shape(found)
        what = f"a {type(found).__name__}" if shape is None else f"the shape {shape}"
        raise UserError(f"{setting} {verb} {what}. It must be {wanted}, in real numbers.")
