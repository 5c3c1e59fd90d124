import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from jax_privacy.runtime import devices
from tests.helpers import ROOT, read_json, start, tiny_flags

NODE_PINS = (ROOT / "requirements-node.txt").read_text().splitlines()[1:]
# Lets nothing be imported but JAX, Optax, Orbax, what those need, and the pinned list.
BARE_NODE = f"""
import importlib.metadata as metadata, re
from importlib.machinery import PathFinder
def plain(name):
    return re.match(r"[\\w.-]+", name)[0].lower().replace("_", "-")
allowed, waiting = set(), ["jax", "optax", "orbax-checkpoint", "jax-privacy-images"]
while waiting:
    allowed.add(name := waiting.pop())
    needs = [x for x in metadata.distributions(name=name) if name != "jax-privacy-images"]
    needs = [x for each in needs for x in each.requires or () if "extra ==" not in x]
    waiting += set(map(plain, needs)) - allowed
allowed |= set(map(plain, {NODE_PINS!r})) | {{"fsspec", "zipp"}}  # Those come with etils[epath].
homes = metadata.packages_distributions().items()
absent = {{module for module, names in homes if not allowed & set(map(plain, names))}}
find = PathFinder.find_spec
PathFinder.find_spec = lambda x, *more: None if x in absent else find(x, *more)
"""
COUNTING_STEPS = """
from jax_privacy.core import updater
def counted(*given, accumulate=updater.accumulate):
    print("traced the step", flush=True)
    return accumulate(*given)
updater.accumulate = counted
"""
BROKEN_CUDNN = """
import os, signal
from jax_privacy.models.kernels import cudnn
def broken(geometry, x, w):
    if x.dtype == "float32":
        os.kill(os.getpid(), signal.SIGKILL)
    raise RuntimeError("no engine")
cudnn._forward = broken
"""
HANGING_CUDNN = """
import time
from jax_privacy.models.kernels import cudnn
cudnn._forward = lambda *_: time.sleep(3600)
"""


def gpu_check(folder, preamble, *flags):
    """The exit status, the output and the figures."""
    script = str(ROOT / "scripts" / "gpu_check")
    program = f"{preamble}\nimport runpy\nrunpy.run_path({script!r})"
    one_device = os.environ["XLA_FLAGS"].replace("device_count=4", "device_count=1")
    done = subprocess.run(
        [sys.executable, "-c", program, "--workload=tanh-cnn", "--seconds=0", *flags],
        env={**os.environ, "XLA_FLAGS": one_device, "PATH": ""},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (folder / "runs" / "gpu_check.json").exists(), done.stdout
    return done.returncode, done.stdout, read_json(folder / "runs" / "gpu_check.json")


@pytest.mark.slow
def test_the_gpu_check_passes_on_a_cpu_with_only_the_pinned_packages(tmp_path):
    status, output, figures = gpu_check(tmp_path, BARE_NODE + COUNTING_STEPS, "--minutes=30")
    assert (status, figures["passed"]) == (0, True), output
    rows = figures["rows"]
    order = list(dict.fromkeys(name.split()[0] for name in rows))
    assert order[:6] == ["hardware", "bfloat16", "float32", "layer", "resume", "vmap_grad"]
    for name in ("bfloat16", "float32", "vmap_grad", "tuned", "not_private", "xla"):
        assert rows[name]["views_per_second"] > 0
    layers = [each for name, each in rows.items() if name.startswith("layer")]
    assert [each[f"{each['winner']}_ms"] > 0 for each in layers] == [True, True]
    assert float(rows["resume"]["difference_from_an_unbroken_run"]) == 0
    assert rows["memory"]["estimate_gb"] <= 4
    first_row = output.partition("difference from the cpu")[0]
    assert first_row.count("traced the step") == 2, "the step, and the reference"


@pytest.mark.slow
def test_the_other_rows_outlive_a_path_that_fails_or_crashes(tmp_path):
    flags = "--rows", "bfloat16", "float32", "xla", "vmap_grad"
    status, output, figures = gpu_check(tmp_path, BROKEN_CUDNN, *flags)
    assert (status, figures["passed"]) == (1, False), output
    assert figures["failures"] == [
        "bfloat16: no engine",
        "float32: its process ended with the status -9",
    ]
    assert all(figures["rows"][name]["views_per_second"] > 0 for name in ("xla", "vmap_grad"))


@pytest.mark.slow
def test_a_row_that_hangs_is_stopped_at_the_deadline(tmp_path):
    status, output, figures = gpu_check(tmp_path, HANGING_CUDNN, "--minutes=0.1")
    assert (status, figures["passed"], figures["failures"]) == (1, False, []), output
    assert figures["unfinished"][0].startswith("bfloat16: stopped after")
    assert figures["unfinished"][-1] == "memory: no time was left"


def test_a_nodes_pins_are_the_projects():
    assert {*NODE_PINS} <= {*(ROOT / "requirements.txt").read_text().splitlines()}


@pytest.mark.slow
def test_training_needs_no_package_that_its_config_does_not_use(tmp_path):
    unused = ["matplotlib", "pooch", "submitit", "prv_accountant", "huggingface_hub", "pyarrow"]
    unused += ["tensorflow_datasets", "jinja2", "charset_normalizer", "sklearn"]
    program = f"""
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda x, *more: None if x in {unused} else find(x, *more)
from jax_privacy import cli
sys.exit(cli.main())
"""
    log = tmp_path / "log"
    run = start("train", *tiny_flags(), f"--workdir={tmp_path / 'run'}", program=program, log=log)
    assert run.wait() == 0, log.read_text()


def test_a_gpu_that_jax_cannot_use_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidia0").touch()
    assert not devices.gpu_is_left_idle(), "the tests ask for the CPU"
    unset = SimpleNamespace(values={"jax_platforms": None})
    pretend = SimpleNamespace(config=unset, local_devices=devices.jax.local_devices)
    monkeypatch.setattr(devices, "jax", pretend)
    assert devices.gpu_is_left_idle()
    (tmp_path / "nvidia0").unlink()
    assert not devices.gpu_is_left_idle()
