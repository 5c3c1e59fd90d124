"""A noise schedule and adaptive clipping: what is accounted, and what the real updater does."""

import json

import dp_accounting
import numpy as np
import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core import mechanisms
from jax_privacy.core.plan import VOTE
from jax_privacy.runtime.devices import first_copy
from tests import helpers, own
from tests.toys import noisy_sums, toy
from tests.training.test_schedules_and_bands import planned

BOTH = {"privacy.noise_schedule": "1:2,3:0.5", "privacy.clip_quantile": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize("accountant", ["rdp", "pld"])
@pytest.mark.parametrize("quantile", [0.0, 0.5])
def test_epsilon_is_dp_accountings_own(accountant, quantile):
    schedules = {
        "privacy.noise_schedule": "100:1.5,250:0.8,999:0.1",
        "training.batch_schedule": "200:2",
    }
    plan = planned(
        {**schedules, "privacy.clip_quantile": quantile, "privacy.accountant": accountant}
    )
    total = {"rdp": dp_accounting.rdp.RdpAccountant, "pld": dp_accounting.pld.PLDAccountant}[
        accountant
    ]()
    for rate, multiple, steps in (
        (0.01, 1, 100),
        (0.01, 1.5, 100),
        (0.02, 1.5, 50),
        (0.02, 0.8, 51),
    ):
        sigmas = [multiple * plan.noise_multiplier] + [
            multiple * plan.noise_multiplier / 0.2
        ] * bool(quantile)
        noise = dp_accounting.GaussianDpEvent(sum(each**-2 for each in sigmas) ** -0.5)
        total.compose(dp_accounting.PoissonSampledDpEvent(rate, noise), steps)
    assert plan.epsilon == pytest.approx(total.get_epsilon(1e-5), rel=2e-3)
    assert 1.99 < plan.epsilon <= 2


def test_each_update_has_the_noise_that_is_accounted_for_it():
    scheduled = mechanisms.of(noise_schedule=[(1, 3.0), (3, 0.5)])
    trainer = toy(np.zeros((2, 40_000)), sigma=2.0, steps=4, mechanism=scheduled)
    accounted = [
        x.noise_multiplier for x in trainer.updater.recipe.plan.events for _ in range(x.steps)
    ]
    assert accounted == [2, 6, 6, 1]
    assert noisy_sums(trainer).std(axis=1) == pytest.approx(accounted, rel=0.02)


def clip_norms(trainer):
    with trainer:
        found = [float(first_copy(trainer.state.clip_norm))]
        while trainer.step < trainer.updater.recipe.plan.steps:
            trainer.update()
            found.append(float(first_copy(trainer.state.clip_norm)))
    return np.array(found)


def votes(trainer):
    """Each update's noisy sum of votes, read back from how C moved."""
    plan = trainer.updater.recipe.plan
    within = plan.clip_quantile - np.diff(np.log(clip_norms(trainer))) / 0.2
    return (within - 0.5) * 2 * VOTE * plan.batch_size


@pytest.mark.parametrize("devices", [1, 2])
def test_c_settles_at_the_quantile_and_is_what_clips(devices):
    gradients = np.linspace(1, 100, 100)[:, None] * [0.6, 0.8]
    trainer = toy(
        gradients, steps=200, clip_quantile=0.3, per_device_batch_size=64, devices=devices
    )
    assert noisy_sums(trainer)[-1, 0] / 0.6 == pytest.approx(70 + 465 / 30.5, rel=0.01)
    assert float(first_copy(trainer.state.clip_norm)) == pytest.approx(30.5, abs=0.6)


@pytest.mark.parametrize(("extra", "vote"), [(1e9, -VOTE), (1e-3, VOTE), (np.nan, 0)])
def test_a_record_casts_one_vote(extra, vote):
    gradients = np.array([[3.0, 4], [0.1, 0], [5, 0], [extra, 0]])
    before, after = (
        votes(toy(x, batch_size=len(x), clip_quantile=0.5)) for x in (gradients[:3], gradients)
    )
    assert after - before == pytest.approx([vote], abs=1e-4)


def test_the_votes_have_noise_of_their_own_and_are_accounted():
    trainer, again = (
        toy(
            np.full((1, 2), np.nan),
            sigma=0.1,
            steps=400,
            clip_quantile=0.5,
            per_device_batch_size=1,
        )
        for _ in range(2)
    )
    (event,), noise = trainer.updater.recipe.plan.events, votes(trainer)
    assert noise.std() == pytest.approx(0.1, rel=0.12)
    assert np.abs(np.corrcoef(noise, noisy_sums(again).T)[0, 1:]).max() < 0.2
    assert event.noise_multiplier**-2 == pytest.approx(0.1**-2 + (0.1 / VOTE) ** -2)


@pytest.mark.slow
def test_they_are_resumed_stated_verified_and_audited(here, command):
    config = own.config({**BOTH, "privacy.seed": 0})
    jax_privacy.train(config, "whole")
    helpers.crash_after(3, config, here / "resumed")
    jax_privacy.train(config, "resumed")
    assert np.array_equal(*(helpers.flat(helpers.weights(here / x)) for x in ("whole", "resumed")))
    words = (here / "resumed/release/privacy.md").read_text()
    assert ("σ from update 3: 0.5 times" in words, "0.5 quantile" in words) == (True, True)
    assert command("verify", "resumed").status == 0
    assert command(*own.audit(BOTH), "--count=200", "--workdir=audit").status == 0
    assert json.loads((here / "audit/audit.json").read_text())["clip_quantile"] == 0.5


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"privacy.noise_schedule": "10:0"}, "rising order"),
        ({"privacy.noise_schedule": "10:2", "privacy.bands": 2}, "one σ"),
        ({"privacy.clip_quantile": 0.5, "privacy.clipping": "per_layer"}, "Set that to flat"),
    ],
)
def test_what_cannot_work_is_refused(changes, words):
    with pytest.raises(UserError, match=words):
        planned(changes)
