"""--slurm, as far as the script that submitit makes of it."""

import pytest
import submitit

from jax_privacy.errors import UserError
from jax_privacy.jobs.sweep import slurm_options


def executor(text, tmp_path, monkeypatch):
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda _: 2))
    found = submitit.SlurmExecutor(tmp_path)
    found.update_parameters(**slurm_options.parse(text))
    return found


@pytest.mark.parametrize(
    ("time", "minutes"),
    [
        ("600", 600),
        ("90:30", 91),
        ("10:00:00", 600),
        ("0:00:01", 1),
        ("2-12", 3600),
        ("1-0:30", 1470),
        ("1-00:00:30", 1441),
        ("UNLIMITED", 0),
    ],
)
def test_each_of_slurms_times_becomes_whole_minutes(time, minutes, tmp_path, monkeypatch):
    for text in (f"time={time}", f"--time={time}", f"additional_parameters=time={time}"):
        assert executor(text, tmp_path, monkeypatch).parameters["time"] == minutes


def test_every_kind_of_option_reaches_the_script(tmp_path, monkeypatch):
    text = (
        "--partition=gpu account=007 mem-per-cpu=4G gres=gpu:h100:1 exclusive nodes=1 "
        "setup='module load cuda' setup=\"export A='b c'\" teardown='echo done' "
        "srun_args='--cpu-bind=none -v' stderr_to_stdout=false additional_parameters=tmp=10G"
    )
    script = executor(text, tmp_path, monkeypatch)._make_submission_file_text("work", "id")
    flags = "partition=gpu account=007 mem-per-cpu=4G gres=gpu:h100:1 exclusive tmp=10G time=1440"
    assert {f"#SBATCH --{each}" for each in flags.split()} <= {*script.splitlines()}
    assert "\nmodule load cuda\nexport A='b c'\n" in script
    assert all(words in script for words in ("--cpu-bind=none -v work", "--error", "\necho done"))
    plain = executor("use_srun=no exclusive=false", tmp_path, monkeypatch)
    script = plain._make_submission_file_text("work", "id")
    assert ("srun" in script, "exclusive" in script) == (False, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time=10h", "HH:MM:SS"),
        ("setup=module load cuda", "'load', which lacks a value"),
        ("setup='module", "No closing quotation"),
        ("partiton=gpu", "Did you mean partition"),
        ("mail_to=me", "additional_parameters=mail-to=me"),
        ("nodes=two", "a whole number"),
        ("use_srun=maybe", "true or false"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(UserError, match=message):
        slurm_options.parse(text)


def test_a_dry_run_checks_them_too(command):
    outcome = command("sweep", "--config=quickstart", "--dry_run", "--slurm=time=soon")
    assert (outcome.status, "time=soon" in outcome.err) == (2, True)
