import math

import numpy as np
import pytest

from jax_privacy.auditing import bound
from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.solve import solve
from tests.helpers import read_json, tiny_flags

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
    assert 1.5 <= found["epsilon_lower_bound"] < found["epsilon"] <= 4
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
def test_a_quarter_of_the_noise_is_caught(command, tmp_path, monkeypatch):
    noise = Plan.noise
    monkeypatch.setattr(Plan, "noise", lambda *arguments: noise(*arguments) / 4)
    outcome = command("audit", *QUICK, "--workdir=audit")
    assert outcome.status == 1
    assert "REFUTED" in outcome.out
    assert read_json(tmp_path / "audit" / "audit.json")["epsilon_lower_bound"] > 4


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


def test_the_papers_worked_figures():
    """Steinke et al., appendix D: 75 right of 100 guesses, at 95% confidence."""
    for canaries, delta, epsilon in ((100, 0, 0.702), (100, 1e-4, 0.699), (1000, 1e-4, 0.673)):
        assert bound._largest_refuted(canaries, 100, 75, delta, 0.05) == pytest.approx(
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
