import dataclasses
import re

import jax
import numpy as np
import pytest

import jax_privacy
from jax_privacy import RunError, UserError
from jax_privacy.core.updater import Updater
from jax_privacy.runtime import devices
from jax_privacy.settings import override
from jax_privacy.training.evaluation import Evaluator
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import memory, size_search
from jax_privacy.tuning.memory import Estimate
from tests import helpers
from tests.helpers import tiny_config, tiny_flags
from tests.toys import noisy_sums, toy

MB = 2**20
AUTO = Layout(0, 0, "patches")


def recipe_of(config):
    stage = helpers.planned(config)
    return stage.recipe


def temporary_bytes(recipe, layout):
    return Updater(recipe, layout).step.memory_analysis().temp_size_in_bytes


class Accelerator:
    """A made-up device: 100 MB of state, and a step of 40 MB and 10 a view, or 3 rematerialised."""

    def __init__(self, monkeypatch, views=16, batch_size=4096):
        monkeypatch.setattr(devices, "on_cpu", lambda: False)
        monkeypatch.setattr(memory, "state_bytes", lambda recipe, count: 100 * MB)
        self.recipe = toy(np.zeros((50_000, views, 2)), batch_size).updater.recipe
        self.compilations = 0

    def measure(self, updater):
        self.compilations += 1
        layout = updater.layout
        views = layout.per_device_batch_size * (
            layout.views_per_chunk or self.recipe.views_per_record
        )
        return Estimate(layout, 0, 100 * MB, (40 + views * (3 if layout.remat else 10)) * MB)

    def fit(self, megabytes, requested=AUTO):
        updater, needed = size_search.search(self.recipe, requested, megabytes * MB, self.measure)
        assert needed.total <= megabytes * MB
        assert self.compilations <= 3
        return updater.layout


@pytest.mark.parametrize("room", [300, 700, 2000, 10_000, 20_000])
def test_the_chosen_size_is_near_the_largest_that_fits(room, monkeypatch):
    layout = Accelerator(monkeypatch).fit(room)
    assert 0.8 * ((room - 140) // 160) <= layout.per_device_batch_size
    assert (layout.remat, layout.views_per_chunk) == (False, 0)


def test_a_card_with_room_compiles_once(monkeypatch):
    device = Accelerator(monkeypatch)
    assert device.fit(70_000).per_device_batch_size > 100
    assert device.compilations == 1


def test_padding_is_kept_small(monkeypatch):
    layout = Accelerator(monkeypatch, views=1, batch_size=256).fit(10**6)
    assert 256 <= layout.per_device_batch_size * layout.devices <= 320


def test_blocks_are_rematerialised_before_views_are_chunked(monkeypatch):
    layout = Accelerator(monkeypatch).fit(200)
    assert (layout.per_device_batch_size, layout.remat, layout.views_per_chunk) == (1, True, 0)
    layout = Accelerator(monkeypatch).fit(165)
    assert layout.remat
    assert 1 <= layout.views_per_chunk <= 8


def test_if_nothing_fits_it_says_how_much_and_what_to_change(monkeypatch):
    with pytest.raises(UserError, match=r"needs 0\.14 GB.*there is 0\.12 GB.*model\.width"):
        Accelerator(monkeypatch).fit(120)


def test_a_size_that_cannot_fit_is_refused_with_the_largest_that_does(monkeypatch):
    device = Accelerator(monkeypatch)
    with pytest.raises(UserError, match=r"per_device_batch_size is 64.*largest that fits is 11;"):
        device.fit(2000, dataclasses.replace(AUTO, per_device_batch_size=64))
    assert device.compilations <= 3


@pytest.mark.slow
def test_the_refusal_names_a_size_that_really_fits(command, monkeypatch):
    monkeypatch.setattr(memory, "overhead", lambda: 0)
    flags = tiny_flags({"training.memory_limit_gb": 0.05, "training.per_device_batch_size": 4000})
    outcome = command("train", *flags)
    assert outcome.status == 2
    largest = int(re.search(r"largest that fits is (\d+)", outcome.err)[1])
    for size, status in ((largest, 0), (largest * 11 // 10 + 1, 2)):
        outcome = command(
            "plan", *flags, "--memory", f"--config.training.per_device_batch_size={size}"
        )
        assert outcome.status == status


@pytest.mark.slow
def test_remat_and_chunks_really_save_memory_and_evaluation_needs_less():
    recipe = recipe_of(
        tiny_config({"model.name": "wrn", "model.depth": 16, "augment.multiplicity": 16})
    )
    layouts = [Layout(1, 1, "patches", *each) for each in ((False, 0), (True, 0), (True, 2))]
    plain, remat, chunked = (temporary_bytes(recipe, layout) for layout in layouts)
    assert chunked < 0.5 * remat
    assert remat < 0.7 * plain
    example = jax.ShapeDtypeStruct((16, 16, 1), np.uint8)
    objective = recipe.objective
    scoring = Evaluator(
        objective.model,
        objective.views.for_scoring,
        example,
        devices.Devices(1),
        layouts[0].backend,
        16,
    )
    assert scoring.forward.memory_analysis().temp_size_in_bytes < remat


@pytest.mark.slow
def test_each_further_ode_step_costs_only_its_state():
    def needed(steps):
        config = jax_privacy.load_config("ode_net")
        override(config, {"model.options.steps": steps, "privacy.accountant": "rdp"})
        return temporary_bytes(recipe_of(config), Layout(1, 4, "xla"))

    one_state = 4 * 2 * 8 * 8 * 16 * 4
    assert (needed(36) - needed(4)) / 32 == pytest.approx(one_state, rel=0.1)


def run_out_of_memory(monkeypatch, when):
    total = Updater.total

    def failing(self, state, batches, progress):
        def partly():
            for number, batch in enumerate(batches):
                if when(self.layout, int(devices.first_copy(state.step)), number):
                    raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
                yield batch

        return total(self, state, partly(), progress)

    monkeypatch.setattr(Updater, "total", failing)


@pytest.mark.slow
def test_running_out_of_memory_in_mid_update_changes_nothing(monkeypatch, capsys):
    gradients = np.random.default_rng(0).normal(size=(100, 2, 6))
    expected = noisy_sums(toy(gradients, 50, sigma=1.0, steps=4))
    run_out_of_memory(
        monkeypatch,
        lambda layout, step, call: step == 2 and call == 3 and layout.per_device_batch_size > 2,
    )
    trainer = toy(gradients, 50, sigma=1.0, steps=4)
    np.testing.assert_allclose(noisy_sums(trainer), expected, atol=1e-4)
    assert trainer.updater.layout.per_device_batch_size == 2
    assert capsys.readouterr().err.count("Out of memory") == 2


def test_running_out_for_good_ends_with_a_message(monkeypatch):
    run_out_of_memory(monkeypatch, lambda *_: True)
    trainer = toy(np.ones((4, 4, 2)), per_device_batch_size=2)
    with pytest.raises(RunError, match="one view at a time"):
        noisy_sums(trainer)
    assert (trainer.updater.layout.remat, trainer.updater.layout.views_per_chunk) == (True, 1)


@pytest.mark.parametrize(
    ("own", "folder", "limit", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_a_container_or_job_counts(own, folder, limit, used, tmp_path):
    for place, most in ((folder, "1000"), (f"{folder}/step", "max")):
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / limit).write_text(f"{most}\n")
        (tmp_path / place / "memory.stat").write_text(f"file 500\n{used} 300\n")
    assert memory._free_in_container(tmp_path, own) == 700


def test_without_clipping_a_frozen_body_still_counts_towards_a_steps_size():
    whole, head = (
        memory.activations_of_record(
            recipe_of(tiny_config({"privacy.mode": "none", "model.trainable": trainable})), AUTO
        )
        for trainable in ("all", "head")
    )
    assert head == whole > 28 * 28 * 4


@pytest.mark.slow
def test_only_a_large_model_hands_memory_back_after_each_update(command, monkeypatch, tmp_path):
    def releases(name, many_weights):
        calls = []
        monkeypatch.setattr(memory, "_MANY_WEIGHTS", many_weights)
        monkeypatch.setattr(memory, "release_unused", lambda: calls.append(None))
        flags = tiny_flags({"training.steps": 3})
        assert command("train", *flags, f"--workdir={tmp_path / name}").status == 0
        return len(calls)

    assert releases("small", memory._MANY_WEIGHTS) + 3 == releases("large", 1)
