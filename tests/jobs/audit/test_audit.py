import functools
import math

import dp_accounting
import jax
import numpy as np
import pytest
import scipy.stats

from jax_privacy.core.accounting import Event
from jax_privacy.core.plan import Plan
from jax_privacy.core.tradeoff import Profile
from jax_privacy.jobs.audit import bound, canaries
from jax_privacy.stages.solve import solve
from tests import helpers, own
from tests.helpers import read_json, tiny_flags

pytestmark = pytest.mark.usefixtures("optimised")
# The audit's config with few ordinary records and few updates. The canaries are as many.
QUICK = [
    "--config=audit",
    "--config.data.train_split=train[:50]",
    "--config.data.image_size=16",
    "--config.training.steps=20",
    "--config.privacy.seed=0",
]


@pytest.mark.slow
def test_gradient_canaries_find_much_of_the_claim_and_no_more(command, tmp_path):
    outcome = command("audit", *QUICK, "--workdir=audit")
    assert outcome.status == 0, outcome.err
    found = read_json(tmp_path / "audit" / "audit.json")
    assert 1.5 <= found["epsilon_lower_bound"] < found["epsilon_empirical"] < found["epsilon"] <= 4
    assert (found["confidence"], found["releasable"], found["num_examples"]) == (
        0.95,
        False,
        10_050,
    )
    assert {path.name for path in (tmp_path / "audit").iterdir()} == {
        "audit.json",
        "audit.png",
        "private",
    }
    assert command("audit", *QUICK, "--workdir=audit").out == outcome.out
    assert command("audit", *QUICK, "--workdir=audit", "--count=500").status == 2


@pytest.mark.slow
def test_half_the_noise_is_caught(command, tmp_path, monkeypatch):
    noise = Plan.noise
    monkeypatch.setattr(Plan, "noise", lambda *arguments: noise(*arguments) / 2)
    outcome = command("audit", *QUICK, "--workdir=audit")
    assert outcome.status == 1
    assert "REFUTED" in outcome.out
    assert read_json(tmp_path / "audit" / "audit.json")["epsilon_empirical"] > 4


@pytest.mark.slow
@pytest.mark.parametrize(("share", "status"), [(1.0, 0), (0.5, 1)])
def test_correlated_noise_is_audited_as_closely(share, status, command, tmp_path, monkeypatch):
    noise = Plan.noise
    monkeypatch.setattr(Plan, "noise", lambda *arguments: noise(*arguments) * share)
    banded = ["--config.privacy.bands=4", "--config.training.batch_size=2000"]
    assert command("audit", *QUICK, *banded, "--workdir=audit").status == status
    assert read_json(tmp_path / "audit" / "audit.json")["epsilon_empirical"] > 2


@pytest.mark.slow
def test_gradient_canaries_expose_training_without_clipping(command, tmp_path):
    changes = {"privacy.mode": "none", "training.batch_size": 600, "optimizer.learning_rate": 0.01}
    command("audit", *tiny_flags(changes), "--count=400", "--workdir=audit")
    assert read_json(tmp_path / "audit" / "audit.json")["epsilon_lower_bound"] > 3


@pytest.mark.slow
def test_mislabelled_canaries_expose_training_without_privacy(command, tmp_path):
    def lower_bound(name, changes):
        memorising = {
            "training.steps": 150,
            "training.batch_size": 100,
            "training.per_device_batch_size": 50,
            "optimizer.name": "adam",
            "optimizer.learning_rate": 0.02,
        }
        flags = tiny_flags({**memorising, "augment.flip": False, "privacy.seed": 0, **changes})
        assert (
            command(
                "audit", *flags, "--canaries=mislabelled", "--count=400", f"--workdir={name}"
            ).status
            == 0
        )
        return read_json(tmp_path / name / "audit.json")["epsilon_lower_bound"]

    assert lower_bound("none", {"privacy.mode": "none"}) > 2
    assert lower_bound("private", {"privacy.noise_multiplier": 20}) < 0.5


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"privacy.clipping": "automatic"}, ""),
        ({"privacy.clipping": "per_layer"}, "only 71% of the clip norm"),
        ({"privacy.clip_function": lambda x: jax.tree.map(lambda g: g.clip(-0.1, 0.1), x)}, "10%"),
    ],
)
def test_a_rule_that_blinds_the_audit_is_named(changes, warning, here, capsys):
    stage = helpers.planned(own.config(changes))
    recipe = stage.recipe
    capsys.readouterr()
    canaries.GradientCanaries(stage.network.data.gate.for_the_owner().train, 2, 10, None).recipe(
        recipe
    )
    said = capsys.readouterr().err
    assert (bool(said), warning in said) == (bool(warning), True)


def test_the_verdicts_two_tests_share_its_error(monkeypatch):
    errors, plan = [], Plan(100, 100, 1, 1.0, 1.0, 1e-5)
    monkeypatch.setattr(bound, "refutes_curve", lambda *given: errors.append(given[-1]))
    monkeypatch.setattr(bound, "_largest_refuted", lambda *given: errors.append(given[-1]) or 0)
    run = simulated(plan, 2000, np.random.default_rng(0))
    bound.refutes(*run, plan), bound.lower_bound(*run, plan.delta)
    assert sum(errors) == pytest.approx(1 - bound.CONFIDENCE)


def test_the_papers_worked_figures():
    """Steinke et al., appendix D: 75 right of 100 guesses, at 95% confidence."""
    for count, delta, epsilon in ((100, 0, 0.702), (100, 1e-4, 0.699), (1000, 1e-4, 0.673)):
        assert bound._largest_refuted(count, 100, 75, delta, 0.05) == pytest.approx(
            epsilon, abs=0.001
        )


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", ["gaussian", "randomised response", "nothing"])
def test_on_correct_mechanisms_it_is_wrong_at_most_one_time_in_twenty(mechanism):
    generator, wrong = np.random.default_rng(0), 0
    epsilon = 0.0 if mechanism == "nothing" else 1.0
    sigma = solve(Plan(1, 1, 1, 1.0, 1.0, 1e-5), "noise_multiplier", 1.0).noise_multiplier
    for _ in range(300):
        included = generator.random(1000) < 0.5
        scores = included + sigma * generator.standard_normal(1000)
        if mechanism != "gaussian":
            # Randomised response is the worst case: every guess is as good as ε allows.
            lies = generator.random(1000) < 1 / (1 + math.exp(epsilon))
            scores = (included ^ lies) + generator.random(1000) / 2
        wrong += bound.lower_bound(scores, included, 1e-5).epsilon > epsilon
    assert wrong <= 0.05 * 300


def simulated(plan, count, generator, noise=1.0):
    """The scores that gradient canaries get from a correct run, or one with less noise."""
    included = generator.random(count) < 0.5
    drawn = generator.binomial(plan.steps, plan.sampling_rate, count)
    deviation = noise * plan.noise_multiplier * math.sqrt(plan.steps)
    return included * drawn + deviation * generator.standard_normal(count), included


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "steps"), [(100, 1), (50, 40), (2, 5)])
def test_the_verdict_errs_in_at_most_one_correct_run_in_twenty(batch_size, steps):
    plan = solve(Plan(100, batch_size, steps, 1.0, 1.0, 1e-6), "noise_multiplier", 4.0)
    generator = np.random.default_rng(0)
    runs = [simulated(plan, 2000, generator) for _ in range(200)]
    by_curve = np.array([bound.refutes(*each, plan) for each in runs])
    by_bound = [bound.lower_bound(*each, plan.delta).epsilon > plan.epsilon for each in runs[:20]]
    assert (by_curve.sum() <= 0.025 * 200, any(by_bound)) == (True, False)
    assert bound.refutes(*simulated(plan, 200_000, generator, noise=0.2), plan)


def test_the_f_dp_test_gives_the_known_figure_for_an_ideal_attack():
    """10,000 canaries under the Gaussian mechanism of ε=4, with the best number of guesses."""
    normal, mu = scipy.stats.norm, 1 / dp_accounting.get_sigma_gaussian(4.0, 1e-5)

    def is_refuted(epsilon):
        curve = Profile.of(
            [Event("", 1.0, dp_accounting.get_sigma_gaussian(epsilon, 1e-5), 1)], 1e-10
        )
        for threshold in np.arange(1.2, 3, 0.2):
            right, wrong = 10_000 * normal.sf(threshold + np.array([-mu, mu]) / 2)
            guesses = round(right + wrong), round(right)
            if bound.refutes_curve(
                10_000, *guesses, functools.partial(bound.least_false_positive_rate, curve), 0.05
            ):
                return True
        return False

    assert (is_refuted(2.65), is_refuted(2.85)) == (True, False)
