import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT, tiny_flags


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("jax_privacy", "configs", "examples", "experiments"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("jax_privacy_images-*.whl"))) as wheel:
        wheel.extractall(site)
    shutil.rmtree(source)
    assert (site / "jax_privacy/data/sample/LICENSE").exists()
    assert "jax-privacy = jax_privacy.cli:main" in next(site.glob("*/entry_points.txt")).read_text()

    program = (
        "import sys, jax_privacy.cli, jax_privacy.settings.loading as loading\n"
        f"assert loading.shipped('configs')['quickstart'].is_relative_to({str(site)!r})\n"
        "sys.exit(jax_privacy.cli.main())"
    )
    subprocess.run(
        [sys.executable, "-c", program, "train", *tiny_flags(), "--workdir=run"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        check=True,
    )
    assert (tmp_path / "run" / "result.json").exists()
