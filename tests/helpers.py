"""Small whole runs, in this process or in one of their own."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import jax_privacy
from jax_privacy.core.trainer import Trainer
from jax_privacy.settings import override
from jax_privacy.stages.data import Asked
from jax_privacy.stages.network import Network
from jax_privacy.stages.planned import Planned

ROOT = Path(__file__).parent.parent
TINY = {
    "data.train_split": "train[:400]",
    "data.eval_split": "test[:101]",
    "model.name": "cnn",
    "augment.multiplicity": 1,
    "privacy.accountant": "rdp",
    "privacy.solve_for": "epsilon",
    "training.batch_size": 32,
    "training.steps": 4,
    "training.per_device_batch_size": 8,
    "training.devices": 1,
    "optimizer.learning_rate": 0.5,
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def tiny_config(changes=None):
    config = jax_privacy.load_config("quickstart")
    override(config, {**TINY, **(changes or {})})
    return config


def tiny_flags(changes=None):
    settings = {**TINY, **(changes or {})}
    if "model.weights" in settings and "model.weights_are_public" not in settings:
        del settings["model.name"]
    return ["--config=quickstart", *(f"--config.{name}={x}" for name, x in settings.items())]


def network(config):
    return Network.of(Asked(config))


def planned(config, features=None):
    return Planned.of(Asked(config, features))


def inputs(stage):
    """The gate that the stage would train through."""
    return stage.inputs(stage.network.data.gate.opened(stage.plan))


def records(stage):
    return inputs(stage)._records()


def initial_weights(stage):
    return stage.initial_weights(inputs(stage))


def start(*words, devices=1, log, **options):
    flags = os.environ["XLA_FLAGS"].replace("device_count=4", f"device_count={devices}")
    environment = {**os.environ, "XLA_FLAGS": flags, "PYTHONPATH": str(ROOT)}
    program = options.pop("program", None)
    launch = ["-c", program] if program else ["-m", "jax_privacy"]
    with open(log, "ab") as output:
        return subprocess.Popen(
            [sys.executable, *launch, *map(str, words)],
            env=environment,
            stdout=output,
            stderr=output,
            **options,
        )


class Crash(BaseException):
    pass


@contextlib.contextmanager
def before_update(step, action):
    update = Trainer.update

    def hooked(self, *arguments):
        if self.step == step:
            action()
        return update(self, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "update", hooked)
        yield


@contextlib.contextmanager
def crashing_after(updates):
    def crash():
        raise Crash

    with before_update(updates, crash), pytest.raises(Crash):
        yield


def crash_after(updates, config, workdir):
    with crashing_after(updates):
        jax_privacy.train(config, workdir)


def wait_until(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            raise AssertionError(f"Never happened; the process's status is {process.poll()}.")
        time.sleep(0.005)


def saved_steps(workdir):
    found = (workdir / "private" / "checkpoints").glob("*")
    return sorted(int(path.name) for path in found if path.name.isdigit())


def weights(workdir):
    return safetensors.numpy.load_file(workdir / "release" / "model.safetensors")


def flat(tree):
    return np.concatenate([np.ravel(tree[name]) for name in sorted(tree)])


def read_json(path):
    return json.loads(path.read_text())


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def save_image(path, seed=0, size=(16, 16), brightness=None):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    if brightness is not None:
        pixels = pixels // 4 + np.uint8(brightness)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


def save_npz(path, train=64, test=16, size=16, seed=0):
    generator = np.random.default_rng(seed)
    arrays = {}
    for name, count in (("train", train), ("test", test)):
        arrays[f"{name}_images"] = generator.integers(0, 256, (count, size, size), np.uint8)
        arrays[f"{name}_labels"] = np.arange(count) % 2
    np.savez(path, **arrays)
    return {
        "data.name": "npz",
        "data.path": str(path),
        "data.train_split": "train",
        "data.eval_split": "auto",
        "privacy.hide_size": False,
    }
