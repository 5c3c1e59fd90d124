"""The settings that hold a user's function, and the options that each is given."""

import inspect
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.errors import UserError

ARGUMENTS = {
    "task.loss": ("logits", "targets"),
    "augment.function": ("views", "key"),
    "privacy.clip_function": ("gradient",),
}


def in_use(config: ConfigDict) -> list[str]:
    return [setting for setting in ARGUMENTS if config[setting] is not None]


def options_for(config: ConfigDict, setting: str) -> dict[str, Any]:
    """Those of `config.options` that the hook names after its own arguments."""
    named = list(inspect.signature(config[setting]).parameters)[len(ARGUMENTS[setting]) :]
    return {name: value for name, value in config.get("options", {}).items() if name in named}


def require_signatures(config: ConfigDict) -> None:
    unused = set(config.get("options", ()))
    for setting in in_use(config):
        arguments = ARGUMENTS[setting]
        try:
            options = options_for(config, setting)
            inspect.signature(config[setting]).bind(*arguments, **options)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"{setting} must be a function of ({', '.join(arguments)}), and then of any "
                f"config.options that it names: {error}."
            ) from None
        unused -= options.keys()
    for name in sorted(unused):
        raise UserError(
            f"options.{name} is set, but no hook has an argument of that name. A model's own "
            "settings go in model.options."
        )
