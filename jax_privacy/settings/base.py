"""The config that every other starts from."""

import os
from typing import Any

import numpy as np
from ml_collections import ConfigDict, FieldReference

from jax_privacy.settings.schema import SETTINGS
from jax_privacy.settings.suggestions import suggestion


class _Section(ConfigDict):
    """Takes paths and NumPy's numbers and arrays as the plain values that they stand for."""

    def __setitem__(self, key: str, value: Any) -> None:
        # ml_collections would print the whole section. It has a clear error for a dotted name.
        if self.is_locked and key not in self and "." not in key:
            raise KeyError(f"There is no setting {key}.{suggestion(key, SETTINGS)}")
        super().__setitem__(key, plain(value))

    def lock(self) -> "_Section":
        """Options stay open, since their names are the user's own."""
        super().lock()
        if "options" in self:
            self.options.unlock()
        return self


def plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.floating):
        return float(str(value))  # So that float32's 0.1 is 0.1, and not 0.10000000149.
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (tuple, list) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return (list if type(value) is list else tuple)(map(plain, value))
    return value


def base_config() -> ConfigDict:
    """Every setting at its default. The result is locked, so a misspelt name is an error."""
    config = _Section()
    for name, setting in SETTINGS.items():
        section, _, key = name.rpartition(".")
        if section and section not in config:
            config[section] = _Section()
        value = FieldReference(setting.default, setting.kind) if setting.kind else setting.default
        (config[section] if section else config)[key] = value
    config.options, config.model.options = _Section(), _Section()
    return config.lock()
