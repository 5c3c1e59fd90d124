"""Folders that would be misread are refused before anything is spent, and their likes are not."""

import itertools

import pytest

import jax_privacy
from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.folder import layouts
from jax_privacy.errors import UserError
from tests import own
from tests.helpers import save_image


def each_of(*levels):
    return ["/".join(path) for path in itertools.product(*map(str.split, levels))]


def build(root, folders):
    for seed, (folder, number) in enumerate(itertools.product(folders, range(2))):
        save_image(root / folder / f"{number}.png", 1000 + seed, size=(8, 8))
    return str(root)


MISREAD = {
    "patients above classes": (each_of("701 702 703", "0 1"), "their ids would be released"),
    "one class for each patient": (["p1/ill", "p2/ill", "p3/well", "p4/well"], "data.group_column"),
    "splits under other names": (each_of("seg_train seg_test", "cat dog"), "look like splits"),
    "the same, nested twice": (
        ["seg_train/seg_train/a", "seg_test/seg_test/a", "seg_pred/x"],
        "like splits",
    ),
    "capitals": (each_of("TrainImages DevSet", "cat dog"), "look like splits"),
    "splits below classes": (each_of("cat dog", "train test"), "above the classes"),
    "masks in each class": (each_of("covid normal", "images masks"), "Masks would be learned"),
    "masks as a class": (["images", "Masks"], "images and their masks"),
    "an unlabelled test": (
        [*each_of("train", "n0 n1", "images"), "val/images"],
        "which train lacks",
    ),
    "a class only in test": (["train/a", "train/b", "test/a", "test/c"], "'c', which train lacks"),
    "case": (["train/Cat", "train/dog", "test/cat", "test/dog"], "differ only in case"),
}
SOUND = {
    "a class called train": (["train", "car"], ("car", "train")),
    "classes called test and train": (
        each_of("train test", "train test car"),
        ("car", "test", "train"),
    ),
    "a class called test": (["test", "control"], ("control", "test")),
    "accents from macOS": (["train/bénin", "train/x", "test/be\u0301nin"], ("bénin", "x")),
    "face masks": (["mask", "no_mask"], ("mask", "no_mask")),
    "one subfolder in each": (each_of("train", "n0 n1", "images"), ("n0", "n1")),
    "words that hold a split's name": (["strain", "contest"], ("contest", "strain")),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_misreading_is_refused(name, here):
    folders, words = MISREAD[name]
    config = own.config({"data.path": build(here / "data", folders)})
    for action in (jax_privacy.plan, lambda config: jax_privacy.train(config, "run")):
        with pytest.raises(UserError, match=words):
            action(config)
    assert not (here / "run").exists()


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_layout_is_read(name, tmp_path, capsys):
    folders, classes = SOUND[name]
    found = dataset.load(DataSettings("folder", build(tmp_path, folders), holdout=0))
    assert (found.classes, found.doubts, capsys.readouterr().err) == (classes, (), "")


def test_masks_beside_their_images_are_refused(tmp_path):
    save_image(tmp_path / "a/0_mask.png", size=(8, 8))
    (doubt,) = dataset.load(DataSettings("folder", build(tmp_path, ["a", "b"]))).doubts
    assert "a/0_mask.png, look like masks" in doubt


def test_declared_classes_settle_what_was_meant(tmp_path):
    path = build(tmp_path, each_of("train car", "site_1 site_2"))
    found = dataset.load(
        DataSettings("folder", path, classes=("train", "car"), holdout=0, group_column="none")
    )
    assert (len(found.train), found.doubts) == (8, ())


def test_subfolders_that_may_be_patients_or_classes_are_refused(tmp_path):
    path = build(tmp_path, ["ill/p1", "ill/p2", "well/p3"])
    (doubt,) = dataset.load(DataSettings("folder", path)).doubts
    assert "folders such as 'p1'" in doubt


def test_a_sweep_and_an_audit_refuse_too(here, command):
    flags = own.flags(
        {"data.path": build(here / "data", MISREAD["case"][0]), "data.num_examples": 4}
    )
    for name in ("sweep", "audit"):
        outcome = command(name, *flags, "--workdir=out")
        assert (outcome.status, "differ only in case" in outcome.err) == (2, True)
        assert not (here / "out").exists()


def test_declared_classes_do_not_hide_masks(tmp_path):
    path = build(tmp_path, MISREAD["masks in each class"][0])
    found = dataset.load(DataSettings("folder", path, classes=("covid", "normal")))
    assert "Masks would be learned" in found.doubts[0]


def test_masks_beside_compressed_volumes_are_refused():
    assert "a/0_seg.nii.gz" in layouts._masks_beside_images(["a/0.nii.gz", "a/0_seg.nii.gz"])
