"""A sweep's total is true of its runs together, and each release states it."""

import shutil

import pytest

from jax_privacy.core.plan import Plan
from jax_privacy.data import dataset
from jax_privacy.data.sources.source import stable_fraction
from jax_privacy.jobs.sweep import job, worker
from jax_privacy.stages.solve import solve
from tests import helpers, own


def cell(rate, **more):
    return {"optimizer.learning_rate": rate, **more}


@pytest.mark.slow
def test_cross_validation_is_marked_as_not_covered(here, sweep):
    halves = ["train[:50%]", "train[50%:]"]
    folds = [
        {"data.holdout": 0.0, "data.train_split": first, "data.eval_split": second}
        for first, second in (halves, halves[::-1])
    ]
    folds = [{**each, "data.classes": ("a", "b")} for each in folds]
    folds[1]["data.image_size"] = 6
    mark = "does not cover the training records that are evaluation data"
    assert mark not in sweep(folds[:1]).out
    assert mark in sweep(folds, "--dry_run").out
    assert mark in sweep(folds[1:]).out, "the first fold has left the grid, but it was run"
    words = [path.read_text() for path in here.glob("sweep/runs/*/release/privacy.md")]
    assert ["as in cross-validation" in each for each in words] == [True, True]
    assert mark not in sweep(folds, "--dry_run", "--config.data.public=true").out


@pytest.mark.slow
def test_folds_that_share_only_people_are_marked_too(here, sweep):
    cells = []
    for fold in range(2):
        images = range(20 * fold, 20 * fold + 20)
        rows = [
            (
                f"img/{'ab'[n % 2]}/{n}.png",
                "ab"[n % 2],
                n % 20,
                ["train", "test"][n % 20 // 10 ^ fold],
            )
            for n in images
        ]
        table = own.as_table(here, ["patient", "split"], rows, f"{fold}.csv")
        cells.append({**table, "data.classes": ("a", "b")})
    assert "does not cover the training records" in sweep(cells, "--dry_run").out


@pytest.mark.slow
def test_runs_on_several_data_sets_have_a_total_that_does_not_show_whether_they_overlap(
    here, sweep
):
    cells = [cell(1.0), cell(2.0, **{"data.path": "other"})]
    shutil.copytree("img", "other")
    of_a_copy = sweep(cells, "--dry_run").out
    assert "in several of these data sets, the 2 run(s) spend ε = " in of_a_copy
    for number, path in enumerate(here.glob("other/*/*")):
        helpers.save_image(path, 100 + number, (8, 8))
    assert sweep(cells, "--dry_run").out == of_a_copy


@pytest.mark.slow
def test_a_deleted_run_still_counts_and_counts_again_if_it_is_redone(here, sweep, command):
    declared = {"data.num_examples": 32}
    sweep([cell(1.0, **declared)])
    (winner,) = here.glob("sweep/runs/*")
    assert "knows every other record" in (winner / "release/privacy.md").read_text()
    sweep([cell(1.0, **declared), cell(2.0)])
    assert "N was counted" in (winner / "release/privacy.md").read_text(), "by the other run"
    (loser,) = set(here.glob("sweep/runs/*")) - {winner}
    shutil.rmtree(loser)
    for cells, count in (([cell(1.0, **declared)], 2), ([cell(1.0, **declared), cell(2.0)], 3)):
        assert f"Together, the {count} run(s)" in sweep(cells).out
        assert f"The {count} run(s) of its sweep" in command("verify", winner).out


@pytest.mark.slow
@pytest.mark.parametrize("change", ["data", "code", "evaluation data"])
def test_a_table_never_mixes_old_and_new(change, here, sweep):
    assert sweep([cell(1.0)]).status == 0
    before = {path: path.read_bytes() for path in here.glob("sweep/*.*")}
    if change == "data":
        shutil.move("img/a", "img/c")
    elif change == "evaluation data":
        paths = (f"a/{number}.png" for number in range(0, 40, 2))
        held_out = next(path for path in paths if stable_fraction(path, "holdout") < 0.2)
        helpers.save_image(here / "img" / held_out, 99, (8, 8))
    else:
        (here / "own.py").write_text(own.CONFIG.replace("gain = 2", "gain = 3"))
    outcome = sweep([cell(1.0), cell(2.0)])
    assert (outcome.status, "Change" in outcome.err) == (2, True)
    assert len(list(here.glob("sweep/runs/*"))) == 1
    assert before == {path: path.read_bytes() for path in before}


def test_a_job_refuses_data_that_changed_after_planning(here, capsys):
    from jax_privacy.settings import identity

    one = job.Job(str(here), "a-0", "own.py", {}, identity.short_hash(own.config()), "as it was")
    assert worker.train(one) == 1
    assert "The data has changed since" in capsys.readouterr().err


@pytest.mark.slow
def test_a_sweep_resumes_under_another_spelling_of_its_path(here, sweep):
    seeded = ["--config.privacy.seed=3"]
    assert sweep([cell(1.0)], *seeded).status == 0
    (first,) = here.glob("sweep/runs/*")
    shutil.move("img", "moved")
    outcome = sweep([cell(1.0)], *seeded, "--config.data.path=moved/", "--seeds=2")
    assert "1 of 2 runs" in outcome.err
    assert sorted(path.name for path in here.glob("sweep/runs/*")) == [
        first.name,
        f"{first.name[:-1]}1",
    ]
    assert "Together, the 2 run(s)" in outcome.out


@pytest.mark.slow
def test_each_release_states_the_total_as_the_sweep_grows(here, sweep, command):
    for count in (2, 3):
        table = sweep([cell(rate + 1.0) for rate in range(count)]).out
        releases = list(here.glob("sweep/runs/*/release"))
        assert len(releases) == count
        for release in releases:
            facts = helpers.read_json(release / "privacy.json")
            total = Plan(facts["num_examples"], 8, 4 * count, 4.0, 1.0, 1e-5).guarantee
            prose = (release / "privacy.md").read_text()
            assert f"Together they spend at most **{total}" in prose
            assert f"spend {total}" in table
            assert f"spend {total}" in command("verify", release).out


def test_a_dry_run_reads_its_data_once_and_solves_each_plan_once(sweep, monkeypatch):
    loads, load = [], dataset.load
    monkeypatch.setattr(dataset, "load", lambda settings: loads.append(1) or load(settings))
    cells = [
        {"privacy.epsilon": epsilon, "optimizer.learning_rate": rate / 10}
        for epsilon in (1.25, 2.25)
        for rate in range(1, 6)
    ]
    solve.cache_clear()
    assert sweep(cells, "--dry_run", "--config.privacy.solve_for=noise_multiplier").status == 0
    assert (len(loads), solve.cache_info().misses) == (1, 2)
