import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from jax_privacy.models.kernels import BACKENDS
from jax_privacy.runtime import devices
from tests.helpers import ROOT, read_json, start, tiny_flags


@pytest.mark.slow
def test_the_gpu_check_passes_on_a_cpu_with_a_plain_python(tmp_path):
    flags = os.environ["XLA_FLAGS"].replace("device_count=4", "device_count=1")
    environment = {**os.environ, "XLA_FLAGS": flags, "PATH": ""}
    done = subprocess.run(
        [sys.executable, ROOT / "scripts" / "gpu_check", "--workload=tanh-cnn", "--seconds=0"],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    figures = read_json(tmp_path / "runs" / "gpu_check.json")
    paths = {f"{path}, {precision}" for path in BACKENDS for precision in ("float32", "bfloat16")}
    assert figures["paths"].keys() == paths | {"plain vmap(grad), no clipping", "not private"}
    assert all(f"| {name} |" in done.stdout for name in figures["paths"])
    assert figures["memory"]["estimate_gb"] <= 4
    assert figures["training"]["views_per_second"] > 0
    assert figures["passed"]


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
