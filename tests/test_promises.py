"""What released programs and stored runs rely on. These lists and files only ever grow."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jax_privacy
from jax_privacy.cli import arguments
from jax_privacy.settings import override
from tests import helpers

STORED = Path(__file__).with_name("format_1")
SIGNATURES = {
    "base_config": [],
    "load_config": ["name_or_path"],
    "plan": ["config"],
    "train": ["config", "workdir", "data", "callbacks"],
    "from_equinox": ["make"],
    "from_flax_linen": ["make"],
    "from_flax_nnx": ["make"],
    "wide_resnet": ["images", "num_classes", "mode", "depth", "width"],
    "load_model": ["folder", "config"],
}
COMMAND_LINES = [
    "train --config=C --workdir=D --coordinator=H:1 --num_processes=2 --process_id=0",
    "plan --config=C --json --memory --settings --config.seed 1 --noconfig.augment.flip",
    "sweep --experiment=E --workdir=D --seeds=3 --dry_run --slurm",
    "sweep --config=C --epsilons=1,2 --slurm=time=5",
    "check --config=C --sheet=F",
    "table D",
    "table D --x=seed --metric=auc",
    "sweep --experiment=E --x=seed --metric=auc",
    "evaluate --model=D --config=C",
    "predict --model=D --config=C a.png b.png",
    "audit --config=C --workdir=D --canaries=mislabelled --count=100",
    "attack --model=D --config=C --shadows=4 --workdir=W --json --slurm",
    "verify D",
    "budget L --json",
    "sweep --experiment=E --select=auc --total_epsilon=3",
    "predict --model=D --probabilities a.png",
    "export --model=D --config=C --onnx=F",
]
STORED_RUN = {
    "data.train_split": "train[:64]",
    "data.eval_split": "test[:32]",
    "data.image_size": 8,
    "augment.multiplicity": 2,
    "augment.crop_padding": 1,
    "model.name": "scattering",
    "optimizer.name": "adam",
    "optimizer.learning_rate": 0.01,
    "privacy.solve_for": "epsilon",
    "training.batch_size": 16,
    "training.steps": 4,
    "training.checkpoint_every": 2,
}


def stored_config():
    config = jax_privacy.base_config()
    override(config, STORED_RUN)
    return config


@pytest.mark.parametrize("name", SIGNATURES)
def test_functions_keep_their_arguments(name):
    found = list(inspect.signature(getattr(jax_privacy, name)).parameters.values())
    known = len(SIGNATURES[name])
    assert [each.name for each in found[:known]] == SIGNATURES[name]
    assert all(each.default is not each.empty for each in found[known:])


def test_exported_names():
    assert {*SIGNATURES, "UserError", "RunError"} == set(jax_privacy.__all__)


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_commands_keep_their_flags(line):
    assert arguments.parse(line.split()).command == line.split()[0]


@pytest.mark.slow
def test_a_stored_release_opens_and_verifies(command):
    assert command("verify", STORED / "release").status == 0
    model = jax_privacy.load_model(STORED / "release")
    expected = helpers.read_json(STORED / "result.json")
    assert model.evaluate(stored_config())["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert (len(model.classes), model.privacy["epsilon"]) == (10, expected["epsilon"])


@pytest.mark.slow
def test_a_stored_release_of_format_3_opens_and_verifies(command):
    release = STORED.with_name("format_3") / "release"
    assert command("verify", release).status == 0
    model = jax_privacy.load_model(release)
    assert json.loads((release / "privacy.json").read_text())["format_version"] == 3
    assert model.privacy["bands"] == 2
    assert model.probabilities(np.zeros((8, 8), np.uint8)).shape == (1, 10)


@pytest.mark.slow
def test_a_stored_half_finished_run_resumes_to_the_stored_release(tmp_path):
    """Its secret is in the repository, which is harmless: it trained on the public sample."""
    workdir = shutil.copytree(STORED / "half_finished", tmp_path / "run")
    result = jax_privacy.train(stored_config(), workdir)
    assert helpers.read_json(STORED / "result.json").keys() <= result.keys()
    np.testing.assert_allclose(
        helpers.flat(helpers.weights(workdir)), helpers.flat(helpers.weights(STORED)), atol=1e-4
    )
