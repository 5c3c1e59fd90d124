"""The settings that are left to the data, and the doubts that they raise."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.data import ids
from jax_privacy.data.dataset import Overview
from jax_privacy.data.settings import NO_COLUMN, DataSettings
from jax_privacy.errors import choices, flag

USUAL_DELTA = 1e-5
# δ × N stays below this, and not just 1, so that no round N lies where a noisy count could tip δ.
_MOST_DELTA_TIMES_N = 0.9


def chosen(config: ConfigDict, data: Overview) -> dict[str, Any]:
    """A value for each setting that is unset and that the data decides."""
    privacy, found = config.privacy, dict[str, Any]()
    if not (config.data.group_column or config.data.group_pattern or data.unit.name == ids.UNNAMED):
        found["data.group_column"] = data.unit.name or NO_COLUMN
    if (name := data.name or DataSettings.of(config).name) != config.data.name:
        found["data.name"] = name
    if privacy.hide_size is None:
        found["privacy.hide_size"] = not data.public and privacy.solve_for == "noise_multiplier"
    if privacy.round_noise is None:
        found["privacy.round_noise"] = not data.public
    if privacy.release_scores is None:
        # A hold-out that happens to be empty is scored too, or the release would show that it is.
        has_split = config.data.holdout or any(each.held_out for each in data.class_sizes)
        is_scored = has_split and config.data.eval_split != "none" and not _is_sliced(config)
        found["privacy.release_scores"] = bool(is_scored and not data.public)
    if privacy.delta is None and data.public:
        found["privacy.delta"] = USUAL_DELTA
    return found


def with_values(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    """A copy."""
    config = copy.deepcopy(config)
    for name, value in values.items():
        section, _, key = name.rpartition(".")
        config[section][key] = value
    return config


def delta(config: ConfigDict, records: int) -> float:
    """The config's; or else the usual one, or the first power of ten that is below 1/N."""
    power = math.floor(math.log10(_MOST_DELTA_TIMES_N / records))
    return float(config.privacy.delta or min(USUAL_DELTA, float(f"1e{power}")))


def doubts(config: ConfigDict, data: Overview) -> list[str]:
    """`config` is as it was given, before `chosen`. A run without noise has nothing to protect."""
    privacy = config.privacy
    if data.public and privacy.release_scores:
        return [*data.doubts, "privacy.release_scores is for private data. Leave it unset."]
    if data.public or privacy.mode != "private":
        return list(data.doubts)
    found = [*data.doubts, *data.class_doubts]
    if privacy.release_scores and _is_sliced(config):
        found.append(
            "privacy.release_scores needs each record's side to depend on that record alone, but a "
            "slice goes by position. Use data.holdout or the data's own splits."
        )
    can_hide = privacy.solve_for == "noise_multiplier" or config.data.num_examples
    if privacy.hide_size is None and not can_hide and data.records:
        found.append(
            choices(
                "The exact number of records would be released, and shows whether one is there. "
                f"No noisy count can stand in for it with privacy.solve_for={privacy.solve_for}.",
                ("To plan with a round number", flag("data.num_examples", _round(data.records))),
            )
        )
    return found


def _is_sliced(config: ConfigDict) -> bool:
    return "[" in config.data.train_split + config.data.eval_split


def _round(count: int) -> int:
    """To one digit, or to 15, 150 and so on."""
    unit = 10 ** math.floor(math.log10(count))
    options = (round(each * unit) for each in (1.5, *range(1, 11)))
    return int(min(options, key=lambda each: abs(math.log(each / count))))
