"""A benchmark in the layouts that people have it in. A small made-up one stands in for CIFAR-10."""

import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image

from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import arrays
from jax_privacy.data.sources.benchmarks import official
from jax_privacy.data.sources.benchmarks import reader as benchmarks
from jax_privacy.errors import UserError
from tests.data.prepared import write_hugging_face

CLASSES = ("T-shirt/top", "Ankle boot", "Coat")  # Not in alphabetical order.
PIXELS = np.random.default_rng(0).integers(0, 256, (42, 8, 8, 3), np.uint8)
PARTS = {
    "train": (PIXELS[:30], np.arange(30) % 3),
    "test": (PIXELS[30:], np.arange(12) % 3),
}


@pytest.fixture(autouse=True)
def small_benchmark(monkeypatch):
    small = dataclasses.replace(
        benchmarks.BENCHMARKS["cifar10"],
        sizes={"train": 30, "test": 12},
        shape=(8, 8, 3),
        classes=CLASSES,
    )
    hashes = {k: official.content_hash(arrays.array_part(*x, k)) for k, x in PARTS.items()}
    monkeypatch.setitem(benchmarks.BENCHMARKS, "cifar10", small)
    monkeypatch.setitem(official.CONTENT_HASHES, "cifar10", hashes)


def examples(parts):
    for split, (images, labels) in parts.items():
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            yield split, number, Image.fromarray(image), label


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def class_folders(folder, parts, names=("t-shirt_top", "Ankle_Boot", "coat"), test="test"):
    for split, number, image, label in examples(parts):
        save(image, folder / split.replace("test", test) / names[label] / f"{number}.png")
    (folder / "README.md").write_text("Notes")


def one_table(folder, parts):
    lines = ["filename,class,split"]
    for split, number, image, label in examples(parts):
        save(image, folder / "images" / f"{split}{number}.png")
        lines.append(f"{split}{number}.png,{CLASSES[label]},{split}")
    (folder / "labels.csv").write_text("\n".join(lines))


def table_for_each_split(folder, parts):
    lines = {split: ["id,label"] for split in parts}
    for split, number, image, label in examples(parts):
        save(image, folder / split / f"{number}.png")
        lines[split].append(f"{number},{label}")
    for split, own in lines.items():
        (folder / f"{split}Labels.csv").write_text("\n".join(own))
    (folder / "sampleSubmission.csv").write_text("id,label\n0,0")


def keras_npz(folder, parts):
    found = {f"x_{k}": x for k, (x, _) in parts.items()}
    np.savez(folder / "a.npz", **found, **{f"y_{k}": y[:, None] for k, (_, y) in parts.items()})


def parquet(folder, parts, shards=1, **options):
    for split, (images, labels) in parts.items():
        for shard in range(shards):
            path = folder / "plain_text" / f"{split}-{shard:05}-of-{shards:05}.parquet"
            write_hugging_face(path, images[shard::shards], labels[shard::shards], **options)


LAYOUTS = {
    "class folders": class_folders,
    "numbered folders, and val": lambda *x: class_folders(*x, names="012", test="val"),
    "inside another folder": lambda folder, parts: class_folders(folder / "cifar", parts),
    "one table": one_table,
    "a table for each split": table_for_each_split,
    "npz": keras_npz,
    "parquet": lambda *x: parquet(*x, names=CLASSES),
    "shards with other columns": lambda *x: parquet(*x, shards=3, columns=("img", "fine_label")),
}


def labelled(images, labels):
    return sorted(zip(map(bytes, images), map(int, labels), strict=True))


def content(split):
    return labelled(split.read(np.arange(len(split))), split.labels)


@pytest.mark.parametrize("splits", [("train", "test"), ("train",)], ids=" and ".join)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_known_by_its_content(layout, splits, tmp_path):
    LAYOUTS[layout](tmp_path, {name: PARTS[name] for name in splits})
    settings = DataSettings("cifar10", str(tmp_path))
    found = dataset.load(settings)
    assert (found.public, found.classes, found.doubts) == (True, CLASSES, ())
    assert content(found.train) == labelled(*PARTS["train"])
    assert dataset.overview(settings).records == 30
    assert (found.evaluation and content(found.evaluation)) == (
        labelled(*PARTS["test"]) if "test" in splits else None
    )


@pytest.mark.parametrize("split", PARTS)
@pytest.mark.parametrize("what", [0, 1], ids=["a pixel", "a label"])
@pytest.mark.parametrize("layout", ["class folders", "npz", "parquet"])
def test_one_change_makes_it_someones_own(layout, what, split, tmp_path):
    changed = [each.copy() for each in PARTS[split]]
    changed[what].flat[0] ^= 1
    LAYOUTS[layout](tmp_path, {**PARTS, split: changed})
    found = dataset.load(DataSettings("cifar10", str(tmp_path)))
    assert (found.public, found.classes_are_declared, len(found.train)) == (False, False, 30)


def test_someones_own_table_is_read_as_private(tmp_path):
    one_table(tmp_path, {"train": (255 - PIXELS[:30], PARTS["train"][1])})
    found = dataset.load(DataSettings("cifar10", str(tmp_path)))
    assert (found.public, found.classes_are_declared) == (False, False)


def test_a_file_may_be_named_and_a_damaged_image_is(tmp_path):
    keras_npz(tmp_path, PARTS)
    assert dataset.load(DataSettings("cifar10", str(tmp_path / "a.npz"))).public
    class_folders(tmp_path / "folders", PARTS)
    shutil.copy(tmp_path / "a.npz", tmp_path / "folders/train/coat/2.png")
    with pytest.raises(UserError, match=r"coat/2.png: not a"):
        dataset.load(DataSettings("cifar10", str(tmp_path / "folders")))


def test_groups_are_never_dropped(tmp_path):
    images, labels = PARTS["train"]
    np.savez(tmp_path / "a.npz", images=images, labels=labels, groups=np.arange(30) // 2)
    with pytest.raises(UserError, match=r"has groups, which cifar10 has not. Set data.name=npz"):
        dataset.load(DataSettings("cifar10", str(tmp_path)))


def test_a_large_benchmark_is_read_from_parquet(tmp_path):
    parquet(tmp_path, PARTS, names=("crane", "crane", "tench, Tinca tinca"))
    found = dataset.load(DataSettings("imagenet", str(tmp_path)))
    assert found.classes == ("0 crane", "1 crane", "2 tench, Tinca tinca")
    assert (found.public, found.doubts, len(found.train)) == (False, (), 30)
