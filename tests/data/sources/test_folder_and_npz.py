"""Folders and npz files, their splits, and what is refused."""

import shutil

import numpy as np
import pytest

from jax_privacy.data import dataset, slices
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError
from tests.helpers import save_image, save_npz


def make_folder(root, tops=("train", "test"), each=3):
    pixels = {}
    for top in tops:
        for name in ("cat", "dog"):
            for number in range(each):
                path = root / top / name / f"{number}.png"
                pixels[save_image(path, seed=len(pixels)).tobytes()] = (top, name)
    return pixels


def load(path, name="folder", **settings):
    return dataset.load(DataSettings(name, str(path), **settings))


def contents(split):
    return [image.tobytes() for image in split.read(np.arange(len(split)))]


@pytest.mark.parametrize("tops", [("train", "test"), ("Train", "val"), ("training", "validation")])
def test_each_image_has_its_folders_split_and_class(tops, tmp_path):
    truth = make_folder(tmp_path, tops)
    for litter in (
        ".DS_Store",
        f"{tops[0]}/cat/._0.png",
        f"{tops[0]}/cat/Thumbs.db",
        "__MACOSX/a/b.png",
    ):
        (tmp_path / litter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / litter).write_bytes(b"litter")
    found = load(tmp_path)
    assert not found.public
    for top, split in zip(tops, (found.train, found.evaluation), strict=True):
        assert len(split) == 6
        labelled = [(top, found.classes[label]) for label in split.labels]
        assert [truth[image] for image in contents(split)] == labelled


def test_no_record_moves_another_across_the_held_out_share(tmp_path):
    make_folder(tmp_path, [""], each=50)
    before = load(tmp_path, holdout=0.2)
    assert 10 <= len(before.evaluation) <= 30
    for number in range(10):
        (tmp_path / "cat" / f"{number}.png").unlink()
    after = load(tmp_path, holdout=0.2)
    assert set(after.train.digests) < set(before.train.digests)
    assert set(after.evaluation.digests) <= set(before.evaluation.digests)


def test_a_slice_of_a_folder_mixes_the_classes(tmp_path):
    make_folder(tmp_path, each=30)
    assert 0.2 < load(tmp_path, train_split="train[:30]").train.labels.mean() < 0.8


def test_all_bad_files_are_listed_together(tmp_path):
    make_folder(tmp_path)
    (tmp_path / "train/cat/0.png").write_bytes((tmp_path / "train/cat/0.png").read_bytes()[:200])
    (tmp_path / "test/dog/scan.dcm").write_bytes(b"not an image")
    (tmp_path / "train/dog/gone.png").symlink_to("nowhere.png")
    (tmp_path / "train/dog/again.png").symlink_to("1.png")
    save_image(tmp_path / "train/stray.png", seed=99)
    with pytest.raises(UserError) as error:
        load(tmp_path)
    for line in (
        "0.png: damaged",
        "scan.dcm: not a JPEG",
        "gone.png: missing",
        "stray.png: unlabelled",
        "again.png: listed twice",
    ):
        assert line in str(error.value)


def test_images_of_many_sizes_need_a_size(tmp_path):
    make_folder(tmp_path)
    save_image(tmp_path / "train/cat/wide.png", size=(20, 50))
    with pytest.raises(UserError, match=r"data\.image_size"):
        load(tmp_path)
    assert load(tmp_path, size=(12, 12)).train.read(np.arange(7)).shape == (7, 12, 12, 3)


def test_declared_classes_fix_the_head_and_refuse_other_labels(tmp_path):
    make_folder(tmp_path)
    declared = ("dog", "rare", "cat")
    assert load(tmp_path, classes=declared).classes == declared
    assert set(load(tmp_path, classes=declared).train.labels) == {0, 2}
    with pytest.raises(UserError, match=r"'cat' is not in data\.classes"):
        load(tmp_path, classes=("dog", "rare"))


def test_private_evaluation_data_must_be_apart_from_training(tmp_path):
    make_folder(tmp_path)
    with pytest.raises(UserError, match="overlaps"):
        load(tmp_path, eval_split="train[4:]")
    with pytest.raises(UserError, match="overlaps"):
        dataset.load_evaluation(DataSettings("folder", str(tmp_path), eval_split="train"))
    assert len(load(tmp_path, train_split="train[:4]", eval_split="train[4:]").evaluation) == 2
    shutil.copy(tmp_path / "train/cat/0.png", tmp_path / "test/dog/copy.png")
    with pytest.raises(UserError, match=r"copy\.png"):
        load(tmp_path)
    assert load(tmp_path, eval_split="train", public=True).public


def test_the_fingerprint_follows_pixels_and_labels(tmp_path):
    make_folder(tmp_path)
    prints = [
        load(tmp_path).train.fingerprint,
        load(tmp_path, classes=("dog", "cat")).train.fingerprint,
    ]
    assert load(tmp_path).train.fingerprint == prints[0]
    save_image(tmp_path / "train/cat/0.png", seed=99)
    assert len({*prints, load(tmp_path).train.fingerprint}) == 3


@pytest.mark.parametrize("keys", [("{}_images", "{}_labels"), ("x_{}", "y_{}")])
def test_npz_key_names(keys, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (9, 5, 6), np.uint8)
    labels = np.arange(9).reshape(9, 1) % 3
    arrays = {"train": (images[:6], labels[:6]), "test": (images[6:], labels[6:])}
    named = {k.format(p): x for p, pair in arrays.items() for k, x in zip(keys, pair, strict=True)}
    np.savez(tmp_path / "a.npz", **named)
    found = load(tmp_path / "a.npz", "npz", train_split="test[1:]+train[:2]", eval_split="none")
    assert (found.train.read(np.array([3, 0, 2, 1]))[..., 0] == images[[1, 7, 0, 8]]).all()
    assert (found.train.labels.tolist(), found.classes) == ([1, 2, 0, 1], ("0", "1", "2"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_images": np.zeros((64, 8, 8))}, "float64. Store images as uint8"),
        ({"train_images": np.zeros((64, 3, 8, 8), np.uint8)}, "channels last"),
        ({"train_labels": np.zeros(63, int)}, "64 images"),
        ({"train_labels": np.zeros((64, 14), int)}, "different kinds of label"),
        ({"train_labels": np.full((64, 14), 2)}, "one class number"),
        ({"train_images": np.zeros((64, 8, 8, 8), np.uint8)}, "set data.slices"),
        ({"train_groups": np.arange(64)}, "groups for only some"),
        ({"x_train": np.zeros(1)}, "both train_images and x_train"),
        ({"train_labels": np.full(64, 0.5)}, "whole numbers"),
        ({"train_labels": np.full(64, -1)}, "label -1"),
        ({"train_labels": np.full(64, None)}, "plain arrays"),
        ({"test_images": np.zeros((16, 9, 9), np.uint8)}, "differ in size"),
    ],
)
def test_bad_npz_arrays(change, message, tmp_path):
    save_npz(tmp_path / "a.npz")
    np.savez(tmp_path / "b.npz", **{**np.load(tmp_path / "a.npz"), **change})
    with pytest.raises(UserError, match=message):
        load(tmp_path / "b.npz", "npz")


@pytest.mark.parametrize(
    ("expression", "indices"),
    [
        ("train", range(200)),
        ("train[:45]", range(45)),
        ("train[-5:]", range(195, 200)),
        ("train[10%:25%]", range(20, 50)),
    ],
)
def test_slices(expression, indices):
    ((_, found),) = slices.select(expression, {"train": 200}, "setting")
    assert found.tolist() == list(indices)


@pytest.mark.parametrize(
    "expression", ["", "nope", "train[5]", "train[:201]", "train[5:5]", "train+train[:1]"]
)
def test_bad_slices(expression):
    with pytest.raises(UserError, match="setting is"):
        slices.select(expression, {"train": 200}, "setting")


def test_n_is_the_number_of_records_sampled_from():
    assert dataset.overview(DataSettings("cifar10", train_split="train[:45000]")).records == 45_000
