"""What can be measured of the ε=1 config's GPU path with no GPU. It fails if a target is missed."""

import argparse
import sys
import tempfile
from unittest import mock

import jax
import numpy as np
import stretch

from jax_privacy.core.updater import Updater
from jax_privacy.models.kernels.filter_gradients import WIDEST_GROUP
from jax_privacy.runtime import cards, devices, traffic
from jax_privacy.stages import estimates
from jax_privacy.stages.data import Asked
from jax_privacy.stages.planned import Planned
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import made_up

RECORDS_PER_STEP = 128
MOST_MEGABYTES_PER_VIEW = {"bfloat16": 22, "float32": 44}
WIDEST_FILTER = 3
LEAST_VIEWS_PER_SECOND = 100_000


class IdleUpdater(Updater):
    """A device that takes no time: it waits for its inputs to arrive, and computes nothing."""

    def total(self, state, batches, progress):
        for batch in batches:
            jax.block_until_ready(batch)
            progress()
        return ()

    def met_non_finite(self, total):
        return False

    def apply(self, state, total, noise):
        noise.block_until_ready()
        return state, {}


def traffic_is_low(config, paths):
    print("| Path | Precision | MB a view | Widest window | Widest group | Memory | Floor |")
    print("|---" * 7 + "|")
    plan, met = Planned.of(Asked(config)).plan, True
    config.training.per_device_batch_size = RECORDS_PER_STEP
    for path in paths:
        for precision, most in MOST_MEGABYTES_PER_VIEW.items():
            config.training.conv, config.training.precision = path, precision
            found = estimates.on_card(config, plan, cards.CARDS["h100"])
            megabytes, window = found.bytes_per_view / 1e6, traffic.widest_window(found.hlo)
            group, needed = traffic.widest_group(found.hlo), found.needed.total / 2**30
            print(
                f"| {path} | {precision} | {megabytes:.1f} | {window} | {group or ''} | "
                f"{needed:.1f} GB | {found.floor_seconds / 60:.1f} min |",
                flush=True,
            )
            is_low = megabytes <= most and window <= WIDEST_FILTER and group <= WIDEST_GROUP
            met &= path != "cudnn" or is_low
    return met


def host_keeps_up(config):
    stage = Planned.of(Asked(config))
    recipe = stage.recipe
    updater, rates = IdleUpdater(recipe, Layout(1, RECORDS_PER_STEP, "cudnn")), []
    for _ in range(3):
        # The host makes noise ahead only for an accelerator.
        with mock.patch.object(devices, "platform", return_value="gpu"):
            trainer = stage.network.data.gate.opened(stage.plan).trainer(
                updater, made_up.state(recipe)
            )
        with trainer:
            rates.append(stretch.views_per_second(trainer, 10))
    rate = np.median(rates)
    print(f"\nOn {devices.cores()} cores, the host feeds {rate:,.0f} views/s", end=" ")
    print(f"({min(rates):,.0f} to {max(rates):,.0f}).")
    return rate >= LEAST_VIEWS_PER_SECOND


def main():
    parser = argparse.ArgumentParser("scripts/gpu_benchmark", description=__doc__)
    parser.add_argument("--paths", nargs="*", default=["cudnn", "xla"], help="those to compile")
    paths = parser.parse_args().paths
    with tempfile.TemporaryDirectory() as folder:
        config = stretch.eps1_config(folder)
        met = [traffic_is_low(config, paths), host_keeps_up(config)]
    print("Every target is met." if all(met) else "FAILED: a target is missed.")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
