"""Runs that are killed, stopped, damaged or changed. The kills are real signals."""

import contextlib
import os
import pty
import shutil
import signal

import numpy as np
import optax
import pytest

import jax_privacy
from jax_privacy import RunError, UserError
from jax_privacy.core import trainer
from jax_privacy.core.plan import Plan
from jax_privacy.jobs.folder.checkpoint import Checkpoints
from jax_privacy.jobs.folder.run_folder import RunFolder
from tests import helpers
from tests.helpers import crash_after, read_json, read_lines, saved_steps, tiny_config, tiny_flags

SEEDED = {
    "privacy.seed": 7,
    "training.steps": 60,
    "training.checkpoint_every": 10,
    "training.eval_every": 20,
    "augment.multiplicity": 2,
    "augment.crop_padding": 1,
    "optimizer.name": "adam",
    "optimizer.learning_rate": 0.01,
    "optimizer.schedule": "cosine",
}
SHORT = {"training.steps": 6, "training.checkpoint_every": 2}
ON_A_SMALL_DISK = """
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))
from jax_privacy import cli
sys.exit(cli.main())
"""
# Holds the third save open once its arrays are written, so that the kill is sure to land in it.
STALLS_IN_A_SAVE = """
import pathlib, sys, time
from jax_privacy import cli, files
write = files.write_json
def stalling(path, *rest):
    if path.parent.name.startswith("0000000030"):
        pathlib.Path("stalled").touch()
        time.sleep(600)
    write(path, *rest)
files.write_json = stalling
sys.exit(cli.main())
"""
# Waits after its third update, with standard error on a terminal that controls it.
ON_A_TERMINAL = """
import os, pathlib, signal, sys, time
os.setsid()
os.dup2(os.open({terminal!r}, os.O_RDWR), 2)
signal.signal(signal.SIGHUP, signal.SIG_IGN if {nohup} else signal.SIG_DFL)
from jax_privacy import cli
from jax_privacy.core.trainer import Trainer
update, flag = Trainer.update, pathlib.Path("waiting")
def waiting(self, *rest):
    found = update(self, *rest)
    if self.step == 3:
        flag.touch()
        while flag.exists():
            time.sleep(0.01)
    return found
Trainer.update = waiting
sys.exit(cli.main())
"""


def figures(workdir):
    return [
        (row["step"], row["accuracy"], row["epsilon"])
        for row in read_lines(workdir / "metrics.jsonl")
    ]


@pytest.mark.slow
def test_killed_and_stopped_again_and_again_it_ends_bit_identical(tmp_path):
    workdir, log = tmp_path / "run", tmp_path / "log"

    def start(folder="run", **options):
        words = ["train", *tiny_flags(SEEDED), f"--workdir={folder}"]
        return helpers.start(*words, log=log, cwd=tmp_path, **options)

    def updates_done():
        file = workdir / "private" / "diagnostics.jsonl"
        return file.read_text().count("\n") if file.exists() else 0

    assert start("alone").wait() == 0
    for condition, options in [
        (lambda: updates_done() >= 13, {}),
        ((tmp_path / "stalled").exists, {"program": STALLS_IN_A_SAVE}),
    ]:
        process = start(**options)
        helpers.wait_until(condition, process)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert saved_steps(workdir) == [10, 20]
    assert [row[0] for row in figures(workdir)] == [20]

    for number, after in ((signal.SIGTERM, 31), (signal.SIGINT, 43)):
        process = start()
        helpers.wait_until(lambda after=after: updates_done() >= after, process)
        process.send_signal(number)
        assert process.wait() == 128 + number
        assert saved_steps(workdir)[-1] == updates_done()
    assert start().wait() == 0

    assert "Traceback" not in log.read_text()
    assert log.read_text().count("Stopping, after a save") == 1
    assert (
        helpers.flat(helpers.weights(workdir)).tobytes()
        == helpers.flat(helpers.weights(tmp_path / "alone")).tobytes()
    )
    assert figures(workdir) == figures(tmp_path / "alone")
    assert [row["step"] for row in read_lines(workdir / "private/diagnostics.jsonl")] == [
        *range(1, 61)
    ]
    assert not list(workdir.rglob("*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_loses_no_update(nohup, tmp_path):
    ours, theirs = pty.openpty()
    words = ["train", *tiny_flags(SHORT), "--workdir=run"]
    program = ON_A_TERMINAL.format(terminal=os.ttyname(theirs), nohup=nohup)
    process = helpers.start(*words, log=tmp_path / "log", cwd=tmp_path, program=program)
    os.set_blocking(ours, False)

    def is_waiting():
        with contextlib.suppress(BlockingIOError):
            os.read(ours, 2**16)
        return (tmp_path / "waiting").exists()

    helpers.wait_until(is_waiting, process)
    os.close(theirs)
    os.close(ours)
    (tmp_path / "waiting").unlink()
    assert process.wait() == (0 if nohup else 128 + signal.SIGHUP)
    assert saved_steps(tmp_path / "run")[-1] == (6 if nohup else 3)


@pytest.mark.slow
def test_after_a_restart_the_noise_is_that_of_the_next_update(tmp_path, monkeypatch):
    drawn, draw = [], Plan.noise

    def watched(plan, secret, step, size):
        drawn.append((secret.key, step))
        return draw(plan, secret, step, size)

    monkeypatch.setattr(Plan, "noise", watched)
    crash_after(4, tiny_config(SHORT), tmp_path)
    secret = (tmp_path / "private" / "secret").read_bytes()
    assert (tmp_path / "private" / "secret").stat().st_mode & 0o777 == 0o600
    assert jax_privacy.train(tiny_config(SHORT), tmp_path)["steps"] == 6
    assert drawn == [(secret, step) for step in range(6)]


@pytest.fixture(scope="module")
def half_finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    settings = {
        **SHORT,
        **helpers.save_npz(folder / "data.npz"),
        "privacy.seed": 1,
        "training.devices": 4,
    }
    crash_after(5, tiny_config(settings), folder / "run")
    jax_privacy.train(tiny_config(settings), folder / "alone")
    return folder, settings


@pytest.fixture
def interrupted(half_finished, tmp_path):
    folder, settings = half_finished
    return (
        shutil.copytree(folder / "run", tmp_path / "run"),
        settings,
        helpers.flat(helpers.weights(folder / "alone")),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"privacy.noise_multiplier": 2.0},
        {"privacy.clip_norm": 2.0},
        {"privacy.seed": 987654},
        {"training.batch_size": 16},
        {"training.steps": 7},
        {"training.precision": "bfloat16"},
        {"augment.multiplicity": 2},
        {"data.mean": (0.1,)},
        {"data.train_split": "train[:60]"},
        {"model.name": "wrn"},
        {"optimizer.name": "adam"},
        {"optimizer.transform": optax.sgd(0.1)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_setting_is_refused_by_name(change, interrupted):
    workdir, settings, _ = interrupted
    with pytest.raises(UserError, match=f"{next(iter(change))}: ") as error:
        jax_privacy.train(tiny_config({**settings, **change}), workdir)
    assert "987654" not in str(error.value)
    assert saved_steps(workdir) == [2, 4]


@pytest.mark.slow
def test_changed_data_is_refused(tmp_path):
    config = tiny_config({**SHORT, **helpers.save_npz(tmp_path / "data.npz")})
    crash_after(3, config, tmp_path / "run")
    arrays = dict(np.load(tmp_path / "data.npz"))
    arrays["train_images"][5, 0, 0] ^= 1
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(UserError, match=r"training data: changed$"):
        jax_privacy.train(config, tmp_path / "run")


@pytest.mark.slow
def test_saved_on_four_devices_it_resumes_on_one(interrupted):
    workdir, settings, expected = interrupted
    layout = {"training.devices": 1, "training.per_device_batch_size": 3, "training.conv": "xla"}
    jax_privacy.train(tiny_config({**settings, **layout}), workdir)
    np.testing.assert_allclose(helpers.flat(helpers.weights(workdir)), expected, atol=1e-5)


def largest_file(folder):
    return max(
        (path for path in folder.rglob("*") if path.is_file()), key=lambda p: p.stat().st_size
    )


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: largest_file(folder).write_bytes(b""),
        lambda folder: flip_a_bit(largest_file(folder)),
        lambda folder: (folder / "checkpoint.json").write_text("{"),
    ],
)
def test_a_damaged_newest_checkpoint_loses_nothing_older(damage, interrupted, capsys):
    workdir, settings, expected = interrupted
    damage(workdir / "private/checkpoints/0000000004")
    jax_privacy.train(tiny_config(settings), workdir)
    assert "Resuming from update 2" in capsys.readouterr().err
    assert (helpers.flat(helpers.weights(workdir)) == expected).all()


@pytest.mark.slow
def test_with_every_checkpoint_damaged_it_does_not_start_over(interrupted):
    workdir, settings, _ = interrupted
    for index in workdir.glob("private/checkpoints/*/checkpoint.json"):
        index.unlink()
    with pytest.raises(RunError, match="No checkpoint"):
        jax_privacy.train(tiny_config(settings), workdir)
    assert saved_steps(workdir) == [2, 4]


@pytest.mark.slow
def test_a_lost_secret_is_not_replaced(tmp_path):
    crash_after(3, tiny_config(SHORT), tmp_path)
    (tmp_path / "private" / "secret").unlink()
    with pytest.raises(RunError, match="secret is missing"):
        jax_privacy.train(tiny_config(SHORT), tmp_path)


@pytest.mark.slow
def test_a_save_that_cannot_be_written_fails_and_keeps_the_last(interrupted, tmp_path):
    workdir, settings, expected = interrupted
    words = ["train", *tiny_flags(settings), f"--workdir={workdir}"]
    assert (
        helpers.start(*words, devices=4, log=tmp_path / "log", program=ON_A_SMALL_DISK).wait() == 1
    )
    assert "checkpoints: File too large. The earlier" in (tmp_path / "log").read_text()
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert saved_steps(workdir) == [2, 4]
    assert not (workdir / "metrics.jsonl").exists()
    jax_privacy.train(tiny_config(settings), workdir)
    assert (helpers.flat(helpers.weights(workdir)) == expected).all()


@pytest.mark.slow
def test_checkpoints_by_time(tmp_path):
    crash_after(3, tiny_config({"training.checkpoint_minutes": 1e-9}), tmp_path)
    assert saved_steps(tmp_path) == [2, 3]


@pytest.mark.slow
def test_a_second_process_is_kept_out(tmp_path):
    with RunFolder(tmp_path / "run").claim():
        words = ["train", *tiny_flags(), f"--workdir={tmp_path / 'run'}"]
        assert helpers.start(*words, log=tmp_path / "log").wait() == 2
    assert "Another process" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("name", ["thesis.tex", "private/diary.txt", "config.json"])
def test_a_folder_that_holds_something_else_is_left_alone(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UserError, match="holds something else"):
        jax_privacy.train(tiny_config(), tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_weights_that_blow_up_stop_the_run_and_keep_the_last_good_checkpoint(tmp_path):
    blows_up = optax.scale_by_schedule(lambda count: 0.1 / (3 - count))
    config = tiny_config({**SHORT, "optimizer.transform": blows_up})
    with pytest.raises(RunError, match=r"no longer finite after update 4.*update 2"):
        jax_privacy.train(config, tmp_path)
    assert saved_steps(tmp_path) == [2]
    assert not (tmp_path / "release").exists()


@pytest.mark.slow
def test_a_crash_after_the_last_update_still_releases(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jax_privacy.release.contents.write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            jax_privacy.train(tiny_config(), tmp_path)
    monkeypatch.delattr(trainer.Trainer, "update")
    monkeypatch.delattr(Checkpoints, "save")
    assert jax_privacy.train(tiny_config(), tmp_path) == read_json(tmp_path / "result.json")
    assert len(figures(tmp_path)) == 1


@pytest.mark.slow
def test_a_failed_evaluation_loses_no_update(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jax_privacy.jobs.scoring.Scorer.figures", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            jax_privacy.train(tiny_config(), tmp_path)
    monkeypatch.delattr(trainer.Trainer, "update")
    assert jax_privacy.train(tiny_config(), tmp_path)["accuracy"] == figures(tmp_path)[0][1] > 0
