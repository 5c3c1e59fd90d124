"""All that release 0.2.0 stored opens, and a repeated command takes up its run as it began."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import jax_privacy
from tests import helpers
from tests.stored import study

pytestmark = pytest.mark.slow
ARCHIVE = Path(__file__).with_name("0_2_0.tar.xz")
FINISHED = Path("runs/own_images-ed8add65")


@pytest.fixture
def stored(tmp_path, sweep):
    """The study, in the current folder. Its sweeps' jobs run in this process."""
    shutil.rmtree(tmp_path / "img")
    study.write_inputs(tmp_path)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def assert_ends_as_it_did(folder):
    expected = Path("finished", folder)
    for path in expected.rglob("model.safetensors"):
        ours, theirs = (
            helpers.flat(safetensors.numpy.load_file(x))
            for x in (path.relative_to("finished"), path)
        )
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    results = list(expected.rglob("result.json"))
    for path in results:
        ours, theirs = helpers.read_json(path.relative_to("finished")), helpers.read_json(path)
        for key in ("epsilon", "delta", "num_examples", "evaluation_examples", "other_mechanisms"):
            assert (
                ours[key] == pytest.approx(theirs[key])
                if key == "epsilon"
                else ours[key] == theirs[key]
            )
    assert results


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("groups", "runs/own_images-459e441c"),
        ("defaults", "runs/plain-87580605"),
        ("finetune", "runs/finetune-dabb7848"),
        ("sweep", "sweep"),
        ("search", "search"),
    ],
)
def test_a_repeated_command_finishes_the_old_run_and_spends_nothing_more(
    name, folder, stored, command
):
    folders, ledger = sorted(stored.glob("runs/*")), (stored / "study.ledger").read_text()
    for _ in range(2):
        outcome = command(*study.COMMANDS[name])
        assert outcome.status == 0, outcome.err
        assert_ends_as_it_did(folder)
    assert "finished" in outcome.err
    assert (sorted(stored.glob("runs/*")), (stored / "study.ledger").read_text()) == (
        folders,
        ledger,
    )
    releases = list(Path(folder).rglob("release"))
    assert len(releases) == {"sweep": 3, "search": 4}.get(name, 1)
    assert [command("verify", each).status for each in releases] == [0] * len(releases)


def test_it_says_that_the_run_keeps_its_defaults_and_a_new_run_takes_todays(stored, command):
    assert "data.group_column=none, " in command(*study.COMMANDS["defaults"]).err
    assert "per patient_id" in command(*study.COMMANDS["defaults"], "--workdir=new").out


def test_the_old_defaults_may_be_spelled_out_but_other_values_are_another_run(stored, command):
    spelled = ["privacy.hide_size=false", "privacy.delta=1e-5", "data.group_column=none"]
    assert "Resuming" in command(*study.COMMANDS["defaults"], *study.flags(spelled)).err
    for other in ("privacy.hide_size=true", "data.group_column=patient_id", "privacy.delta=1e-6"):
        words = [*study.COMMANDS["defaults"], f"--config.{other}", "--workdir=runs/plain-87580605"]
        assert "other settings" in command(*words).err


def test_a_sweep_that_is_stopped_again_keeps_its_old_defaults(stored, command):
    with helpers.crashing_after(3):
        command(*study.COMMANDS["sweep"])
    assert command(*study.COMMANDS["sweep"]).status == 0
    assert_ends_as_it_did("sweep")


def test_a_new_row_of_an_old_sweep_cannot_take_other_records(stored, command):
    (stored / "rates.py").write_text(study.RATES.replace("2.0]", "2.0, 4.0]"))
    outcome = command(*study.COMMANDS["sweep"])
    assert (outcome.status, "began with each image" in outcome.err) == (2, True)
    assert command(*study.COMMANDS["sweep"], "--config.data.group_column=none").status == 0
    assert len(list(stored.glob("sweep/runs/*"))) == 4
    assert_ends_as_it_did("sweep")


def test_a_split_that_is_cut_anew_is_not_scored_on_what_was_trained_on(stored, command):
    words = study.COMMANDS["defaults"]
    assert command(*words).status == 0
    named = ["--model=runs/plain-87580605", "--config.data.eval_split=test"]
    outcome = command("evaluate", *words[1:], *named)
    assert "trained on" in outcome.err


def test_a_finished_run_an_audit_a_table_and_the_ledger_open(stored, command):
    for words in (study.FINISHED, study.AUDIT, ["table", "sweep"]):
        before = sorted(stored.glob("runs/*"))
        assert command(*words).status == 0
        assert sorted(stored.glob("runs/*")) == before
    assert len(json.loads(command("budget", "study.ledger", "--json").out)["entries"]) == 2
    assert not (FINISHED / "result.json").stat().st_mode & 0o077


def test_its_release_verifies_and_is_scored_on_what_it_did_not_train_on(stored, command):
    verified = command("verify", FINISHED)
    assert (verified.status, "the wording of privacy.md" in verified.out) == (0, True)
    found = json.loads(command("evaluate", *study.FINISHED[1:], f"--model={FINISHED}").out)
    # It took two spellings of an id for two people, and had some on both sides.
    held_out = helpers.read_json(FINISHED / "result.json")["evaluation_examples"]
    assert held_out - 6 <= found["evaluation_examples"] <= held_out
    assert jax_privacy.load_model(FINISHED).predict(["img/0.png"])[0] in ("normal", "tumour")


def test_its_statement_can_be_reworded_and_a_changed_figure_is_found(stored, command):
    shutil.copytree(FINISHED / "release", "edited")
    assert command(*study.FINISHED, "--config.statement.owner=A hospital").status == 0
    assert "Owner: A hospital" in (FINISHED / "release" / "privacy.md").read_text()
    verified = command("verify", FINISHED)
    assert (verified.status, "could not be checked" in verified.out) == (0, False)

    words = re.sub(
        r"quote is \*\*ε = \d", "quote is **ε = 0", Path("edited/privacy.md").read_text()
    )
    Path("edited/privacy.md").write_text(words)
    stated = helpers.read_json(Path("edited/privacy.json"))
    stated["prose_sha256"] = jax_privacy.files.sha256(Path("edited/privacy.md"))
    Path("edited/privacy.json").write_text(json.dumps(stated))
    assert "lacks what privacy.json says: The figure to quote" in command("verify", "edited").err


def test_only_the_stored_package_asks_which_version_something_has():
    asking = re.compile(
        r"read_versioned|_version\b *[<>=!]=? *\d|\bversion *(==|[<>]=?) *\d|[Ff]ormat \d\b"
    )
    sources = (helpers.ROOT / "jax_privacy").rglob("*.py")
    found = {
        x.relative_to(helpers.ROOT / "jax_privacy").parts[0]
        for x in sources
        if asking.search(x.read_text())
    }
    assert found == {"stored", "files.py"}, "files.py reads the number, and refuses a later one"
