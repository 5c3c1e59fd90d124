"""Data that a program holds, the same in an npz, and the same given to `predict`."""

import pathlib
import zipfile

import numpy as np
import pytest
from PIL import Image

import jax_privacy
from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError
from tests import helpers, own

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), np.uint8)
LABELS = np.arange(30) % 3


def load(data, **settings):
    return dataset.load(DataSettings("arrays", arrays=data, **settings))


def load_npz(folder, arrays, **settings):
    np.savez(folder / "a.npz", **arrays)
    return dataset.load(DataSettings("npz", str(folder / "a.npz"), **settings))


def forms(folder):
    paths = [folder / f"{number}.png" for number in range(len(IMAGES))]
    for path, pixels in zip(paths, IMAGES, strict=True):
        Image.fromarray(pixels).save(path)
    opened = [Image.open(path) for path in paths]
    return [IMAGES, list(IMAGES), paths, np.array(paths, str), opened, [*paths[:9], *IMAGES[9:]]]


def test_arrays_pillow_images_and_paths_are_the_same_data(tmp_path):
    prints = {
        load({"train": {"images": images, "labels": LABELS}}, holdout=0).train.fingerprint
        for images in forms(tmp_path)
    }
    assert len(prints) == 1


@pytest.mark.slow
def test_predict_takes_whatever_train_takes_and_one_image_gets_one_label(here):
    config = own.config({"data.image_size": 8, "data.classes": "x,y,z"})
    data = {"train": {"images": IMAGES, "labels": np.array(["x", "y", "z"])[LABELS]}}
    assert (
        jax_privacy.plan(config, data).num_examples
        == jax_privacy.train(config, "run", data)["num_examples"]
    )
    assert config.data.name == "folder"
    model = jax_privacy.load_model("run", config)
    assert (model.classes, model.privacy["data"], model.privacy["data_is_public"]) == (
        ("x", "y", "z"),
        "arrays",
        False,
    )
    for images in forms(here):
        assert (model.probabilities(images) == model.probabilities(IMAGES)).all()
    one = helpers.save_image(here / "one.png", size=(40, 60))
    for image in (one, [one], Image.open("one.png"), here.glob("one.*")):
        assert (model.probabilities(image) == model.probabilities(["one.png"])).all()
    assert len(model.predict(one[..., 0])) == 1
    assert model.predict([]) == []
    unseen = {**data["train"], "images": 255 - IMAGES}
    assert model.evaluate(config, {"test": unseen})["evaluation_examples"] == 30
    with pytest.raises(UserError, match=r"images\[1\]: a NoneType"):
        model.predict([one, None])


def test_a_pillow_image_is_turned_upright_and_left_as_it_was(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6
    for kind in ("png", "tif"):
        paths = [tmp_path / f"{number}.{kind}" for number in range(2)]
        for path, pixels in zip(paths, IMAGES, strict=False):
            Image.fromarray(np.rot90(pixels)).save(path, exif=tags)
        data = {"train": {"images": [Image.open(path) for path in paths], "labels": [0, 1]}}
        assert (load(data, holdout=0).train.read(np.arange(2)) == IMAGES[:2]).all()


@pytest.mark.slow
@pytest.mark.parametrize("in_a_file", [False, True])
def test_groups_are_the_records_even_with_no_setting(here, in_a_file):
    part = {"images": IMAGES, "labels": LABELS, "groups": np.arange(30) // 3}
    np.savez("a.npz", **{f"train_{key}": value for key, value in part.items()})
    config = own.config({"data.name": "npz", "data.path": "a.npz", "data.images_per_group": 3})
    config.data.classes = "0", "1", "2"
    data = {"train": part} if in_a_file is False else None
    result = jax_privacy.train(config, "run", data)
    assert result["num_examples"] == 10 - result["evaluation_examples"] / 3 < 10
    assert jax_privacy.plan(config, data).num_examples == result["num_examples"]
    stated = helpers.read_json(here / "run/release/privacy.json")
    assert (stated["unit"], stated["images_per_group"]) == ("group", 3)
    config.data.train_split = "train[:9]"
    with pytest.raises(UserError, match="cannot be a slice"):
        jax_privacy.plan(config, data)


def test_a_group_column_with_no_groups_is_refused(here):
    with pytest.raises(UserError, match="has no groups"):
        jax_privacy.plan(own.config({"data.group_column": "patient", "data.num_examples": 9}))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({}, "from Python"),
        ({"images": IMAGES, "labels": LABELS}, "takes train, val and test"),
        ({"train": (IMAGES, LABELS)}, "must be a dict"),
        ({"train": {"images": IMAGES, "labels": LABELS, "group": LABELS}}, "optionally groups"),
        ({"train": {"images": "a folder", "labels": LABELS}}, "list of images or paths"),
        ({"train": {"images": [], "labels": []}}, "is empty"),
        ({"train": {"images": IMAGES / 255, "labels": LABELS}}, r"data\.window"),
        ({"train": {"images": IMAGES, "labels": LABELS[1:]}}, "30 images"),
        ({"train": {"images": IMAGES[:2], "labels": [[1], [0, 1]]}}, "one for each image"),
        ({"train": {"images": IMAGES[:2], "labels": ["a", None]}}, "blank labels"),
        ({"train": {"images": IMAGES[:2], "labels": [{1}, {2, 3}]}}, "a collection"),
        ({"train": {"images": ["a\0.png", "b"], "labels": [0, 1]}}, "not a path"),
        ({"train": {"images": IMAGES[:2], "labels": [0, 1], "groups": [1, np.nan]}}, "one id"),
    ],
)
def test_what_is_wrong_is_named(data, words):
    with pytest.raises(UserError, match=words):
        load(data)


def test_an_npz_with_other_spellings_and_names_for_labels(tmp_path):
    names = np.array([b"cat", b"dog", b"eel"])[LABELS]
    arrays = {"X_train": IMAGES[:24], "y_train": names[:24], "x_valid": IMAGES[24:]}
    found = load_npz(tmp_path, {**arrays, "Y_valid": names[24:], "ages": LABELS})
    assert (len(found.train), len(found.evaluation), found.classes) == (
        24,
        6,
        ("cat", "dog", "eel"),
    )
    assert "data.ignore_arrays=ages" in found.doubts[0]
    with pytest.raises(UserError, match="holds X_train, y_train, x_valid"):
        load_npz(tmp_path, arrays)


def test_floats_are_read_through_a_window(tmp_path):
    found = load_npz(tmp_path, {"x": IMAGES / 255, "y": LABELS}, window=(0, 1), holdout=0)
    assert (found.train.read(np.arange(30)) == IMAGES).all()


def test_an_archive_that_unpacks_to_gigabytes_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("train_images.npy", b"not even an array")
        archive.infolist()[0].file_size = 2 << 30
    with pytest.raises(UserError, match=r"unpacks to 2\.0 GiB"):
        dataset.load(DataSettings("npz", str(tmp_path / "a.npz")))


def test_paths_and_numpy_values_serve_as_settings():
    config = jax_privacy.load_config("quickstart")
    config.data.path, config.data.mean = pathlib.Path("a/b"), np.array([0.5], np.float32)
    config.training.update(steps=np.int64(7), remat=np.True_)
    config.seed, config.privacy.seed, config.privacy.epsilon = (
        np.uint8(1),
        np.int32(2),
        np.float32(0.1),
    )
    found = [config.data.path, config.data.mean, config.training.steps, config.training.remat]
    found += [config.seed, config.privacy.seed, config.privacy.epsilon]
    assert repr(found) == "['a/b', (0.5,), 7, True, 1, 2, 0.1]"


@pytest.mark.parametrize("as_given", [np.asarray, list])
def test_a_window_changes_neither_who_is_held_out_nor_how_an_image_is_known(as_given):
    found = []
    for window in ((0, 4095), (0, 3000)):
        data = {"train": {"images": as_given(IMAGES * np.uint16(16)), "labels": LABELS}}
        settings = DataSettings("arrays", arrays=data, window=window, holdout=0.3)
        found.append(dataset.recognisable(settings, dataset.load(settings)).train[:, 1].tolist())
    assert found[0] == found[1]
    assert 10 < len(set(found[0])) == len(found[0]) < 30


def test_one_id_changes_no_other():
    def held_out(ids):
        part = {"images": IMAGES[: len(ids)], "labels": LABELS[: len(ids)], "groups": ids}
        return set(load({"train": part}, holdout=0.5).evaluation.groups) - {"x7"}

    numbers = [float(number) for number in range(28)]
    assert held_out(numbers) == held_out([*numbers, "x7"]) == held_out([*numbers, "3.0"])


def test_files_with_the_same_name_are_held_out_one_by_one(tmp_path):
    paths = [tmp_path / f"{number}/anat/T1.png" for number in range(30)]
    for number, path in enumerate(paths):
        helpers.save_image(path, number, (2, 2))
    assert (
        3 < len(load({"train": {"images": paths, "labels": LABELS}}, holdout=0.3).evaluation) < 18
    )


def test_a_window_for_floats_leaves_eight_bit_images_alone_and_a_wrong_one_is_refused():
    data = {"train": {"images": IMAGES, "labels": LABELS}}
    found = load(data, window=(0, 1), holdout=0)
    assert ((found.train.read(np.arange(30)) == IMAGES).all(), found.doubts) == (True, ())
    found = load({"train": {"images": IMAGES / 255, "labels": LABELS}}, window=(0, 15), holdout=0)
    assert "data.window leaves most images" in found.doubts[0]


@pytest.mark.slow
def test_budgets_of_groups_that_have_no_name_are_not_added(here):
    def data(size):
        return {"train": {"images": IMAGES, "labels": LABELS, "groups": np.arange(30) // size}}

    classes = {"data.classes": "0,1,2"}
    jax_privacy.train(own.config({"data.images_per_group": 1, **classes}), "parent", data(1))
    with pytest.raises(UserError, match="these very ones"):
        jax_privacy.plan(own.config({"model.weights": "parent", **classes}), data(4))
    named = own.config({"model.weights": "parent", "data.group_column": "group", **classes})
    assert jax_privacy.plan(named, data(1)).others
