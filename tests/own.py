"""A small run on a user's own files, with a model that compiles in a moment."""

import json

import jax_privacy
from jax_privacy.settings import override
from tests import helpers

CONFIG = """
import haiku as hk
from jax_privacy import base_config

class Base(hk.Module):
    def bend(self, x):
        return x * 1

class Net(Base):
    gain = 2
    def __call__(self, x, classes):
        x = self.bend(x.reshape(len(x), -1)) * self.gain
        return hk.Linear(classes)(x if "plain" in STYLES else -x)

STYLES = {"plain"}

def get_config():
    config = base_config()
    config.model.function = lambda images, classes: Net()(images, classes)
    config.data.name = "folder"
    config.data.path = "img"
    config.data.holdout = 0.2
    config.privacy.hide_size = False
    config.privacy.accountant = "rdp"
    config.privacy.solve_for = "epsilon"
    config.privacy.noise_multiplier = 4.0
    config.training.update(batch_size=8, cap_batch_size=True, steps=4, checkpoint_every=2)
    config.training.update(devices=1, per_device_batch_size=8)
    return config
"""


def set_up(folder, each=20):
    """Writes own.py, and the classes img/a and img/b."""
    (folder / "own.py").write_text(CONFIG)
    for number in range(2 * each):
        helpers.save_image(folder / "img" / "ab"[number % 2] / f"{number}.png", number, (8, 8))


def flags(changes=None):
    return ["--config=own.py", *(f"--config.{name}={x}" for name, x in (changes or {}).items())]


def audit(changes=None):
    """An audit's words. It is seeded, since at 95% confidence it can refute a true claim."""
    return ["audit", *flags({"privacy.seed": 0, **(changes or {})})]


def config(changes=None):
    found = jax_privacy.load_config("own.py")
    override(found, changes or {})
    return found


def as_table(folder, columns, rows, name="labels.csv"):
    lines = [",".join(map(str, row)) for row in [("path", "label", *columns), *rows]]
    (folder / name).write_text("\n".join(lines))
    return {"data.name": "csv", "data.path": name}


def back_to_format_1(workdir):
    """Leaves in an unfinished run's record only what format 1 wrote."""
    file = workdir / "private" / "run.json"
    record = helpers.read_json(file)
    kept = {name: record[name] for name in ("settings", "plan", "caveats", "cached_features")}
    names = ("training data", "classes", "pretrained weights")
    fingerprints = {name: record["fingerprints"][name] for name in names}
    file.write_text(json.dumps({"format_version": 1, **kept, "fingerprints": fingerprints}))
