"""The checks that need nothing but the config. The plan and the model check their own."""

import math
import re
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.errors import UserError
from jax_privacy.settings import hooks
from jax_privacy.settings.flat import flatten
from jax_privacy.settings.rules import label_columns
from jax_privacy.settings.schema import OPTIONS, SETTINGS
from jax_privacy.settings.suggestions import suggestion


def validate(config: ConfigDict) -> None:
    """Raises a UserError for the first setting that is unknown, missing or out of range."""
    settings = flatten(config)
    for name in settings.keys() - SETTINGS.keys():
        if not name.startswith(OPTIONS):
            raise UserError(f"There is no setting {name}.{suggestion(name, SETTINGS)}")
        if not _is_plain(settings[name]):
            raise UserError(
                f"{name} is {settings[name]!r}. Options are stored with a run, so they must "
                "be numbers, text or lists. Bind other values with functools.partial."
            )
    for name, setting in SETTINGS.items():
        if name not in settings:
            raise UserError(f"The config lacks {name}. Start it from jax_privacy.base_config().")
        value, default = settings[name], setting.default
        if value is None and default is not None:
            raise UserError(f"{name} is None. Give it a value; its default is {default!r}.")
        if value is not None and setting.rule:
            holds, wanted = setting.rule
            if not _holds(holds, value):
                raise UserError(f"{name} is {value!r}. It must be {wanted}.")
    for is_wrong, message in _conflicts(config):
        if is_wrong:
            raise UserError(message)
    hooks.require_signatures(config)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return (
        value is None
        or isinstance(value, str | int)
        or (isinstance(value, float) and math.isfinite(value))
    )


def _holds(rule: Callable[[Any], bool], value: Any) -> bool:
    try:
        return rule(value)
    except (TypeError, ValueError, LookupError, AttributeError, re.error):
        return False


def _conflicts(config: ConfigDict) -> list[tuple[bool, str]]:
    data, privacy, optimizer = config.data, config.privacy, config.optimizer
    noise_is_given = privacy.mode == "private" and privacy.solve_for != "noise_multiplier"
    return [
        (
            noise_is_given and privacy.noise_multiplier == 0,
            "privacy.noise_multiplier is 0, which protects nothing. Raise it, or set "
            "privacy.mode=clip_only.",
        ),
        (
            len(label_columns(data.label_column)) > 1
            and bool(data.label_separator or data.classes),
            "data.label_column names several columns, which are the classes, and hold 0 or 1. So "
            "leave data.label_separator and data.classes empty.",
        ),
        (
            bool(data.group_column and data.group_pattern),
            "data.group_column and data.group_pattern both say who is who. Leave one empty.",
        ),
        (
            bool(privacy.hide_size) and noise_is_given and data.num_examples is None,
            "privacy.hide_size needs privacy.solve_for=noise_multiplier, or ε would depend on the "
            "noisy count. Set that, or declare a round N in data.num_examples.",
        ),
        (
            privacy.total_epsilon is not None and privacy.ledger.casefold() == "none",
            "privacy.total_epsilon is a ledger's limit, so privacy.ledger cannot be none.",
        ),
        (
            config.model.name == "filter_bank"
            and not config.model.weights
            and config.model.width > 64,
            "model.width is at most 64 for a filter_bank.",
        ),
        (
            bool(config.model.lora_rank) and not config.model.weights,
            "model.lora_rank adapts pretrained weights, so name them in model.weights.",
        ),
        (
            bool(config.optimizer.head_learning_rate) and not config.training.head_steps,
            "optimizer.head_learning_rate is for training.head_steps updates. Set that too.",
        ),
        (
            bool(config.augment.mixup) and config.augment.multiplicity < 2,
            "augment.mixup mixes an image's views, so augment.multiplicity must be 2 or more.",
        ),
        (
            bool(config.training.epochs)
            and privacy.mode == "private"
            and privacy.solve_for in ("steps", "batch_size"),
            f"training.epochs ties the steps to the batch size, so privacy.solve_for cannot be "
            f"{privacy.solve_for}. Change one of them.",
        ),
        (
            privacy.bands > 1 and bool(config.training.batch_schedule.strip()),
            "privacy.bands is accounted for one batch size. Leave training.batch_schedule empty.",
        ),
        (
            privacy.bands > 1 and bool(privacy.noise_schedule.strip()),
            "privacy.bands is accounted for one σ. Leave privacy.noise_schedule empty.",
        ),
        (
            bool(privacy.clip_quantile) and privacy.clipping != "flat",
            f"privacy.clip_quantile counts the gradients that exceed C, but with privacy.clipping="
            f"{privacy.clipping} none does. Set that to flat.",
        ),
        (
            bool(config.model.options) and config.model.function is None,
            "model.options has no effect here, since there is no model.function to take it.",
        ),
        (
            bool(data.loaded_size) and not 0 < data.image_size <= data.loaded_size,
            f"data.loaded_size is {data.loaded_size}, so data.image_size must be set, and be no "
            "larger. Set data.loaded_size=0 to take images at data.image_size.",
        ),
        (
            bool(optimizer.momentum) and optimizer.name not in ("sgd", "rmsprop"),
            f"optimizer.momentum is {optimizer.momentum}, but only sgd and rmsprop take it, not "
            f"{optimizer.name}. Set it to 0.",
        ),
        (
            optimizer.nesterov and not optimizer.momentum,
            "optimizer.nesterov is true, so set optimizer.momentum above 0.",
        ),
    ]
