"""Several labels for an image, from a table to predictions."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

import jax_privacy
from tests import own

NAMES = ("red", "green", "<blue>")


@pytest.fixture
def table(here):
    """Each label is a colour channel that is bright."""
    generator, rows = np.random.default_rng(0), []
    for number in range(160):
        has = generator.integers(2, size=3)
        pixels = generator.integers(0, 60, (4, 4, 3)) + 190 * has
        Image.fromarray(pixels.astype(np.uint8)).save(here / f"{number}.png")
        cell = "|".join(name for name, one in zip(NAMES, has, strict=True) if one)
        rows.append((f"{number}.png", cell, number // 2, *has[:2], has[2] if number % 7 else -1))
    settings = own.as_table(here, ["patient", *NAMES], rows)
    return {**settings, "data.group_column": "patient", "data.images_per_group": 2}


@pytest.mark.slow
def test_they_are_learned_released_scored_and_predicted(here, table, command):
    quick = {"privacy.noise_multiplier": 0.5, "training.steps": 30, "training.batch_size": 32}
    config = own.config(
        {**table, **quick, "data.label_column": ",".join(NAMES), "optimizer.learning_rate": 0.5}
    )
    result = jax_privacy.train(config, "run")
    assert (result["accuracy"], result["accuracy_top5"]) == (1, None)
    assert command("verify", "run").status == 0
    assert "<th>&lt;blue&gt;</th>" in (here / "run/report.html").read_text()

    model = jax_privacy.load_model("run", config)
    rows = list(csv.DictReader((here / "labels.csv").open()))[:20]
    paths = [row["path"] for row in rows]
    assert ["|".join(each) for each in model.predict(paths)] == [row["label"] for row in rows]
    printed = command("predict", "--config=own.py", "--model=run", *paths).out
    assert [row["label"] for row in csv.DictReader(io.StringIO(printed))] == [
        row["label"] for row in rows
    ]

    for other in ({"data.label_separator": "|"}, {"data.label_column": "green,red"}):
        assert model.evaluate(own.config({**table, **other}))["accuracy"] == 1
    with pytest.raises(jax_privacy.UserError, match="only one has several labels"):
        model.evaluate(own.config({**table, "data.label_column": "red"}))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gradient", "mislabelled"])
def test_an_audit_takes_them(table, command, kind):
    flags = own.flags(
        {
            **table,
            "data.label_separator": "|",
            "privacy.mode": "clip_only",
            "training.batch_size": 999,
        }
    )
    outcome = command("audit", *flags, f"--canaries={kind}", "--count=100")
    assert outcome.status == 0
    assert kind != "gradient" or "ε ≥ 0.0 " not in outcome.out


def test_copies_that_differ_in_one_label_are_left_out():
    images = np.random.default_rng(0).integers(0, 256, (3, 4, 4), np.uint8)[[0, 0, 1, 1, 2]]
    data = {"train": {"images": images, "labels": [[1, 0], [1, 1], [0, 1], [0, 1], [0, 0]]}}
    config = jax_privacy.base_config()
    config.data.holdout, config.training.batch_size, config.training.steps = 0.0, 1, 0
    assert jax_privacy.plan(config, data).num_examples == 2
