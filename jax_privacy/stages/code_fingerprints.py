"""Fingerprints of a user's code, by what it computes and not by how it is written."""

import hashlib
import importlib.metadata
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax

import jax_privacy
from jax_privacy.models.model import Model, Weights
from jax_privacy.stages.hook_trials import Trial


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


def hooks(trials: Iterable[Trial]) -> dict[str, str]:
    return {name: x for each in trials for name, x in _named(each.setting, each.program()).items()}


def _fingerprint(setting: str, function: Callable[..., Any], *shapes: Any) -> dict[str, str]:
    return _named(setting, jax.jit(function).trace(*shapes))


def _named(setting: str, traced: Any) -> dict[str, str]:
    """Named with the libraries' versions, since other versions trace the same code differently."""
    versions = [
        f"{name} {importlib.metadata.version(name)}" for name in ("jax", "dm-haiku", "optax")
    ]
    name = f"{setting} (as traced by {', '.join(versions)} and our {jax_privacy.__version__})"
    # Always for the CPU, so that a run can move between devices. The text holds the constants.
    program = traced.lower(lowering_platforms=("cpu",)).as_text()
    return {name: hashlib.sha256(program.encode()).hexdigest()[:32]}
