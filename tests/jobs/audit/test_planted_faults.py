"""Each fault is planted in the product from here, and a named test must then fail."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_privacy.core import updater
from jax_privacy.core.mechanisms import PoissonGaussian
from jax_privacy.core.noise_supply import NoiseSupply
from jax_privacy.core.plan import Plan
from jax_privacy.runtime.devices import AXIS
from tests.training import test_adaptive as adaptive
from tests.training import test_mechanism as checks
from tests.training import test_schedules_and_bands as banded

NOISE, SAMPLE, CLIP = Plan.noise, Plan.sample, updater.clipped_sum
ADAPTED = updater._adapted
ACCUMULATE, APPLY, EVENTS = updater.accumulate, updater.apply, PoissonGaussian.events


def noise_averaged_over_devices(recipe, state, total, noise):
    own = jax.random.normal(jax.random.key(jax.lax.axis_index(AXIS)), noise.shape)
    return APPLY(recipe, state, total, jax.lax.pmean(own * recipe.plan.noise_multiplier, AXIS))


def views_clipped_one_by_one(recipe, layout, total, state, batch):
    for view in range(batch.inputs.shape[2]):
        alone = jnp.broadcast_to(batch.inputs[:, :, view : view + 1], batch.inputs.shape)
        total = ACCUMULATE(recipe, layout, total, state, batch._replace(inputs=alone))
    return total


def divided_by_the_drawn_size(recipe, state, total, noise):
    factor = recipe.plan.batch_size / jnp.maximum(jax.lax.psum(total.tallies[0], AXIS), 1)
    return APPLY(recipe, state, jax.tree.map(lambda x: x * factor, total), noise * factor)


def one_layer_unclipped(gradients, present, clip_norm):
    clipped, norms = CLIP({"a/w": gradients["a/w"]}, present, clip_norm)
    return clipped | CLIP({"b/w": gradients["b/w"]}, present, None)[0], norms


def nan_passed_on(gradients, present, clip_norm):
    norms = CLIP(gradients, present, clip_norm)[1]
    scales = present / jnp.maximum(clip_norm, norms)
    return {name: jnp.tensordot(scales, each, 1) for name, each in gradients.items()}, norms


def first_record_twice(*arguments):
    drawn = SAMPLE(*arguments)
    return np.concatenate([drawn, drawn[:1]])


def fixed_size_batches(plan, secret, step, records):
    return secret.generator("sampling", step).choice(records, plan.batch_size, replace=False)


def a_record_in_two_cohorts(plan, secret, step, records):
    also = [0] if step % 3 != plan.mechanism.cohorts(secret, records)[0] and step % 2 else []
    return np.union1d(SAMPLE(plan, secret, step, records), also).astype(int)


def earlier_noise_forgotten(supply, step, draw):
    return supply._mix(draw).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Fault:
    owner: object
    name: str
    replacement: object
    caught_by: object


NOISE_ON_FOUR_DEVICES = functools.partial(checks.test_noise_is_added_once_and_divided_by_b, 4, 1)
FAULTS = {
    "half the noise": Fault(Plan, "noise", lambda *a: NOISE(*a) / 2, NOISE_ON_FOUR_DEVICES),
    "noise averaged over devices": Fault(
        updater, "apply", noise_averaged_over_devices, NOISE_ON_FOUR_DEVICES
    ),
    "the same noise twice": Fault(
        Plan,
        "noise",
        lambda plan, secret, step, size: NOISE(plan, secret, step // 2, size),
        checks.test_noise_is_uncorrelated_between_weights_updates_and_runs,
    ),
    "views clipped one by one": Fault(
        updater,
        "accumulate",
        views_clipped_one_by_one,
        functools.partial(checks.test_views_are_averaged_before_they_are_clipped, 0),
    ),
    "division by the drawn size": Fault(
        updater, "apply", divided_by_the_drawn_size, checks.test_batches_are_poisson_samples
    ),
    "a record used twice": Fault(
        Plan, "sample", first_record_twice, checks.test_batches_are_poisson_samples
    ),
    "one layer not clipped": Fault(
        updater,
        "clipped_sum",
        one_layer_unclipped,
        checks.test_each_record_is_clipped_over_all_layers_together,
    ),
    "a NaN passed on": Fault(
        updater, "clipped_sum", nan_passed_on, checks.test_records_that_are_not_finite_add_nothing
    ),
    "fixed-size batches": Fault(
        Plan, "sample", fixed_size_batches, checks.test_batches_are_poisson_samples
    ),
    "a record in two cohorts": Fault(
        Plan,
        "sample",
        a_record_in_two_cohorts,
        banded.test_a_record_joins_only_at_its_cohorts_turns,
    ),
    "noise state lost at a resume": Fault(
        NoiseSupply,
        "_correlated",
        earlier_noise_forgotten,
        banded.test_the_noise_goes_on_after_a_resume,
    ),
    "bands accounted but not mixed": Fault(
        NoiseSupply, "_mix", lambda _, draw: draw, banded.test_the_noise_has_the_planned_covariance
    ),
    "a noise schedule accounted but not followed": Fault(
        Plan,
        "noise_multiplier_at",
        lambda plan, step: plan.noise_multiplier,
        adaptive.test_each_update_has_the_noise_that_is_accounted_for_it,
    ),
    "votes without noise": Fault(
        updater,
        "_adapted",
        lambda plan, state, total, noise: ADAPTED(plan, state, total, 0 * noise),
        adaptive.test_the_votes_have_noise_of_their_own_and_are_accounted,
    ),
    "votes with a weight's noise": Fault(
        updater,
        "_adapted",
        lambda plan, state, total, noise: ADAPTED(plan, state, total, noise[:-1]),
        adaptive.test_the_votes_have_noise_of_their_own_and_are_accounted,
    ),
    "votes that are not accounted": Fault(
        Plan,
        "update_events",
        property(lambda plan: plan.mechanism.events(plan, plan.steps)),
        adaptive.test_the_votes_have_noise_of_their_own_and_are_accounted,
    ),
    "an accountant one update short": Fault(
        PoissonGaussian,
        "events",
        lambda mechanism, plan, steps: EVENTS(mechanism, plan, steps - 1),
        checks.test_the_updates_taken_are_the_updates_accounted,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name, monkeypatch):
    fault = FAULTS[name]
    monkeypatch.setattr(fault.owner, fault.name, fault.replacement)
    with pytest.raises(AssertionError):
        fault.caught_by()
