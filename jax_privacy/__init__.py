"""Differentially private image classification in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jax_privacy.errors import RunError, UserError

if TYPE_CHECKING:
    from jax_privacy.jobs.train import train
    from jax_privacy.models.adapters import (
        from_equinox,
        from_flax_linen,
        from_flax_nnx,
        wide_resnet,
    )
    from jax_privacy.release.classifier import load_model
    from jax_privacy.settings import base_config, load_config
    from jax_privacy.stages.planning import plan

__version__ = "0.3.0"
__all__ = [
    "RunError",
    "UserError",
    "base_config",
    "from_equinox",
    "from_flax_linen",
    "from_flax_nnx",
    "load_config",
    "load_model",
    "plan",
    "train",
    "wide_resnet",
]

# Imported on first use, so that --help and a mistyped flag do not wait for JAX.
_HOMES = {
    "base_config": "settings",
    "from_equinox": "models.adapters",
    "from_flax_linen": "models.adapters",
    "from_flax_nnx": "models.adapters",
    "wide_resnet": "models.adapters",
    "load_config": "settings",
    "load_model": "release.classifier",
    "plan": "stages.planning",
    "train": "jobs.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
