"""Resident memory of real runs, each in a process of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import ours
import protocol
from PIL import Image

# Trains, noting resident memory when idle, after every update and at its highest.
RUN = """
import json, sys, psutil, jax, protocol
import jax_privacy.cli, jax_privacy.jobs.train
from jax_privacy.runtime import devices
from jax_privacy.core import trainer
devices.start()
jax.devices()
resident = lambda: psutil.Process().memory_info().rss / 2**20
idle, trail, update = resident(), [], trainer.Trainer.update
trainer.Trainer.update = lambda *arguments: (update(*arguments), trail.append(resident()))[0]
status = jax_privacy.cli.main()
print(json.dumps({"idle": idle, "trail": trail, "peak": protocol.peak_megabytes()}))
sys.exit(status)
"""


def train(config, settings):
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config.{name}={value}" for name, value in settings.items()]
        arguments = ["train", f"--config={config}", f"--workdir={folder}/run", *flags]
        done = subprocess.run(
            [sys.executable, "-c", RUN, *arguments],
            cwd=Path(__file__).parent,
            env={**os.environ, "JAX_PRIVACY_CACHE": folder, "JAX_PLATFORMS": "cpu"},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def limit(folder):
    data = ours.config_for(protocol.WORKLOADS["wrn-16-4-k16"], folder, records=200).data.path
    for depth, width, views in ((28, 10, 16), (40, 4, 32)):
        settings = {
            "data.name": "npz",
            "data.path": data,
            "model.depth": depth,
            "model.width": width,
            "augment.multiplicity": views,
            "privacy.seed": 0,
            "training.batch_size": 3,
            "training.steps": 2,
            "training.memory_limit_gb": 2,
        }
        found, log = train("cifar10_wrn_16_4_eps1", settings)
        *layout, stated = re.search(r"devices +(.*)\nlayout +(.*)\nmemory +([\d.]+)", log).groups()
        estimate = float(stated)
        peak = (found["peak"] - found["idle"]) / 1024
        print(f"WRN-{depth}-{width}, K={views}: {', '.join(layout)}")
        print(f"  estimate {estimate} GB, peak less idle {peak:.2f} GB", end=" ")
        print(f"({peak / estimate - 1:+.0%})", flush=True)


def growth(_):
    for name in ("sgd", "radam"):
        settings = {
            "optimizer.name": name,
            "optimizer.learning_rate": 0.01,
            "training.batch_size": 32,
            "training.steps": 2000,
        }
        trail = train("audit", settings)[0]["trail"]
        # Update 100 includes its evaluation and checkpoint, which come before the next note.
        early, late = trail[100], trail[1999]
        print(f"{name}: {early:.0f} MB at update 100, {late:.0f} MB at 2,000", end=" ")
        print(f"({late / early - 1:+.1%})", flush=True)


def folders(folder):
    rng = np.random.default_rng(0)
    made, peaks = 0, []
    for count in (60_000, 600_000):
        for number in range(made, count):
            path = Path(folder, "images", f"class_{number % 10}", f"image_{number:07d}.jpg")
            if number < 10:
                path.parent.mkdir(parents=True)
            # Each is different, since copies of one image would count as one record.
            Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(path)
        made = count
        settings = {"data.name": "folder", "data.path": Path(folder, "images"), "data.holdout": 0}
        settings |= {"training.batch_size": 64, "training.steps": 5}
        peaks.append(train("audit", settings)[0]["peak"])
        print(f"{count:,} files: peak {peaks[-1]:.0f} MB", flush=True)
    print(f"The difference is {peaks[1] - peaks[0]:.0f} MB.")


if __name__ == "__main__":
    checks = {each.__name__: each for each in (limit, growth, folders)}
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as scratch:
            checks[name](scratch)
