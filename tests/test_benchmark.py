"""The benchmark builds its contenders from the package's insides, so a refactoring can break it."""

import json
import subprocess
import sys

import pytest

from tests.backbones import save_dinov2
from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("contender", "more"), [("features", {}), ("tuning", {"rank": 2})])
def test_a_pretrained_contender_answers_a_round(contender, more, tmp_path):
    save_dinov2(tmp_path / "weights")
    variant = json.dumps({"model": str(tmp_path / "weights"), "size": 28, **more})
    script = ROOT / "scripts" / "benchmarks" / "other_paths.py"
    done = subprocess.run(
        [sys.executable, script, contender, variant], input="0.01\n", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["rate"] > 0
