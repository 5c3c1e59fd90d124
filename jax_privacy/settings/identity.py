"""Which settings make a run the run that it is, and which of them may be shown."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.settings.base import base_config
from jax_privacy.settings.flat import nest, storable
from jax_privacy.settings.schema import MAY_CHANGE, SOLVED_FIELDS


def of(config: ConfigDict) -> dict[str, Any]:
    """The settings that identify a run: all but layout, logging and the computed field.

    They include privacy.seed, so they are private.
    """
    ignored = {*MAY_CHANGE}
    if config.privacy.mode == "private":
        ignored.add(SOLVED_FIELDS[config.privacy.solve_for])
    return {name: None if name in ignored else x for name, x in storable(config).items()}


def without_places(settings: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the paths of the data and the weights, whose content is compared instead."""
    places = ("data.path", "data.image_folder", "model.weights")
    return {name: x for name, x in settings.items() if name not in places}


def short_hash(config: ConfigDict) -> str:
    """Hashes only what differs from the defaults, so that a new setting does not change it.

    The value of privacy.seed is left out, since the hash is shown.
    """
    defaults = of(base_config())
    changed = {name: x for name, x in of(config).items() if defaults.get(name) != x}
    if "privacy.seed" in changed:
        changed["privacy.seed"] = "set"
    return hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:8]


def resolved(config: ConfigDict, solved: Mapping[str, Any], public: bool) -> dict[str, Any]:
    """The settings as they were used, for config.json."""
    settings = {**storable(config), "data.public": public}
    del settings["privacy.seed"]
    if config.privacy.mode == "private":
        settings[SOLVED_FIELDS[config.privacy.solve_for]] = solved[config.privacy.solve_for]
    else:
        settings.update({"privacy.epsilon": None, "privacy.noise_multiplier": 0.0})
    settings.update({"training.steps": solved["steps"], "privacy.delta": solved["delta"]})
    if config.privacy.tan_batch_size:
        settings.update({"privacy.epsilon": None, "training.batch_size": solved["batch_size"]})
        settings["privacy.noise_multiplier"] = solved["noise_multiplier"]
    return nest(settings)
