import os
import subprocess
import sys
from types import SimpleNamespace

from jax_privacy.training import devices
from tests.runs import ROOT


def test_the_gpu_check_passes_on_a_cpu():
    script = ROOT / "scripts" / "benchmarks" / "gpu_check.py"
    flags = os.environ["XLA_FLAGS"].replace("device_count=4", "device_count=1")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "XLA_FLAGS": flags}
    done = subprocess.run(
        [sys.executable, script, "--workload=tanh-cnn"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "not measured" not in done.stdout
    for row in (
        "winograd, bfloat16",
        "xla, float32",
        "plain vmap(grad)",
        "not private",
        "estimate",
    ):
        assert row in done.stdout


def test_a_gpu_that_jax_cannot_use_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidia0").touch()
    assert not devices.gpu_is_left_idle(), "the tests ask for the CPU"
    unset = SimpleNamespace(values={"jax_platforms": None})
    monkeypatch.setattr(
        devices, "jax", SimpleNamespace(config=unset, default_backend=lambda: "cpu")
    )
    assert devices.gpu_is_left_idle()
    (tmp_path / "nvidia0").unlink()
    assert not devices.gpu_is_left_idle()
