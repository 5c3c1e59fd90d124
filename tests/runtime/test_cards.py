"""Compiling for GPUs that are not here. `.ci/run` installs the compiler that this needs."""

import importlib.util
import json
import os
import re
import subprocess
import sys

import pytest

from jax_privacy.models import registry
from jax_privacy.runtime import cards, traffic
from tests import helpers
from tests.backbones import save_dinov2, save_nfnet, save_resnet, save_vit

COMPILER = helpers.ROOT / ".venv-cards"
IS_IN_ENVIRONMENT = importlib.util.find_spec("jax_cuda12_plugin") or importlib.util.find_spec(
    "jax_cuda13_plugin"
)
needs_compiler = pytest.mark.skipif(
    not (IS_IN_ENVIRONMENT or COMPILER.is_dir()), reason="XLA's CUDA plugin is not installed"
)
WRN = {"model.name": "wrn", "model.depth": 10, "model.width": 1}
# Each with its widest filter. The images are large enough to give the first layer a wider output.
NETWORKS = {
    "wrn": (WRN, 3),
    "cnn": ({}, 8),
    "nf_resnet": (
        {"model.name": "nf_resnet", "model.trainable": "head,initial_conv,block_13/~/conv1"},
        7,
    ),
    "scattering": ({"model.name": "scattering", "model.classifier": "cnn"}, 3),
    "resnet": ({"model.weights": save_resnet, "model.trainable": "all"}, 7),
    "nfnet": ({"model.weights": save_nfnet, "model.trainable": "head,stages_1_1_conv2b"}, 3),
    "filter_bank": ({"model.name": "filter_bank"}, 0),
    "dinov2": ({"model.weights": save_dinov2, "model.trainable": "all", "data.image_size": 28}, 0),
    "vit": ({"model.weights": save_vit, "model.trainable": "all"}, 0),
    "linear": ({"model.name": "linear"}, 0),
}


def test_every_network_is_compiled_for_a_card():
    assert NETWORKS.keys() == registry.NETWORKS.keys()


SERVING = """
import contextlib, io, json, sys
for line in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(json.loads(line), {})
    print(json.dumps(output.getvalue()), flush=True)
"""


@pytest.fixture(scope="module")
def with_the_compiler(tmp_path_factory):
    """Gives a program's output from another process, since JAX looks for plugins as it starts."""
    paths = [helpers.ROOT] if IS_IN_ENVIRONMENT else [helpers.ROOT, COMPILER]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    del environment["JAX_PLATFORMS"]
    # The tests read the HLO, and never the machine code that ptxas would take long to optimise.
    environment["XLA_FLAGS"] += " --xla_gpu_disable_gpuasm_optimizations"
    log, words = tmp_path_factory.mktemp("compiler") / "log", [sys.executable, "-c", SERVING]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def run(program):
        print(json.dumps(program), file=process.stdin, flush=True)
        answer = process.stdout.readline()
        assert answer, log.read_text()
        assert "Traceback" not in log.read_text()
        return json.loads(answer)

    with (
        log.open("w") as errors,
        subprocess.Popen(words, env=environment, stderr=errors, **pipes) as process,
    ):
        yield run


@pytest.fixture
def planned(with_the_compiler, tmp_path):
    def plan(card, changes):
        settings = {
            **helpers.save_npz(tmp_path / "data.npz", size=32),
            "data.image_size": 32,
            "augment.multiplicity": 2,
            "augment.crop_padding": 2,
            "training.per_device_batch_size": 4,
            **changes,
        }
        if callable(settings.get("model.weights")):
            settings["model.weights"] = settings["model.weights"](tmp_path / "backbone")
        words = ["plan", "--memory", f"--card={card}", f"--hlo={tmp_path / 'step.hlo'}", "--json"]
        words += helpers.tiny_flags(settings)
        found = with_the_compiler(f"from jax_privacy import cli\nassert cli.main({words!r}) == 0")
        return json.loads(found), (tmp_path / "step.hlo").read_text()

    return plan


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize(("card", "precision"), [("h100", "bfloat16"), ("a100", "float32")])
@pytest.mark.parametrize("network", NETWORKS)
def test_no_window_is_wider_than_the_filters(network, card, precision, planned):
    changes, widest = NETWORKS[network]
    found, hlo = planned(card, {**changes, "training.precision": precision})
    assert (found["conv"], found["card"]) == ("cudnn", cards.CARDS[card].title)
    assert traffic.widest_window(hlo) == widest
    assert ("convBackwardFilter" in hlo) == bool(widest)
    # Stochastic depth runs each view apart, and JAX adds up their gradients as they come.
    if network != "nf_resnet":
        assert not re.search(r"bf16\S* reduce\(", hlo), "sums over pixels are in float32"


@pytest.mark.slow
@needs_compiler
def test_the_xla_path_has_the_window_that_the_others_must_not(planned):
    _, hlo = planned("h100", {**WRN, "training.conv": "xla"})
    assert traffic.widest_window(hlo) == 32


@pytest.mark.slow
@needs_compiler
def test_two_cards_with_remat_and_chunks(planned):
    changes = {"training.devices": 2, "training.remat": True, "training.views_per_chunk": 1}
    found, hlo = planned("h100", {**WRN, **changes})
    assert (found["devices"], traffic.widest_window(hlo)) == (2, 3)
    assert "num_partitions=2" in hlo
    assert "all-reduce" not in hlo, "the cards meet only once in an update"
    steps = 4 * 32 / (2 * 4)
    card = cards.CARDS["h100"]
    seconds = steps * sum(map(card.least_seconds, traffic.kernels(hlo)))
    assert found["floor_seconds"] == pytest.approx(seconds)
    assert seconds >= steps * traffic.bytes_moved(hlo) / card.bytes_per_second * (1 - 1e-9)


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize(("depth", "width"), [(16, 4), (40, 4), (28, 10)])
def test_no_group_is_too_wide_for_hoppers_engines(depth, width, planned):
    changes = {"model.depth": depth, "model.width": width, "training.precision": "bfloat16"}
    found, hlo = planned("h100", {**WRN, **changes})
    assert (traffic.widest_group(hlo), traffic.widest_window(hlo)) == (128, 3)
    assert found["memory_gb"] * 2**30 > traffic.uncounted_scratch(hlo) > 0


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("card", ["rtx4090", "t4"])
def test_a_limit_sets_the_size_on_a_small_card(card, planned):
    changes = {"training.per_device_batch_size": 0, "training.memory_limit_gb": 0.05}
    found, _ = planned(card, {**WRN, **changes, "training.batch_size": 64})
    assert 1 < found["per_device_batch_size"] < 64
    assert 0.02 < found["memory_gb"] <= found["usable_memory_gb"] <= 0.05


@pytest.mark.skipif(bool(IS_IN_ENVIRONMENT), reason="XLA's CUDA plugin is installed")
def test_without_the_plugin_it_says_what_to_install(command):
    outcome = command("plan", *helpers.tiny_flags(), "--memory", "--card=h100")
    assert (outcome.status, outcome.out) == (2, "")
    assert "pip install jax-cuda12-plugin==" in outcome.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--card=h1000"], "must be one of h100, a100"),
        (["--hlo=step.hlo"], "--hlo needs a card"),
        (["--card=H100", "--hlo=missing/step.hlo"], "a folder that exists"),
        (["--card=h100", "--hlo=."], "must name a file"),
    ],
)
def test_mistakes_are_named(command, flags, message):
    outcome = command("plan", *helpers.tiny_flags(), "--memory", *flags)
    assert outcome.status == 2
    assert message in outcome.err


COMPILING_THE_TIMINGS = """
import jax
from jax_privacy.models.kernels import CUDNN, filter_gradients
from jax_privacy.runtime import cards, devices, traffic
from jax_privacy.tuning import layer_timing
geometry = filter_gradients.Geometry((16, 8, 8, 256), (3, 3, 256, 256), 1, ((1, 1), (1, 1)))
with devices.replaced_by(cards.CARDS["h100"].stand_ins(1)):
    for method in filter_gradients.METHODS:
        hlo = layer_timing.compiled(layer_timing.Layer(geometry, 4, "bfloat16"), method).as_text()
        work = sum(x.multiplications for x in traffic.kernels(hlo))
        print(method, traffic.widest_group(hlo), work)
"""


@pytest.mark.slow
@needs_compiler
def test_each_method_is_timed_as_the_library_call_that_it_stands_for(with_the_compiler):
    lines = with_the_compiler(COMPILING_THE_TIMINGS).splitlines()
    work = 4 * 16 * 8 * 8 * 9 * 256 * 256
    assert lines == [f"grouped 256 {work}", f"tiled 128 {work}", f"product 0 {work}"]
