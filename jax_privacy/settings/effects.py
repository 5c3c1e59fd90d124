"""Finding the settings that a flag or a sweep changes, but that change nothing in the run."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.settings.flat import storable
from jax_privacy.settings.schema import SETTINGS


def idle(config: ConfigDict) -> dict[str, str]:
    """Each setting that has no effect in this config, with the reason."""
    return {
        name: reason
        for name, setting in SETTINGS.items()
        for holds, reason in reversed(setting.needs)
        if not holds(config)
    }


def changed(before: Mapping[str, Any], config: ConfigDict) -> list[str]:
    """Those that differ from `before`, which is `storable`. A return to a default is none."""
    now = storable(config)
    return [name for name, x in SETTINGS.items() if now[name] not in (before[name], x.default)]


def doubt(name: str, reason: str) -> str:
    return f"{name} has no effect here, since {reason}. Leave it out."


def doubts(before: Mapping[str, Any], config: ConfigDict) -> tuple[str, ...]:
    reasons = idle(config)
    return tuple(doubt(name, reasons[name]) for name in changed(before, config) if name in reasons)
