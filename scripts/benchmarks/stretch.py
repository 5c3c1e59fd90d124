"""A timed stretch of training, and the shipped ε=1 config on made-up images of CIFAR-10's size."""

import contextlib
import time

import ours

import jax_privacy
from jax_privacy.settings import override


class TimeIsUpError(Exception):
    pass


def eps1_config(folder):
    config = jax_privacy.load_config("cifar10_wrn_16_4_eps1")
    override(config, ours.made_up_data(folder, 50_000, (32, 32, 3)))
    return config


def views_per_second(trainer, seconds):
    """From the first call that finishes. It can stop in mid-update, since a CPU's are long."""
    recipe, marks = trainer.updater.recipe, []

    def note(share_of_update):
        marks.append((time.perf_counter(), trainer.step + share_of_update))
        if marks[-1][0] - marks[0][0] > seconds:
            raise TimeIsUpError

    with contextlib.suppress(TimeIsUpError):
        while trainer.step < recipe.plan.steps:
            trainer.update(note)
            note(0)
    (started, first), (ended, last) = marks[0], marks[-1]
    return (last - first) * recipe.plan.batch_size * recipe.views_per_record / (ended - started)
