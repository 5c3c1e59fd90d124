"""`check` reads the data and spends nothing."""

import stat

import numpy as np
import pytest
from PIL import Image

from tests import helpers, own
from tests.defaults import cohorts


def test_it_counts_by_split_class_and_group_and_draws_the_images(here, command):
    rows = []
    for number in range(12):
        Image.new("RGB", (30, 20), (200, 10 * number, 7)).save(here / f"{number}.png")
        label = "$\\frac$ 猫" if number % 4 else "well"
        rows.append((f"{number}.png", label, number // 3, "train" if number < 9 else "test"))
    settings = {**own.as_table(here, ["patient", "split"], rows), "data.group_column": "patient"}
    outcome = command(
        "check", *own.flags({**settings, "data.image_size": 8, "data.images_per_group": 2})
    )
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert outcome.status == 2, "it shows the data, and then says why training would refuse it"
    assert {
        "images 9 3",
        "groups by patient 3 1",
        "over data.images_per_group=2 3 1",
        "well 3 in 3 groups 0 in 0 groups",
    } <= {*lines}
    assert "not covered by the guarantee" in outcome.out
    assert "fewer than 10 training records" in outcome.err

    (sheet,) = here.glob("runs/*/private/*")
    assert stat.S_IMODE(sheet.stat().st_mode) == 0o600
    colours = {tuple(each) for each in np.asarray(Image.open(sheet))[..., :3].reshape(-1, 3)}
    assert [(200, 10 * number, 7) in colours for number in range(12)] == [True] * 9 + [False] * 3


def test_it_shows_data_that_train_would_refuse_and_then_says_so(here, command):
    helpers.save_image(here / "img/A/0.png", 99, (8, 8))
    outcome = command("check", *own.flags(), "--sheet=look/here.png")
    assert (outcome.status, "differ only in case" in outcome.err) == (2, True)
    assert (here / "look/here.png").exists()


@pytest.mark.parametrize(
    "setting",
    [
        "model.width=10000",
        "model.depth=60004",
        "training.steps=1000000000",
        "data.image_size=4096",
        "data.window=9,1",
        "data.window=1",
        "data.fit=squash",
        "data.encoding=klingon",
        "data.encoding=hex",
        "data.label_column=a,,b",
    ],
)
def test_a_setting_past_its_limit_is_refused(setting, command):
    outcome = command("train", "--config=quickstart", f"--config.{setting}")
    assert (outcome.status, f"{setting.partition('=')[0]} is" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (("Abnormal", "Normal"), "The positive class is 'Abnormal'"),
        (("benign", "malignant"), "The positive class is 'malignant'"),
        (("Mass", "No Finding"), "The positive class is 'Mass'"),
        (("nodule", "scar"), "--config.task.positive_class="),
        (("benign", "normal"), "--config.task.positive_class="),
    ],
)
def test_the_positive_class_is_known_before_anything_is_spent(names, said, here, command):
    for old, new in zip("ab", names, strict=True):
        (here / "img" / old).rename(here / "img" / new)
    outcome = command("check", *own.flags({"task.sensitivity": 0.9}))
    assert said in outcome.out + outcome.err


def test_grey_arrays_have_a_pretrained_models_channels_as_in_training(command, tmp_path):
    settings = cohorts.in_an_npz(tmp_path / "data", cohorts.cohort(views=1))
    colour = {"data.channels": 0, "data.mean": "0.5,0.4,0.3", "data.std": "0.2,0.2,0.2"}
    assert "colour" in cohorts.accepted(command, settings | colour | {"model.weights": "timm/a"})
