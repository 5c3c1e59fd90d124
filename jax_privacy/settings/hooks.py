"""The settings that hold a user's function, and what each may ask for by name."""

import inspect
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.errors import UserError

TRANSFORM = "optimizer.transform"
ARGUMENTS = {
    "task.loss": ("logits", "targets"),
    "augment.function": ("views", "key"),
    "privacy.clip_function": ("gradient",),
    "training.record_gradient": ("gradient_at",),
    TRANSFORM: (),
}
_OF_THE_STATE, _OF_THE_PLAN = ("step", "weights", "optimizer_state"), ("plan", "learning_rate")


def in_use(config: ConfigDict) -> list[str]:
    """The hooks that are shown a record."""
    return [name for name in ARGUMENTS if name != TRANSFORM and config[name] is not None]


def options_for(config: ConfigDict, setting: str) -> dict[str, Any]:
    """Those of `config.options` that the hook names after its own arguments."""
    named = [each.name for each in _further_parameters(config, setting)]
    return {name: value for name, value in config.options.items() if name in named}


def asks_for(config: ConfigDict, setting: str) -> list[str]:
    """What it names of the run. An option or a default of that name is the user's, and stands."""
    return [
        each.name
        for each in _further_parameters(config, setting)
        if each.name in _offered(setting)
        and each.default is each.empty
        and each.name not in config.options
    ]


def require_signatures(config: ConfigDict) -> None:
    unused = set(config.options)
    for setting, arguments in ARGUMENTS.items():
        if not callable(config[setting]):
            continue
        try:
            named = options_for(config, setting) | dict.fromkeys(asks_for(config, setting))
            inspect.signature(config[setting]).bind(*arguments, **named)
        except (TypeError, ValueError) as error:
            first = f"({', '.join(arguments)}), and then of " * bool(arguments)
            raise UserError(
                f"{setting} must be a function of {first}any of {', '.join(_offered(setting))} "
                f"and the config.options that it names: {error}."
            ) from None
        unused -= named.keys()
    for name in sorted(unused):
        raise UserError(
            f"options.{name} is set, but no hook has an argument of that name. A model's own "
            "settings go in model.options."
        )


def _offered(setting: str) -> tuple[str, ...]:
    return _OF_THE_PLAN if setting == TRANSFORM else _OF_THE_STATE


def _further_parameters(config: ConfigDict, setting: str) -> list[inspect.Parameter]:
    return list(inspect.signature(config[setting]).parameters.values())[len(ARGUMENTS[setting]) :]
