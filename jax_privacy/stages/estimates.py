"""What a run will need, on this host's devices or on a card that is not here."""

import dataclasses
import os
from pathlib import Path

from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.core.plan import Plan
from jax_privacy.core.recipe import Recipe
from jax_privacy.runtime import devices, gpu_pool, traffic
from jax_privacy.runtime.cards import Card
from jax_privacy.stages import from_config
from jax_privacy.stages.data import Asked
from jax_privacy.stages.network import Network
from jax_privacy.stages.planned import Planned
from jax_privacy.tuning import memory, path_timing, size_search

COMPILING = "Now compiling, this takes a while the first time."


@dataclasses.dataclass(frozen=True)
class OnCard:
    """`floor_seconds` is the time that the run's kernels would take at the card's peak rates."""

    needed: memory.Estimate
    room: float
    hlo: str
    bytes_per_view: float
    operations_per_view: float
    floor_seconds: float


def here(config: ConfigDict, plan: Plan) -> memory.Estimate:
    devices.start_for_training(config.training.memory_limit_gb)
    devices.require(config.training.devices)
    console.say(COMPILING)
    recipe, requested = _recipe(config, plan), from_config.requested_layout(config)
    return path_timing.choose(recipe, requested, config.training.memory_limit_gb)[1]


def on_card(config: ConfigDict, plan: Plan, card: Card) -> OnCard:
    """For `training.devices` such cards in one host, or for one if that is 0."""
    stand_ins = card.stand_ins(config.training.devices or 1)
    limit_gb = config.training.memory_limit_gb
    room = memory.USABLE_SHARE * gpu_pool.size(card.memory_bytes, limit_gb)
    recipe = _recipe(config, plan)
    console.say(COMPILING)
    with devices.replaced_by(stand_ins):
        requested = path_timing.with_likeliest_path(from_config.requested_layout(config))
        updater, needed = size_search.search(recipe, requested, room)
    hlo, size = updater.step.as_text(), updater.layout.per_device_batch_size
    kernels, views = traffic.kernels(hlo), size * recipe.views_per_record
    steps = plan.examples / (size * len(stand_ins))
    return OnCard(
        needed,
        room,
        hlo,
        sum(each.bytes_moved for each in kernels) / views,
        2 * sum(each.multiplications for each in kernels) / views,
        steps * sum(map(card.least_seconds, kernels)),
    )


def _recipe(config: ConfigDict, plan: Plan) -> Recipe:
    # A recipe needs only the features' shapes, so nothing is written to this folder.
    return Planned(Network.of(Asked(config, Path(os.devnull))), plan, whitens_once=True).recipe
