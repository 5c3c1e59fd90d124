import csv
import dataclasses
import io
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from jax_privacy import files
from jax_privacy.core.plan import Plan
from jax_privacy.jobs.sweep import budget, definition, job, results, tables, worker
from jax_privacy.jobs.sweep.job import Job
from jax_privacy.jobs.sweep.members import Store
from jax_privacy.jobs.sweep.survey import Survey
from jax_privacy.settings.loading import shipped
from jax_privacy.stages.solve import solve
from tests import helpers
from tests.helpers import TINY, read_json

SMALL_WRN = [
    "--config=quickstart",
    "--epsilons=0.02,8",
    "--config.data.image_size=8",
    "--config.augment.multiplicity=1",
    "--config.augment.flip=false",
    "--config.training.batch_size=64",
    "--config.training.steps=50",
    "--config.training.checkpoint_every=10",
    "--config.training.per_device_batch_size=16",
    "--config.training.conv=patches",
    "--config.optimizer.learning_rate=1",
]
FACTS = {"id": "1", "ancestors": [], "counts_records": True, "merges_copies": True, "remarks": []}


def table_rows(folder):
    return list(csv.DictReader(io.StringIO((folder / "table.csv").read_text())))


def experiment_file(folder, **stated):
    (folder / "mine.py").write_text(f"def get_experiment():\n    return {stated!r}\n")
    return f"--experiment={folder / 'mine.py'}"


@pytest.mark.slow
def test_killed_half_way_it_finishes_on_restart_and_accuracy_rises_with_epsilon(tmp_path, command):
    folder, log = tmp_path / "sweep", tmp_path / "log"
    words = ["sweep", *SMALL_WRN, f"--workdir={folder}"]
    sweep = helpers.start(*words, log=log, start_new_session=True)
    helpers.wait_until(
        lambda: sum(bool(helpers.saved_steps(run)) for run in folder.glob("runs/*")) == 2, sweep
    )
    family = psutil.Process(sweep.pid).children(recursive=True)
    os.killpg(sweep.pid, signal.SIGKILL)
    sweep.wait()
    psutil.wait_procs(family, timeout=5)
    (first,) = folder.glob("runs/*/result.json")
    before = first.stat().st_mtime_ns
    assert "| not run |" in command("table", folder).out

    assert helpers.start(*words, log=log).wait() == 0
    assert first.stat().st_mtime_ns == before
    assert "Resuming from update" in "".join(p.read_text() for p in folder.glob("private/logs/*"))
    strict, loose = table_rows(folder)
    assert float(strict["median"]) + 15 < float(loose["median"])
    assert (strict["runs"], strict["accountant"], strict["delta"]) == ("1", "pld", "1e-05")
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "plot.pdf").read_bytes().startswith(b"%PDF")
    assert not list(folder.rglob("*.pkl"))


@pytest.mark.slow
def test_a_failed_run_is_shown_and_does_not_stop_the_rest(tmp_path, command):
    cells = [{"data.image_size": 8, "label": "too small"}, {"label": "fine", "published": "~56.8"}]
    cells = [{**TINY, **cell} for cell in cells]
    outcome = command("sweep", experiment_file(tmp_path, config="quickstart", cells=cells))
    assert outcome.status == 1
    assert "needs at least 16×16" in outcome.err
    failed, fine = table_rows(tmp_path / "runs" / "sweep-mine")
    assert (failed["median"], failed["status"]) == ("", "failed: 0 of 1, 1 failed")
    assert (float(fine["median"]) > 0, fine["published"]) == (True, "~56.8")
    assert "Together, the 1 run(s)" in outcome.out


@pytest.mark.slow
def test_eighteen_runs_at_epsilon_one_are_about_five_together(command):
    outcome = command(
        "sweep",
        "--config=cifar10_wrn_16_4_eps1",
        "--config.privacy.accountant=pld",
        "--seeds=18",
        "--dry_run",
    )
    assert "In all: 18 runs, 1,032,192,000 views" in outcome.out
    assert 4.8 < float(outcome.out.rpartition("spend ε = ")[2].split()[0]) < 5.2


@pytest.mark.slow
def test_totals_are_infinite_without_noise_and_never_mix_units():
    plan = solve(Plan(1000, 100, 10, 1.0, 1.0, 1e-5, "rdp"), "noise_multiplier", 1.0)
    run = {"plan": plan.as_json(), "data": "csv", "place": "", "unit": "image", **FACTS}
    noiseless = {**run, "id": "2", "plan": {**plan.as_json(), "noise_multiplier": 0.0}}
    assert "ε = infinity" in budget.totals([run, noiseless])[0]
    *each, remark = budget.totals([run, {**run, "id": "2", "unit": "patient"}])
    assert [line.split()[-1] for line in each] == ["image.", "patient."]
    assert all("the 1 run(s)" in line for line in each)
    assert "cannot be added" in remark


def test_each_run_has_its_own_secret_even_under_privacy_seed():
    stated = {"config": "quickstart", "grid": {"privacy.epsilon": [1.0, 2.0]}, "seeds": 3}
    once, again = (definition.build(stated, {"privacy.seed": "5"}, None) for _ in range(2))
    specs = [spec for row in once.rows for spec in row.runs]
    assert len({spec.overrides["privacy.seed"] for spec in specs} - {5}) == 6
    assert [spec.overrides["seed"] for spec in specs] == [0, 1, 2] * 2
    assert specs == [spec for row in again.rows for spec in row.runs]


@pytest.mark.slow
def test_the_table_has_median_and_range_counts_old_runs_and_keeps_names_as_text(tmp_path):
    label = r"=a|b & <c>_50% \input{x} $"
    plan = Plan(1000, 10, 100, 1.0, 1.0, 1e-5)
    for steps, accuracies in ((7, [0.1]), (8, [0.5, 0.9, 0.6])):
        cells = [{"label": label, "training.steps": steps, "published": 86.0}]
        experiment = definition.build(
            {"config": "quickstart", "cells": cells, "seeds": 4}, {}, None
        )
        plans = {spec.name: plan for spec in experiment.rows[0].runs}
        known = {"data": "sample", "place": "", "unit": "image", "public": True, **FACTS}
        facts = dict.fromkeys(plans, known)
        results.record(tmp_path, Survey(experiment, Store(None), plans, facts=facts))
        for spec, accuracy in zip(experiment.rows[0].runs, accuracies, strict=False):
            (tmp_path / "runs" / spec.name).mkdir(parents=True)
            for name in ("result.json", "config.json"):
                files.write_json(
                    tmp_path / "runs" / spec.name / name,
                    {**plan.as_json(), "accuracy": accuracy},
                    1,
                )
    markdown = tables.write(tmp_path)
    assert (
        r"| =a\|b & &lt;c>\_50% \\input{x} \$ | 0.719 | 1e-05 | pld | "
        "60.00 | 50.00 to 90.00 | 3 of 4 | 86.0 |" in markdown
    )
    assert "the 4 run(s)" in markdown
    assert table_rows(tmp_path)[0]["setting"] == f"'{label}"
    assert (
        r"\& $<$c$>$\_50\% \textbackslash{}input\{x\} \$ & 0.719"
        in (tmp_path / "table.tex").read_text()
    )


@pytest.mark.slow
def test_tan_scales_the_noise_with_the_batch_and_has_no_guarantee(command, tmp_path):
    flags = helpers.tiny_flags({"privacy.noise_multiplier": 4, "privacy.tan_batch_size": 8})
    outcome = command("train", *flags, "--workdir=run")
    assert "none: this is a TAN trial" in outcome.err
    result = read_json(tmp_path / "run" / "result.json")
    assert (result["batch_size"], result["noise_multiplier"], result["releasable"]) == (
        8,
        1.0,
        False,
    )
    assert result["epsilon"] == Plan(400, 8, 4, 1.0, 1.0, 1e-5, "rdp").epsilon


@pytest.mark.parametrize("name", shipped("experiments"))
def test_every_shipped_experiment_is_valid(name):
    experiment = definition.from_file(name, {}, None)
    assert experiment.title != name
    assert all(row.runs for row in experiment.rows)


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"config": "quickstart", "gird": {}}, "Did you mean grid?"),
        ({"config": "quickstart", "grid": {"privacy.epsilon": 1}}, "lists of values"),
        ({"config": "quickstart", "grid": {"privacy.epsilon": [1, 1]}}, "same settings"),
        ({"config": "quickstart", "grid": {"privacy.epsilon": [1, -1]}}, "privacy.epsilon is -1"),
        ({"config": "quickstart", "published": [1, 2]}, "each of the 1 rows"),
        ({"config": "quickstart", "seeds": 0}, "seeds is 0"),
        ({"cells": [{}]}, "config must be"),
    ],
)
def test_mistakes_are_found_before_any_run(stated, words, command, tmp_path):
    outcome = command("sweep", experiment_file(tmp_path, **stated))
    assert outcome.status == 2
    assert words in outcome.err
    assert not (tmp_path / "runs").exists()


# Stands in for submitit, which answers Slurm's warning by calling `checkpoint` and leaving.
UNDER_SLURM = """
import json, signal, sys
from jax_privacy.jobs.sweep.job import Job
job = Job(**json.loads(sys.argv[1]))
signal.signal(signal.SIGUSR2, lambda *_: sys.exit(job.checkpoint().function != job))
job()
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["warned", "killed"])
def test_a_job_saves_at_slurms_warning_and_explains_a_kill(ending, tmp_path):
    endless = {**TINY, "training.steps": 100_000, "training.eval_every": 0}
    stated = {"config": "quickstart", "cells": [{**endless, "training.checkpoint_every": 0}]}
    (spec,) = definition.build(stated, {}, None).rows[0].runs
    one = Job(str(tmp_path), **dataclasses.asdict(spec))
    for folder in (one.log.parent, one.folder.parent):
        folder.mkdir(parents=True)
    fields = json.dumps(dataclasses.asdict(one))
    task = helpers.start(fields, program=UNDER_SLURM, log=tmp_path / "log", start_new_session=True)
    if ending == "warned":
        helpers.wait_until((one.folder / "private" / "diagnostics.jsonl").exists, task)
        os.killpg(task.pid, signal.SIGUSR2)
        assert task.wait() == 0
        assert helpers.saved_steps(one.folder)[-1] >= 1
    else:
        helpers.wait_until(psutil.Process(task.pid).children, task)
        psutil.Process(task.pid).children()[0].kill()
        task.wait()
        assert "The run was killed" in one.log.read_text()
    assert job.failure_mark(one.folder).exists() == (ending == "killed")


def test_a_job_whose_run_has_already_ended_is_still_queued_again(tmp_path):
    one = Job(str(tmp_path), "a", "quickstart", {}, "")
    one._process = subprocess.Popen([sys.executable, "-c", ""])
    one._process.wait()
    assert one.checkpoint().function == one


def test_a_job_refuses_a_config_that_changed_after_planning(tmp_path, capsys):
    assert worker.train(Job(str(tmp_path), "a", "quickstart", {}, "as it was")) == 1
    assert "has changed since" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_that_was_set_aside_under_another_name_is_no_obstacle(sweep, here):
    assert sweep([{}]).status == 0
    (run,) = here.glob("sweep/runs/*")
    run.rename(f"{run}.old")
    assert sweep([{}]).status == 0
