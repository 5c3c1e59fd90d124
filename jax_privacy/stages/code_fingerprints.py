"""Fingerprints of a user's code, by what it computes and not by how it is written."""

import functools
import hashlib
import importlib.metadata
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

import jax_privacy
from jax_privacy.models.model import Model, Weights
from jax_privacy.stages.hooks import Hooks


def model(model: Model) -> dict[str, str]:
    _ = model.shapes  # Refuses, with the reason, a function that cannot be trained.
    images = jax.ShapeDtypeStruct((2, *model.input_shape), np.float32)
    key = jax.eval_shape(jax.random.key, 0)
    return _fingerprint("model.function", model.everything_computed, key, images)


def optimizer(transform: optax.GradientTransformation, weights: Weights) -> dict[str, str]:
    def start_and_update(gradient: Weights, state: Any, weights: Weights) -> Any:
        return transform.init(weights), transform.update(gradient, state, weights)

    state = jax.eval_shape(transform.init, weights)
    return _fingerprint("optimizer.transform", start_and_update, weights, state, weights)


def hooks(given: Hooks, model: Model, trainable: Weights, slots: int) -> dict[str, str]:
    """Tracing them also refuses one that fails or gives the wrong shape."""
    config = given.config
    found: dict[str, str] = {}
    count = config.augment.multiplicity + config.augment.mixup
    views = jax.ShapeDtypeStruct((count, *model.input_shape), np.float32)
    if config.augment.function is not None:
        key = jax.eval_shape(functools.partial(jax.random.key, impl="threefry2x32"), 0)
        found |= _fingerprint("augment.function", lambda *x: given.views(*x), views, key)
        views = jax.eval_shape(lambda *x: given.views(*x), views, key)
    if config.task.loss is not None:
        logits = jax.ShapeDtypeStruct((slots * len(views), *model.output_shape), np.float32)
        slope = jax.value_and_grad(lambda *x: given.loss(*x).sum())
        found |= _fingerprint("task.loss", slope, logits, logits)
    if config.privacy.clip_function is not None:
        found |= _fingerprint("privacy.clip_function", lambda x: given.gradient(x), trainable)
    return found


def _fingerprint(setting: str, function: Callable[..., Any], *shapes: Any) -> dict[str, str]:
    """Named with the libraries' versions, since other versions trace the same code differently."""
    versions = [
        f"{name} {importlib.metadata.version(name)}" for name in ("jax", "dm-haiku", "optax")
    ]
    name = f"{setting} (as traced by {', '.join(versions)} and our {jax_privacy.__version__})"
    # Always for the CPU, so that a run can move between devices. The text holds the constants.
    program = jax.jit(function).trace(*shapes).lower(lowering_platforms=("cpu",)).as_text()
    return {name: hashlib.sha256(program.encode()).hexdigest()[:32]}
