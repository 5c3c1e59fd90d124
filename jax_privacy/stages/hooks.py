"""A user's loss, views and clipping rule, each checked on its shapes at every trace.

None needs trust. Each is shown one record, and the bound is enforced after them all.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from jax_privacy.core import clipping
from jax_privacy.data.augment import Transform, self_mixup
from jax_privacy.errors import UserError
from jax_privacy.models.model import Weights
from jax_privacy.settings import hooks, user_code

_MOST_VIEWS = 8192


@dataclasses.dataclass(frozen=True)
class Hooks:
    config: ConfigDict

    @property
    def losses(self) -> Callable[[jax.Array, jax.Array], jax.Array] | None:
        return None if self.config.task.loss is None else self.loss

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
    def clipping_rule(self) -> clipping.Rule:
        rule = clipping.RULES[self.config.privacy.clipping]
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
        found = self._call("privacy.clip_function", dict(gradient))
        is_right = isinstance(found, dict) and found.keys() == gradient.keys()
        _require(is_right, "privacy.clip_function", found, "a dict with the gradient's keys")
        for name, like in gradient.items():
            wanted = f"{like.shape} for {name}"
            _require(
                _shape(found[name]) == like.shape, "privacy.clip_function", found[name], wanted
            )
        return {name: jnp.asarray(found[name], jnp.float32) for name in gradient}

    def _call(self, setting: str, *arguments: Any) -> Any:
        try:
            return self.config[setting](*arguments, **hooks.options_for(self.config, setting))
        except UserError:
            raise
        except Exception as error:  # The user's own code can raise anything.
            raise UserError(f"{setting} failed: {user_code.failure(error)}") from error


def _shape(found: Any) -> tuple[int, ...] | None:
    """Of an array of real numbers."""
    is_real = hasattr(found, "dtype") and any(
        jnp.issubdtype(found.dtype, kind) for kind in (jnp.floating, jnp.integer)
    )
    return tuple(found.shape) if is_real else None


def _require(is_right: bool, setting: str, found: Any, wanted: str) -> None:
    if not is_right:
        shape = _shape(found)
        what = f"a {type(found).__name__}" if shape is None else f"the shape {shape}"
        raise UserError(f"{setting} returned {what}. It must return {wanted}, in real numbers.")
