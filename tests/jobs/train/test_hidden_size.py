"""With privacy.hide_size, N is a noisy count that ε covers, and the exact one stays in private/."""

import re

import numpy as np
import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core import accounting
from jax_privacy.core.plan import RECORD_COUNT
from jax_privacy.core.secret import Secret
from jax_privacy.stages import planning
from tests import helpers, own, toys

RECORDS = 1873
HIDDEN = {
    "privacy.hide_size": True,
    "privacy.solve_for": "noise_multiplier",
    "privacy.epsilon": 1.0,
    "training.batch_size": 4096,
    "training.per_device_batch_size": 512,
}


@pytest.fixture
def settings(here):
    return {**helpers.save_npz(here / "data.npz", train=RECORDS, size=4), **HIDDEN}


def mentions(folder, *texts):
    """Where the exact N stands as a number of its own, outside private/."""
    exact = re.compile(r"(?<![\w.])1,?873(\.0)?(?![\w.])")
    paths = (x for x in folder.rglob("*") if x.is_file() and "private" not in x.parts)
    # Charts are full of coordinates, and none of them is a count.
    found = {x: re.sub(r"(?s)<svg.*?</svg>", "", x.read_text(errors="replace")) for x in paths}
    return [place for place, text in [*found.items(), *enumerate(texts)] if exact.search(text)]


@pytest.mark.slow
def test_the_count_has_the_noise_that_the_plan_pays_for(here, settings):
    config = own.config(settings)
    (paid,) = jax_privacy.plan(config).others
    assert (paid.name, paid.sampling_rate, paid.steps) == (RECORD_COUNT, 1, 1)

    def size(count, seed):
        return planning.size(config, toys.gate_for(np.zeros((count, 1)), seed=seed))

    counts, more = (np.array([size(n, seed) for seed in range(2000)]) for n in (900, 901))
    assert (more - counts == 1).all()
    assert counts.std() == pytest.approx(paid.noise_multiplier, rel=0.05)
    assert len({size(900, None) for _ in range(20)}) > 5


@pytest.mark.slow
@pytest.mark.parametrize("public", [False, True])
def test_the_exact_count_is_nowhere_outside_private(public, here, settings, command, monkeypatch):
    monkeypatch.setattr(Secret, "fresh", lambda: Secret.from_seed(1))
    flags = own.flags({**settings, "data.public": public, "privacy.ledger": "out/ledger"})
    outcomes = [command("plan", *flags), command("train", *flags, "--workdir=out/run")]
    outcomes.append(command("evaluate", *flags, "--model=out/run"))
    assert [each.status for each in outcomes] == [0, 0, 0]
    assert mentions(here / "out", *(each.out + each.err for each in outcomes)) == []
    facts = helpers.read_json(here / "out/run/release/privacy.json")
    assert facts["num_examples_source"] == "noised"
    assert 0 < abs(facts["num_examples"] - RECORDS) < 200
    assert "knows every other record" in (here / "out/run/release/privacy.md").read_text()
    assert command("verify", "out/run").status == 0

    command("train", *flags, "--noconfig.privacy.hide_size", "--workdir=out/counted")
    assert mentions(here / "out/counted"), "the search finds a count that is there"


@pytest.mark.slow
def test_a_count_is_shown_only_once_it_is_kept(here, settings, capsys, monkeypatch):
    config = own.config(settings)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr("jax_privacy.jobs.train.Run._begin", lambda *_: 1 / 0)
        jax_privacy.train(config, "run")
    assert not re.search("records|layout|memory", capsys.readouterr().err)
    helpers.crash_after(1, config, "run")
    shown = re.search(r"about ([\d,]+) images", capsys.readouterr().err)[1]
    assert f"{jax_privacy.train(config, 'run')['num_examples']:,}" == shown


@pytest.mark.slow
def test_a_sweep_lists_each_runs_own_count(here, settings, sweep, monkeypatch):
    seeds = iter(range(100))
    monkeypatch.setattr(Secret, "fresh", lambda: Secret.from_seed(next(seeds)))
    outcome = sweep([{**settings, "optimizer.learning_rate": rate} for rate in (1.0, 2.0)])
    assert outcome.status == 0
    assert mentions(here / "sweep", outcome.out, outcome.err) == []
    for path in here.glob("sweep/runs/*/release/privacy.json"):
        assert helpers.read_json(path)["num_examples_source"] == "noised"


def test_epsilon_may_not_depend_on_the_count(here):
    with pytest.raises(UserError, match="hide_size needs"):
        jax_privacy.plan(own.config({"privacy.hide_size": True}))
    declared = own.config({"privacy.hide_size": True, "data.num_examples": 32})
    assert jax_privacy.plan(declared).others == ()


@pytest.mark.slow
@pytest.mark.parametrize(("records", "batch_size"), [(300, 32), (500, 500)])
def test_planning_by_the_count_costs_no_more_than_is_stated(records, batch_size, here):
    """The accountant takes the plan as fixed. This adds up δ over the plan of every count."""
    changes = {"privacy.epsilon": 3.0, "privacy.accountant": "pld", "training.steps": 20}
    config = own.config({**HIDDEN, **changes, "training.batch_size": batch_size})
    prior = planning.prior_events(config, planning.Lineage(config, ""))
    sigma = prior[0].noise_multiplier
    nodes, chances = np.polynomial.hermite_e.hermegauss(4)
    offsets = nodes * sigma
    plans = [planning.solution(config, round(records + each), prior) for each in offsets]
    for direction in (1, -1):
        losses = (0.5 + direction * offsets) / sigma**2
        deltas = [
            accounting.loss_distribution(plan.own_events, 3.0).deltas(3.0 - loss)
            for plan, loss in zip(plans, losses, strict=True)
        ]
        assert 0.98e-5 < np.average(deltas, weights=chances) < 1.001e-5
