"""What a hospital can publish by default, what stays with it, and what it is told beforehand."""

import csv
import hashlib
import io
import json
import re
import shutil
import sys

import numpy as np
import pytest

import jax_privacy
from jax_privacy import cli
from jax_privacy.release import contents
from jax_privacy.tasks.pooling import Pooling
from tests import helpers
from tests.defaults import cohorts

SCANS = cohorts.cohort(400, views=2, learnable=True)
BY_PATIENT = {"task.level": "group", "task.balance": True, "data.holdout": 0.4, "training.steps": 8}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    columns = {"patient_id": "{patient}", "sex": lambda scan: ("<f>", "m|")[scan.number // 2 % 2]}
    table = cohorts.in_a_table(folder, SCANS, "{patient}/{view}.png", **columns)
    settings = {**table, **BY_PATIENT, "data.name": "auto", "data.report_by": "sex"}
    flags = cohorts.flags({**settings, "privacy.ledger": "none", "privacy.seed": 0})
    assert cli.main(["train", *flags, f"--workdir={folder / 'run'}"]) == 0
    return folder, flags


@pytest.mark.slow
def test_the_release_has_scores_by_patient_and_its_statement_covers_them(study, command):
    run = study[0] / "run"
    scores, exact = (helpers.read_json(run / x) for x in ("release/scores.json", "result.json"))
    assert (scores["unit"], scores["level"], scores["positive_class"]) == (
        "patient",
        "group",
        "tumour",
    )
    assert scores["records"] == pytest.approx(exact["evaluation_examples"], abs=25)
    assert scores["accuracy"] == pytest.approx(exact["accuracy"], abs=0.1)
    assert list(scores["by"]["sex"]) == ["<f>", "m|"]
    card, words = ((run / "release" / x).read_text() for x in ("README.md", "privacy.md"))
    for part in ("Patients, about", "roc.svg", "Intended input", "not tested on", "| &lt;f> |"):
        assert part in card
    assert ("held-out records too" in words, "Evaluation data" in words) == (True, False)
    assert not any("MRN" in x.read_text(errors="replace") for x in (run / "release").iterdir())
    assert "Its scores follow" in command("verify", run).out
    report = (run / "report.html").read_text()
    assert report.index("that you may publish") < report.index("for your eyes only")
    summary = command("train", *study[1], f"--workdir={run}").out
    assert ("to publish" in summary, "last weights" in summary) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key", "edit"),
    [
        (
            "scores.json",
            "scores_sha256",
            lambda x: re.sub(r'"auc": [\d.]+', '"auc": 0.5', x, count=1),
        ),
        ("README.md", "readme_sha256", lambda x: x.replace("| Accuracy | ", "| Accuracy | 1", 1)),
        ("roc.svg", "curve_sha256", lambda x: x.replace("M52,292 52,", "M52,292 53,")),
    ],
)
def test_verify_finds_a_changed_score_even_under_new_hashes(
    name, key, edit, study, command, tmp_path
):
    copy = shutil.copytree(study[0] / "run" / "release", tmp_path / "copy")
    (copy / name).write_text(text := edit((copy / name).read_text()))
    stated = {**contents.Release(copy).statement(), key: hashlib.sha256(text.encode()).hexdigest()}
    contents.write_statement(copy, stated)
    outcome = command("verify", copy)
    assert (outcome.status, "scores.json" in outcome.err) == (1, True)


@pytest.mark.slow
def test_a_lost_release_comes_back_with_the_same_scores(study, command, tmp_path):
    run = shutil.copytree(study[0] / "run", tmp_path / "run")
    shutil.rmtree(run / "release")
    assert command("train", *study[1], f"--workdir={run}").status == 0
    assert len({(x / "release/scores.json").read_text() for x in (run, study[0] / "run")}) == 1


@pytest.mark.slow
def test_the_owners_list_and_predict_and_the_readme_agree(study, command):
    folder, run = study[0], study[0] / "run"
    rows = list(csv.DictReader((run / "private/records.csv").read_text().splitlines()))
    assert len(rows) == len(SCANS)
    assert len({(row["person"], row["side"]) for row in rows}) == 400
    held_out = {row["person"].casefold(): row for row in rows if row["side"] == "held out"}
    accuracy = np.mean([row["label"] == row["predicted"] for row in held_out.values()])
    assert accuracy == helpers.read_json(run / "result.json")["accuracy"]

    def predicted(*paths):
        out = command("predict", f"--model={run}", "--probabilities", *paths).out
        return list(csv.DictReader(io.StringIO(out)))

    by_table = predicted(folder / "labels.csv")
    assert (len(by_table), 0 < float(by_table[0]["threshold"]) < 1) == (400, True)
    row = next(x for x in by_table if x["group"].casefold() in held_out)
    (by_folder,) = predicted(folder / row["group"])
    names = {}
    exec(
        (run / "release/README.md").read_text().split("```python")[-1].split("```")[0],
        {"np": np},
        names,
    )
    pooled = names["pool"](
        jax_privacy.load_model(run).probabilities(sorted((folder / row["group"]).iterdir()))
    )
    for other in (held_out[row["group"].casefold()]["tumour"], by_folder["tumour"], pooled[1]):
        assert float(other) == pytest.approx(float(row["tumour"]), rel=1e-3, abs=1e-6)
    assert "several folders" in command("predict", f"--model={run}", folder).err


@pytest.mark.slow
def test_evaluate_prints_a_table_on_a_terminal_and_json_otherwise(study, command, monkeypatch):
    words = ["evaluate", *study[1], f"--model={study[0] / 'run'}"]
    exact = helpers.read_json(study[0] / "run/result.json")
    assert json.loads(command(*words).out)["auc"] == pytest.approx(exact["auc"])
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True, raising=False)
    assert re.search(r"^AUC +[\d.]+ \([\d.]+ to", command(*words).out, re.M)
    assert "auc" in json.loads(command(*words, "--json").out)


def test_pooling_lies_between_the_mean_and_the_maximum_and_any_finding_counts():
    pooling, owners = Pooling(negative=0), np.array([1, 0, 1, 1])
    logits = np.array([[1.0, 1], [0, 5], [2, 2], [0, 6]])
    assert pooling.logits(logits, owners, is_single=True).tolist() == [[0, 5], [0, 2 + 0.75 * 4]]
    assert pooling.labels(np.array([0, 0, 1, 0]), owners).tolist() == [0, 1]
    several = np.array([[0, 0], [0, -1], [1, -1], [-1, 0]])
    assert pooling.labels(several, owners).tolist() == [[0, -1], [1, -1]]


def test_a_rare_value_is_refused_and_the_flags_that_are_offered_work(command, tmp_path):
    columns = {"patient_id": "{patient}", "site": lambda x: "Elm" if x.number < 2 else "Oak"}
    settings = {**cohorts.in_a_table(tmp_path, SCANS[:120], **columns), "data.report_by": "site"}
    offered = cohorts.suggestions(cohorts.refusal(command, settings))
    assert offered[0] == ["--config.data.report_values=site:Oak"]
    for flags in offered:
        cohorts.accepted(command, settings, *flags)


def test_a_level_needs_people(command, tmp_path):
    settings = {**cohorts.in_folders(tmp_path / "x", cohorts.cohort(40, 1)), "task.level": "group"}
    assert "nothing says whose" in cohorts.refusal(command, settings)


@pytest.mark.parametrize(("epsilon", "is_flagged"), [(3, True), (16, False)])
def test_check_and_plan_say_beforehand_that_100_patients_are_too_few(
    epsilon, is_flagged, command, tmp_path
):
    grades = {"label": lambda scan: f"grade {scan.number % 5}"}
    table = cohorts.in_a_table(tmp_path, cohorts.cohort(100, views=1), **grades)
    settings = {**table, "privacy.epsilon": epsilon}
    checked, planned = (
        cohorts.accepted(command, settings),
        command("plan", *cohorts.flags(settings)).out,
    )
    assert ["too few records to learn" in x for x in (checked, planned)] == [is_flagged] * 2
    assert ("fewer classes" in checked, "(an estimate)" in checked) == (is_flagged, True)
