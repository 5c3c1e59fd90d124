import os
import subprocess
import sys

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
