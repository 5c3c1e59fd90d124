"""What makes a run, an audit or a row of a sweep the one that it is, in any format."""

import dataclasses
from typing import Any, TypedDict

from jax_privacy.data.settings import NO_COLUMN, Rules
from jax_privacy.settings import base_config, identity

# The defaults up to release 0.2.0, where today's differ or mean something else.
_EARLIER_DEFAULTS: dict[str, Any] = {
    "privacy.delta": 1e-5,
    "privacy.hide_size": False,
    "privacy.statistics_noise_multiplier": 30.0,
    "privacy.round_noise": False,
    "privacy.release_scores": False,
    "model.new_head": False,
    "data.slices": 0,
    "data.name": "sample",
}
# The finetune config's values then, and now. The first four tell that a run came from it.
_FINETUNE: dict[str, tuple[Any, Any]] = {
    "model.normalise_features": (True, False),
    "privacy.clip_norm": (0.1, 0.25),
    "optimizer.learning_rate": (30.0, 8.0),
    "optimizer.max_noise_step": (0.015, 0.0035),
    "model.feature_statistics": ("none", "whiten"),
    "task.balance": (False, True),
}
# The same for cifar10_best, which is told by its network and its rate.
_CIFAR10_BEST: dict[str, tuple[Any, Any]] = {
    "model.width": (4, 32),
    "model.grid": (4, 3),
    "privacy.clip_norm": (2.0, 0.7),
    "optimizer.max_noise_step": (0.003, 0.004),
    "training.ema_decay": (0.999, 0.0),
}
_EARLIER_RULES = Rules(merges_twin_ids=False, halves_by_position=True, follows_conventions=False)


class Kept(TypedDict):
    """What a job keeps to once it has begun, whatever the defaults become."""

    # The values that stood in for settings which its command left alone.
    settled: dict[str, Any]
    # The fields of `Rules`.
    rules: dict[str, bool]
    # Some of those are not what a new run would take.
    has_earlier_defaults: bool


class Identity(TypedDict):
    """All of it is private."""

    # As its command gives them today.
    settings: dict[str, Any]
    kept: Kept
    fingerprints: dict[str, Any]


def current(stored: Any) -> Any:
    """A setting that was added since it was stored is at its default."""
    return {**stored, "settings": identity.of(base_config()) | stored["settings"]}


def up_to_0_2(stored: Any, merges_copies: bool = True) -> Any:
    """From a record with `settings` that were stored when no default was ever changed."""
    today = identity.of(base_config())
    settings, settled = today | _EARLIER_DEFAULTS | stored["settings"], dict[str, Any]()
    changes = {name: (then, today[name]) for name, then in _EARLIER_DEFAULTS.items()}
    signs = [settings[name] == then for name, (then, _) in list(_FINETUNE.items())[:4]]
    if sum(signs) >= 2:
        changes |= _FINETUNE
    if settings["model.name"] == "filter_bank" and settings["optimizer.learning_rate"] == 32:
        changes |= _CIFAR10_BEST
    for name, (then, now) in changes.items():
        if settings[name] == then:
            settings[name], settled[name] = now, then
    if not settings["data.group_column"]:
        settled["data.group_column"] = NO_COLUMN
    rules = dataclasses.replace(_EARLIER_RULES, merges_copies=merges_copies)
    kept = Kept(settled=settled, rules=dataclasses.asdict(rules), has_earlier_defaults=True)
    return {**stored, "settings": settings, "kept": kept}
