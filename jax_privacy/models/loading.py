"""Strict loading: weights either fit a model exactly, or every difference is listed."""

from collections.abc import Mapping
from typing import Any

from jax_privacy.errors import UserError, listing


def require_same_weights(wanted: Mapping[str, Any], found: Mapping[str, Any], origin: str) -> None:
    differences = [f"missing: {name}" for name in sorted(wanted.keys() - found.keys())]
    differences += [f"surplus: {name}" for name in sorted(found.keys() - wanted.keys())]
    differences += [
        f"shape: {name} is {found[name].shape}, not {wanted[name].shape}"
        for name in sorted(wanted.keys() & found.keys())
        if tuple(found[name].shape) != tuple(wanted[name].shape)
    ]
    if differences:
        raise UserError(f"The weights in {origin} do not fit the model:{listing(differences, 40)}")
