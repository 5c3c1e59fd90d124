import ast
import importlib
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

# The libraries come first, since what they change as they are imported is not ours to answer for.
IMPORTS_EVERYTHING = """
import importlib, logging, os, pkgutil, signal, sys, warnings
import haiku, jax, matplotlib.figure, optax, scipy.stats, submitit
from PIL import Image

loggers = [logging.getLogger(), logging.getLogger("absl")]
def settings():
    return {
        "pixel limit": Image.MAX_IMAGE_PIXELS,
        "logging": [(each.level, each.filters[:], each.handlers[:]) for each in loggers],
        "hooks": (sys.excepthook, sys.unraisablehook, signal.getsignal(signal.SIGTERM)),
        "environment": dict(os.environ),
        "jax": dict(jax.config.values),
        "matplotlib": dict.copy(matplotlib.rcParams),
    }

before = settings()
import jax_privacy
for module in pkgutil.walk_packages(jax_privacy.__path__, "jax_privacy."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
jax_privacy.plan(jax_privacy.load_config("cifar10_wrn_16_4_eps1"))
changed = [name for name, value in settings().items() if value != before[name]]
assert not changed, changed
"""


@pytest.mark.slow
def test_importing_the_package_and_planning_change_nothing_global():
    done = subprocess.run(
        [sys.executable, "-c", IMPORTS_EVERYTHING], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("script", sorted(ROOT.glob("scripts/*/*.py")), ids=lambda path: path.name)
def test_what_a_benchmark_imports_exists(script):
    """By its text, since some of it is inside programs for child processes."""
    lines = re.findall(r"^ *(from jax_privacy\S* import [\w, ]+)$", script.read_text(), re.M)
    for statement in ast.parse("\n".join(lines)).body:
        module = importlib.import_module(statement.module)
        for alias in statement.names:
            assert hasattr(module, alias.name) or importlib.import_module(
                f"{statement.module}.{alias.name}"
            )
