"""Sampling, clipping and noise, seen only through what the real updater does to the weights."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from jax_privacy.core.secret import Secret
from jax_privacy.runtime.devices import Devices, first_copy
from tests.helpers import flat
from tests.toys import noisy_sums, toy


@pytest.mark.slow
def test_batches_are_poisson_samples():
    counts = noisy_sums(toy(np.eye(1000), batch_size=10, steps=1500, devices=2))
    assert_allclose(counts, counts.round(), atol=1e-3)
    counts = counts.round()
    assert counts.max() == 1
    assert counts.sum(axis=1).mean() == pytest.approx(10, abs=0.3)
    assert counts.sum(axis=1).var() == pytest.approx(9.9, abs=1.2)
    touched = counts.reshape(15, 100, 1000).any(axis=1).mean()
    assert touched == pytest.approx(0.634, abs=0.015)


@pytest.mark.slow
def test_empty_batches_are_noisy_counted_updates():
    with toy(np.ones((100, 2000)), batch_size=1, sigma=1.0, steps=600) as trainer:
        drawn, moves, before = [], [], 0
        for _ in range(600):
            drawn.append(trainer.update()["records"])
            now = flat(first_copy(trainer.state.weights))
            moves.append(now - before)
            before = now
    empty = np.array(drawn) == 0
    assert empty.mean() == pytest.approx(0.366, abs=0.06)
    assert_allclose(np.std(moves, axis=1)[empty], 1, rtol=0.1)
    assert first_copy(trainer.state.step) == 600


@pytest.mark.parametrize(("devices", "steps_per_call"), [(1, 1), (1, 2), (2, 16)])
def test_any_number_drawn_sums_like_a_loop_with_one_compilation(
    devices, steps_per_call, monkeypatch
):
    gradients = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32) / 2
    drawn = [0, 1, 7, 8, 9, 25]
    monkeypatch.setattr(
        "jax_privacy.core.plan.Plan.sample",
        lambda plan, secret, step, records: np.arange(drawn[step]),
    )
    compiled, compile_ = [], Devices.compile
    monkeypatch.setattr(Devices, "compile", lambda *a, **k: compiled.append(1) or compile_(*a, **k))
    trainer = toy(gradients, 4, steps=6, devices=devices, steps_per_call=steps_per_call)
    trainer.updater.compile()
    compiled.clear()
    clipped = gradients / np.maximum(1, np.linalg.norm(gradients, axis=1, keepdims=True))
    assert_allclose(noisy_sums(trainer), [clipped[:n].sum(axis=0) for n in drawn], atol=1e-5)
    assert not compiled


@pytest.mark.parametrize("filling", [np.nan, np.inf, 7.0])
def test_what_a_padding_row_holds_changes_nothing(filling, monkeypatch):
    trainer = toy([[3, 4], [0, 0.5]], devices=2)
    read = trainer._records.read

    def polluted(indices, keys, rows):
        batch = read(indices, keys, rows)
        batch.inputs[len(indices) :] = filling
        return batch

    monkeypatch.setattr(trainer._records, "read", polluted)
    assert_allclose(noisy_sums(trainer), [[0.6, 1.3]], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2, 4])
@pytest.mark.parametrize("accumulation_steps", [1, 4, 16])
def test_noise_is_added_once_and_divided_by_b(devices, accumulation_steps):
    size = 64 // devices // accumulation_steps
    trainer = toy(np.zeros((64, 100_000)), sigma=2.0, devices=devices, per_device_batch_size=size)
    (update,) = noisy_sums(trainer) / 64
    assert update.std() == pytest.approx(0.03125, rel=0.01)
    assert abs(update.mean()) < 4 * 0.03125 / np.sqrt(update.size)


def test_noise_does_not_depend_on_the_clip_norm():
    (total,) = noisy_sums(toy(np.zeros((4, 100_000)), sigma=2.0, clip_norm=0.1))
    assert total.std() == pytest.approx(2, rel=0.01)


def test_noise_is_uncorrelated_between_weights_updates_and_runs():
    zeros = np.zeros((4, 40_000))
    runs = [noisy_sums(toy(zeros, sigma=1.0, steps=2, secret=Secret.fresh())) for _ in range(2)]
    pieces = np.reshape(runs, (8, 20_000))
    assert np.abs(np.corrcoef(pieces) - np.eye(8)).max() < 0.05


@pytest.mark.parametrize("views_per_chunk", [0, 1])
def test_views_are_averaged_before_they_are_clipped(views_per_chunk):
    trainer = toy([[[3, 0], [0, 4]]], views_per_chunk=views_per_chunk)
    assert_allclose(noisy_sums(trainer), [[0.6, 0.8]], rtol=1e-6)


@pytest.mark.slow
def test_chunks_that_do_not_divide_the_views_count_each_once():
    views = np.random.default_rng(0).normal(size=(1, 5, 4)) / 10
    assert_allclose(noisy_sums(toy(views, views_per_chunk=3)), views.mean(axis=1), rtol=1e-5)


def test_each_record_is_clipped_over_all_layers_together():
    assert_allclose(noisy_sums(toy([[3, 4], [0, 0.5]])), [[0.6, 1.3]], rtol=1e-6)


@pytest.mark.slow
def test_a_gradient_within_the_clip_norm_is_divided_by_it():
    assert_allclose(noisy_sums(toy([[3, 4]], clip_norm=10.0)), [[0.3, 0.4]], rtol=1e-6)


@pytest.mark.slow
def test_records_that_are_not_finite_add_nothing():
    trainer = toy([[3, 4], [np.nan, 0], [np.inf, 0], [0, 0]])
    assert_allclose(noisy_sums(trainer), [[0.6, 0.8]], rtol=1e-6)


def test_all_images_of_a_group_move_the_sum_by_at_most_one():
    gradients = np.array([[3, 0]] * 2 + [[0, 4]] * 2 + [[0, 0.5]] + [[1e6, 0]] * 9)
    groups = np.array(["a"] * 4 + ["b"] + ["c"] * 9, object)
    assert_allclose(noisy_sums(toy(gradients, groups=groups)), [[1.6, 1.3]], rtol=1e-6)


def test_a_large_group_gives_other_images_each_time():
    trainer = toy(np.eye(12) / 2, groups=np.array(["a"] * 12, object), steps=30)
    taken = (noisy_sums(trainer) * 2 * 5).round(3)
    assert set(taken.ravel()) == {0, 1}
    assert (taken.sum(axis=1) == 5).all()
    assert taken.any(axis=0).all()


def test_frozen_weights_stay_bit_identical_and_out_of_the_norm():
    decay = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(1.0))
    options = {"trainable": ["a/w"], "optimizer": decay, "ema_decay": 0.5}
    assert_allclose(noisy_sums(toy([[0.5, 400]], recipe_options=options)), [[0.5]])
    with toy([[3, 4]], sigma=5.0, steps=3, recipe_options=options) as trainer:
        frozen = trainer.updater.devices.replicate({"b/w": np.float32([[0.123]])})
        trainer.state = trainer.state._replace(frozen=frozen)
        for _ in range(3):
            trainer.update()
    released = first_copy(trainer.state.released)
    assert released["b/w"].tobytes() == np.float32(0.123).tobytes()
    assert released["a/w"] != 0


def test_training_never_goes_past_the_plan():
    with toy([[3, 4]], sigma=1.0, steps=1) as trainer:
        trainer.update()
        with pytest.raises(IndexError, match="outside the plan"):
            trainer.update()


def test_the_updates_taken_are_the_updates_accounted():
    trainer = toy([[3, 4]], sigma=1.0, steps=1)
    assert len(noisy_sums(trainer)) == 1
    assert trainer.updater.recipe.plan.epsilon == pytest.approx(4.729, abs=0.002)
