"""A small study, whose runs by each release are in an archive here. Its patients are made up.

To make the archive for a new release:

    python tests/stored/study.py tests/stored/0_3_0.tar.xz
"""

import contextlib
import os
import runpy
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

# A ledger holds its runs' absolute paths, so they are made in a neutral place.
MADE_IN = Path("/tmp/study")
SMALL = ["training.steps=4", "training.checkpoint_every=2", "training.devices=1"]
TABLE = ["data.name=csv", "data.path=labels.csv", "data.holdout=0.3"]
HEAD = [*SMALL, *TABLE, "model.weights=backbone", "data.image_size=14"]
PLAIN = """from jax_privacy import base_config

def get_config():
    config = base_config()
    config.data.update(name="csv", path="labels.csv", holdout=0.3)
    config.model.update(name="linear", feature_statistics="mean")
    config.privacy.update(epsilon=4.0, accountant="rdp")
    config.training.update(batch_size=32, steps=4, checkpoint_every=2, devices=1)
    return config
"""
RATES = """def get_experiment():
    return {"config": "plain.py", "grid": {"optimizer.learning_rate": [0.5, 1.0, 2.0]}}
"""


def flags(settings):
    return [f"--config.{each}" for each in settings]


GROUPS = ["data.group_column=patient_id", "data.images_per_group=2", "privacy.ledger=study.ledger"]
# Each is left half finished, with one of a sweep's runs done and one not begun.
COMMANDS = {
    "groups": ["train", "--config=own_images", *flags([*HEAD, *GROUPS, "privacy.seed=1"])],
    "defaults": ["train", "--config=plain.py"],
    "finetune": ["train", "--config=finetune", *flags(HEAD)],
    "sweep": ["sweep", "--experiment=rates.py", "--workdir=sweep", "--config.privacy.seed=2"],
    "search": [
        *("sweep", "--experiment=rates.py", "--workdir=search", "--select=loss"),
        "--config.privacy.seed=3",
    ],
}
FINISHED = ["train", "--config=own_images", *flags([*HEAD, *GROUPS, "privacy.epsilon=2"])]
AUDIT = ["audit", "--config=plain.py", "--count=20", "--config.privacy.seed=4"]


def write_inputs(folder):
    """60 patients with two images each. Every tenth has a second spelling of their id."""
    generator, lines = np.random.default_rng(0), ["path,label,patient_id"]
    (folder / "img").mkdir(parents=True)
    for number in range(120):
        patient, label = number // 2, int(number // 2 % 3 == 0)
        pixels = generator.integers(0, 150, (8, 8, 3), np.uint8)
        pixels[4 * label : 4 * label + 4] += 100
        Image.fromarray(pixels).save(folder / f"img/{number}.png")
        name = f"mrn{patient}" if number % 20 == 1 else f"MRN{patient:05}"
        lines.append(f"img/{number}.png,{['normal', 'tumour'][label]},{name}")
    (folder / "labels.csv").write_text("\n".join(lines))
    (folder / "plain.py").write_text(PLAIN)
    (folder / "rates.py").write_text(RATES)
    runpy.run_path(Path(__file__).parents[1] / "backbones.py")["save_dinov2"](folder / "backbone")


class Crash(BaseException):
    pass


def make(archive):
    """The archive has the study as it was left, and under finished/ what each run then released."""
    from jax_privacy import cli
    from jax_privacy.core.trainer import Trainer
    from jax_privacy.jobs.sweep import execution, worker

    def crashing(self, *given, update=Trainer.update):
        if self.step == 2 and crashes and crashes.pop(0):
            raise Crash
        return update(self, *given)

    crashes, Trainer.update = [], crashing
    execution._run_here = lambda jobs, *_: [worker.train(each) for each in jobs]
    write_inputs(MADE_IN)
    os.chdir(MADE_IN)
    os.environ["XDG_DATA_HOME"] = str(MADE_IN / "home")
    inputs = set(os.listdir())
    assert cli.main(FINISHED) == cli.main(AUDIT) == 0
    for words in COMMANDS.values():
        crashes[:] = [False, True] if words[0] == "sweep" else [True]
        with contextlib.suppress(Crash):
            cli.main(words)
        assert not crashes
    left_out = shutil.ignore_patterns(
        "features", "tensorboard", "plot.*", "*.png", "*.html", "*lock"
    )
    shutil.copytree(MADE_IN, kept := MADE_IN.with_name("study_as_left"), ignore=left_out)
    for words in COMMANDS.values():
        assert cli.main(words) == 0

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as packed:
        for name in sorted({*os.listdir(kept)} - inputs):
            packed.add(kept / name, name, filter=anonymous)
        for path in sorted(Path().rglob("*")):
            if path.name in ("model.safetensors", "result.json") and path.parts[0] != "backbone":
                packed.add(path, f"finished/{path}", filter=anonymous)
    shutil.rmtree(kept)
    shutil.rmtree(MADE_IN)


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
