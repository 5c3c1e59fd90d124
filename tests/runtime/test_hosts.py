"""Two real processes on the loopback address, with two devices each."""

import socket

import numpy as np
import pytest

import jax_privacy
from jax_privacy.runtime import hosts
from tests import helpers

SETTINGS = {
    "privacy.seed": 3,
    "privacy.bands": 2,
    "training.steps": 40,
    "training.checkpoint_every": 5,
    "training.per_device_batch_size": 2,
    "augment.crop_padding": 2,
    "optimizer.learning_rate": 0.1,
}
# Notes the records that it reads. Host 1 runs out of memory once, part-way through update 22.
WATCHED = """
import faulthandler, sys, jax
faulthandler.dump_traceback_later(280)
from jax_privacy import cli
from jax_privacy.core.records import Records
from jax_privacy.runtime.devices import first_copy
from jax_privacy.core.updater import Updater
read, total = Records.read, Updater.total
def noting(self, indices, keys, rows):
    with open(f"read-{jax.process_index()}", "a") as file:
        file.writelines(f"{key}\\n" for key in keys)
    return read(self, indices, keys, rows)
def failing(self, state, *rest):
    found = total(self, state, *rest)
    size = self.layout.per_device_batch_size
    if jax.process_index() and (first_copy(state.step), size) == (22, 2):
        raise MemoryError
    return found
Records.read, Updater.total = noting, failing
sys.exit(cli.main())
"""


@pytest.fixture
def start_pair(tmp_path):
    started = []

    def start(*changes):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        for index, change in enumerate(changes):
            flags = helpers.tiny_flags({**SETTINGS, "training.devices": 0, **change})
            flags += [
                f"--coordinator=127.0.0.1:{port}",
                "--num_processes=2",
                f"--process_id={index}",
            ]
            options = {"devices": 2, "log": tmp_path / "log", "cwd": tmp_path, "program": WATCHED}
            started.append(helpers.start("train", *flags, f"--workdir=host-{index}", **options))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.wait()
    if started:
        print((tmp_path / "log").read_text())


@pytest.mark.slow
def test_two_hosts_survive_a_kill_and_match_one_device(start_pair, tmp_path):
    leader, follower = start_pair({}, {})
    helpers.wait_until(lambda: helpers.saved_steps(tmp_path / "host-0"), leader)
    follower.kill()
    assert leader.wait(timeout=300) == 1
    assert "Lost contact" in (tmp_path / "log").read_text()
    assert [process.wait(timeout=300) for process in start_pair({}, {})] == [0, 0]
    assert "Resuming from update" in (tmp_path / "log").read_text()
    assert (tmp_path / "log").read_text().count("Out of memory") == 2
    assert not (tmp_path / "host-1").exists()
    first, second = (set((tmp_path / f"read-{index}").read_text().splitlines()) for index in (0, 1))
    assert not first & second
    assert len(first) == pytest.approx(len(second), rel=0.2)

    alone = jax_privacy.train(helpers.tiny_config(SETTINGS), tmp_path / "alone")
    together = helpers.read_json(tmp_path / "host-0" / "result.json")
    ours, theirs = (helpers.flat(helpers.weights(tmp_path / name)) for name in ("host-0", "alone"))
    np.testing.assert_allclose(ours, theirs, atol=2e-5)
    assert together["evaluation_examples"] == 101
    assert together["loss"] == pytest.approx(alone["loss"], rel=1e-4)


@pytest.mark.slow
def test_hosts_that_differ_are_both_told(start_pair, tmp_path):
    pair = start_pair({}, {"privacy.noise_multiplier": 2})
    assert [process.wait(timeout=300) for process in pair] == [2, 2]
    assert (tmp_path / "log").read_text().count("The hosts differ") == 2


def under_srun(monkeypatch, visible, by_node, per_task="", node=0, task=0):
    """The options that JAX is started with, in one task."""
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    variables = {"STEP_NUM_TASKS": 2, "STEP_TASKS_PER_NODE": by_node, "GPUS_PER_TASK": per_task}
    for name, value in {**variables, "NODEID": node, "LOCALID": task}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    hosts.connect(None, None, None)
    return calls


@pytest.mark.parametrize(
    ("task", "gpus"),
    [
        (("0,1,2,3", "1(x2)"), range(4)),
        (("3", "2", "", 0, 1), range(1)),
        (("0,1", "2", "", 0, 1), range(1, 2)),
        (("4,5,6,7", "2", "4", 0, 1), range(4)),
        (("4,5,6,7", "2", "a100:4", 0, 1), range(4)),
        (("0,1,2,3,4,5,6,7", "2", "4", 0, 1), range(4, 8)),
        (("0,1,2,3", "4(x2),2", "", 2, 1), range(2, 4)),
        (("", "1(x2)"), None),
    ],
)
def test_under_slurm_every_gpu_has_one_task(task, gpus, monkeypatch, capsys):
    assert under_srun(monkeypatch, *task) == [{"local_device_ids": gpus}]
    assert "Warning" not in capsys.readouterr().err


def test_gpus_that_do_not_divide_among_the_tasks_are_reported(monkeypatch, capsys):
    assert under_srun(monkeypatch, "0,1,2", "2") == [{"local_device_ids": range(1)}]
    assert "1 will be idle" in capsys.readouterr().err
    with pytest.raises(jax_privacy.UserError, match="3 tasks on this node share 2 GPUs"):
        under_srun(monkeypatch, "0,1", "3")


def test_a_batch_script_that_is_not_under_srun_is_one_process(monkeypatch):
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
    monkeypatch.setenv("SLURM_NTASKS", "2")
    hosts.connect(None, None, None)
    assert not calls


def test_hosts_must_be_joined_and_compile_without_a_cache(monkeypatch):
    changes = []
    monkeypatch.setattr("jax.process_count", lambda: 2)
    with pytest.raises(jax_privacy.UserError, match="span 2 hosts"):
        hosts.prepare()
    monkeypatch.setattr("jax.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("jax.config.update", lambda *change: changes.append(change))
    hosts.prepare()
    assert changes == [("jax_enable_compilation_cache", False)]


@pytest.mark.slow
def test_half_the_flags_are_refused(command):
    assert command("train", "--config=quickstart", "--num_processes=2").status == 2
