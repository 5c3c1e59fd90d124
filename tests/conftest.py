"""Four simulated devices, quick compilation, and no way to reach a real download address."""

import contextlib
import gc
import importlib.metadata
import os
import tempfile
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = (
    "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"
)
# XLA's older code generator, which later versions lack, compiles in half the time.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# Otherwise every operation is lowered with its own copy of pytest's deep stack.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
# Dozens of tests start a process, and each would compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Each core has a test worker, so BLAS's own threads would only spin against each other.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
# submitit's own logging set-up would close the stream that pytest captures.
os.environ["SUBMITIT_LOG_LEVEL"] = "NOCONFIG"
# Nothing listens on the loopback's port 1. Tests of downloads start a server of their own.
os.environ["JAX_PRIVACY_MIRROR"] = "http://127.0.0.1:1"
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jax_privacy_tests")
    os.environ["JAX_PRIVACY_CACHE"] = _cache.name
    os.environ["XDG_DATA_HOME"] = os.path.join(_cache.name, "data")
    os.environ["TFDS_DATA_DIR"] = os.path.join(_cache.name, "tensorflow_datasets")

import hypothesis
import jax
import pytest

from jax_privacy import cli
from jax_privacy.runtime import devices
from tests import helpers, own

# Linux allows a process 65,530 by default.
_MAPS, _MOST_MEMORY_MAPS = Path("/proc/self/maps"), 25_000

gc.set_threshold(50_000)
devices.start()
# Hundreds of tests compile the same small programs.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs jax-privacy in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        status = cli.main([str(word) for word in words])
        return helpers.Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current folder, holding own.py and its images."""
    monkeypatch.chdir(tmp_path)
    own.set_up(tmp_path)
    return tmp_path


@pytest.fixture
def usual_generator(monkeypatch):
    """Training's own code generator, for a test that depends on how the step rounds."""
    options, usual = devices.cpu_options, {"xla_cpu_use_fusion_emitters": True}
    if "fusion_emitters" in os.environ["XLA_FLAGS"]:
        monkeypatch.setattr(devices, "cpu_options", lambda *given: options(*given) | usual)


@pytest.fixture
def optimised(usual_generator, monkeypatch):
    """Training's usual optimisation, for a test that spends longer running than compiling."""
    options, level = devices.cpu_options, {"xla_backend_optimization_level": 3}
    monkeypatch.setattr(devices, "cpu_options", lambda *given: options(*given) | level)


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    """Each holds memory maps, and a process that runs out of those crashes inside XLA."""
    yield
    forget()


@pytest.fixture(autouse=True)
def own_automatic_ledgers(tmp_path_factory, monkeypatch):
    home = tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp(), prefix="home")
    monkeypatch.setenv("XDG_DATA_HOME", home)


@pytest.fixture(autouse=True)
def quick_garbage_collection():
    """A run collects garbage several times, and would walk through all earlier tests' objects."""
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MEMORY_MAPS:
        forget()
    gc.freeze()


def forget():
    jax.clear_caches()
    gc.unfreeze()
    gc.collect()


@pytest.fixture
def sweep(here, command, monkeypatch):
    """Runs a sweep of own.py's cells, with its jobs in this process, which is much quicker."""
    from jax_privacy.jobs.sweep import execution, worker

    def run_here(jobs, *_):
        for each in jobs:
            with each.log.open("a") as log, contextlib.redirect_stderr(log):
                worker.train(each)

    def run(cells, *words):
        stated = {"config": "own.py", "cells": cells}
        (here / "grid.py").write_text(f"def get_experiment():\n    return {stated!r}\n")
        return command("sweep", "--experiment=grid.py", "--workdir=sweep", *words)

    monkeypatch.setattr(execution, "_run_here", run_here)
    return run
