"""The updater on real networks: against slow DP-SGD, plain Optax, and neighbouring data."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from jax_privacy.core import batches
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from jax_privacy.core.updater import Updater
from jax_privacy.data.augment import Augmentation, Preprocessing
from jax_privacy.models.kernels import BACKENDS
from jax_privacy.models.model import Mode, Model
from jax_privacy.models.networks.cnn import TanhCNN
from jax_privacy.models.networks.wide_resnet import WideResNet
from jax_privacy.runtime.devices import first_copy
from jax_privacy.tasks.multi_label import MultiLabel
from jax_privacy.training.layout import Layout
from jax_privacy.training.objective import Objective
from tests import slow_dp_sgd, toys
from tests.helpers import flat

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8)
LABELS = np.arange(24, dtype=np.int32) % 3
WRN = Model(WideResNet(10, 1).network(3), (8, 8, 3))
VIEWS = Augmentation(Preprocessing((8, 8), (8, 8), 3, (0.5,), (0.25,)), 3, 2, True)
PLAN = Plan(24, 9, 2, 0.05, 14.0, 1e-5, "rdp")


@functools.cache
def slow_result():
    return slow_dp_sgd.train(WRN, VIEWS, IMAGES, LABELS, PLAN, Secret.from_seed(0), 0.1, 0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        Layout(1, 4, "winograd", steps_per_call=2),
        Layout(2, 1, "xla"),
        Layout(4, 2, "patches", remat=True, views_per_chunk=2),
        Layout(1, 3, "cudnn"),
        Layout(2, 2, "cudnn", remat=True, views_per_chunk=2),
    ],
    ids=str,
)
def test_agrees_with_slow_dp_sgd(layout):
    records = toys.records_of(IMAGES, LABELS)
    recipe = toys.recipe_for(PLAN, Objective(WRN, VIEWS), records, optax.sgd(0.1), 0.15)
    with toys.trainer_for(recipe, records, layout) as trainer:
        tallies = [trainer.update() for _ in range(PLAN.steps)]
    assert 0 < sum(t["clipped"] for t in tallies) < sum(t["records"] for t in tallies)
    start = flat(WRN.initial_weights(0))
    found = first_copy((trainer.state.weights, trainer.state.average))
    for ours, slow in zip(found, slow_result(), strict=True):
        assert np.linalg.norm(flat(ours) - slow) < 2e-3 * np.linalg.norm(slow - start)


@pytest.mark.slow
def test_mode_none_is_plain_optax():
    model = Model(TanhCNN().network(3), (8, 8, 3))
    plan = Plan(24, 9, 3, 0.0, None, 1e-5)
    optimizer, views = optax.sgd(0.1, momentum=0.9), Augmentation(VIEWS.preprocessing)
    records = toys.records_of(IMAGES, LABELS)
    recipe = toys.recipe_for(plan, Objective(model, views), records, optimizer)
    with toys.trainer_for(recipe, records, Layout(2, 2, "patches")) as trainer:
        for _ in range(plan.steps):
            trainer.update()

    @jax.jit
    @jax.grad
    def gradient(weights, drawn):
        logits = model.apply(weights, views.for_scoring(IMAGES), Mode())
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, LABELS)
        return jnp.sum(losses * drawn) / plan.batch_size

    weights = model.initial_weights(0)
    state = optimizer.init(weights)
    for step in range(plan.steps):
        drawn = np.isin(np.arange(24), plan.sample(Secret.from_seed(0), step, 24))
        change, state = optimizer.update(gradient(weights, drawn), state)
        weights = optax.apply_updates(weights, change)
    assert_allclose(toys.weights_of(trainer), flat(weights), atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "layout"),
    [
        (WRN, Layout(1, 3, "winograd", steps_per_call=2)),
        (Model(TanhCNN().network(3), (8, 8, 3)), Layout(2, 2, "cudnn", True, views_per_chunk=5)),
    ],
    ids=["wrn", "cnn"],
)
def test_with_no_clipping_one_pass_equals_each_records_own_gradient(model, layout):
    weights = np.linspace(0.1, 1, 24, dtype=np.float32)
    records = toys.records_of(IMAGES, LABELS, np.arange(24) // 3 * (LABELS > 0), 2, weights)
    plan = Plan(len(records), 5, 2, 0.0, None, 1e-5)
    recipe = toys.recipe_for(plan, Objective(model, VIEWS), records, optax.sgd(0.01))
    moves, losses = [], []
    for each in (layout, Layout(1, 1, "xla")):
        with toys.trainer_for(recipe, records, each) as trainer:
            losses.append([trainer.update()["loss"] for _ in range(plan.steps)])
        moves.append(toys.weights_of(trainer) - flat(model.initial_weights(0)))
    assert np.linalg.norm(moves[0] - moves[1]) < 2e-3 * np.linalg.norm(moves[1])
    assert_allclose(*losses, rtol=1e-3)


def test_with_no_clipping_a_record_that_is_not_finite_still_adds_nothing():
    trainer = toys.toy([[3, 4], [np.nan, 1], [1, 0], [np.inf, 0]], clip_norm=None)
    assert_allclose(toys.noisy_sums(trainer), [[4, 4]])


def test_with_no_clipping_padding_has_real_labels():
    objective = Objective(
        Model(toys.two_equal_layers, (2,)),
        toys.GivenViews(1),
        task=MultiLabel(),
        losses=lambda logits, targets: logits[:, 0] / targets.sum(),
    )
    records = toys.records_of(np.ones((3, 1, 2), "f"), np.ones((3, 1), np.int32))
    recipe = toys.recipe_for(Plan(3, 3, 1, 0.0, None, 1e-5), objective, records)
    with toys.trainer_for(recipe, records, Layout(1, 8, "patches")) as trainer:
        assert not trainer.updater.met_non_finite(trainer._try_total_in_layout(lambda _: None))


def test_with_no_clipping_the_gradient_norm_is_right_on_average():
    with toys.toy([[3, 4], [0, 1]], clip_norm=None, steps=200) as trainer:
        norms = [trainer.update()["gradient_norm"] / 2 for _ in range(200)]
    assert np.mean(norms) == pytest.approx(3, abs=0.45)


def shift_from_one_huge_record(model, views, conv, precision):
    """How far the sum before noise moves, in the real step, when one such record is added."""
    inputs = np.random.default_rng(0).normal(size=(3, views, *model.input_shape)).astype("f")
    inputs[2] *= 1e6
    records = toys.records_of(inputs, np.int32([0, 1, 2]))
    objective = Objective(model, toys.GivenViews(views), precision)
    recipe = toys.recipe_for(Plan(3, 3, 1, 1.0, 1e-3, 1e-5), objective, records)
    updater = Updater(recipe, Layout(1, 3, conv))
    state = updater.devices.replicate(recipe.initial_state(model.initial_weights(0)))

    def total(count):
        batch = records.read(np.arange(count), np.ones((count, 2), np.uint32), 3)
        batch = updater.devices.replicate(jax.tree.map(lambda x: x[None], batch))
        return flat(first_copy(updater.total(state, [batch]).gradient)).astype(np.float64)

    return np.linalg.norm(total(3) - total(2))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("conv", BACKENDS)
@pytest.mark.parametrize(
    ("model", "views"),
    [
        (WRN, 1),
        (WRN, 8),
        (Model(TanhCNN().network(3), (16, 16, 1)), 1),
        (Model(TanhCNN().network(3), (8, 8, 3)), 2),
    ],
    ids=["wrn-1", "wrn-8", "grey-1", "colour-2"],
)
def test_one_huge_record_moves_the_sum_by_at_most_one(
    model, views, conv, precision, usual_generator
):
    assert 0.999 < shift_from_one_huge_record(model, views, conv, precision) <= 1 + 1e-5


@pytest.mark.slow
def test_only_uint8_images_and_no_float64_reach_the_device():
    records = toys.records_of(IMAGES, LABELS)
    model = Model(TanhCNN().network(3), (8, 8, 3))
    recipe = toys.recipe_for(PLAN, Objective(model, VIEWS), records, optax.adam(0.1), 0.9)
    with toys.trainer_for(recipe, records, Layout(2, 2, "patches")) as trainer:
        batch = next(batches.read_from(0, trainer.updater, records, Secret.from_seed(0)))
        trainer.update()
    assert (batch.inputs.dtype, batch.inputs.shape) == (np.uint8, (2, 1, 2, 1, 8, 8, 3))
    assert "f64" not in trainer.updater.step.as_text()
    assert all(array.dtype != np.float64 for array in jax.live_arrays())


@pytest.mark.slow
def test_the_compiled_step_is_the_same_whatever_the_batch_size():
    trainer = toys.toy(np.ones((4096, 6)), batch_size=64, steps_per_call=4)
    small = trainer.updater
    plan = dataclasses.replace(small.recipe.plan, batch_size=4096)
    large = Updater(dataclasses.replace(small.recipe, plan=plan), small.layout)
    for size in ("temp_size_in_bytes", "argument_size_in_bytes", "output_size_in_bytes"):
        assert len({getattr(each.step.memory_analysis(), size) for each in (small, large)}) == 1
    assert len({each.step.as_text().count(" = ") for each in (small, large)}) == 1
