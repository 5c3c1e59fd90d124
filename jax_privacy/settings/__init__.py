"""The settings: their defaults, how a file and flags change them, and what is valid."""

from jax_privacy.settings.base import base_config
from jax_privacy.settings.loading import load_config, override
from jax_privacy.settings.validation import validate

__all__ = ["base_config", "load_config", "override", "validate"]
