"""Someone's own images, inside Parquet files."""

import os
import subprocess
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError
from tests import helpers
from tests.data.prepared import encoded, write_hugging_face

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 4, 4, 3), np.uint8)
LABELS = np.arange(60) % 3


def load(path, **settings):
    return dataset.load(DataSettings("csv", str(path), **settings))


def write(path, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    return path


def test_splits_and_shards_are_read_in_order_and_at_random(tmp_path):
    for name, rows in {
        "train-00000-of-00002-9f3c1a7be02d4c55": slice(0, 25),
        "train-00001-of-00002-0a1b2c3d4e5f6a7b": slice(25, 45),
        "validation-00000-of-00001": slice(45, 55),
    }.items():
        path = tmp_path / "data" / f"{name}.parquet"
        write_hugging_face(path, PIXELS[rows], LABELS[rows], names=("z", "a, b", "m"))
    unlabelled = tmp_path / "data" / "test-00000-of-00001.parquet"
    write_hugging_face(unlabelled, PIXELS[55:], [-1] * 5, names=("z", "a, b", "m"))
    found = load(tmp_path)
    assert (found.classes, found.doubts, found.public) == (("z", "a, b", "m"), (), False)
    order = np.random.default_rng(0).permutation(45)
    assert (found.train.read(order) == PIXELS[order]).all()
    assert (found.train.labels == LABELS[:45]).all()
    assert (found.evaluation.read(np.arange(10)) == PIXELS[45:55]).all()


def test_a_missing_shard_and_a_second_config_are_refused(tmp_path):
    write_hugging_face(tmp_path / "small" / "train-00000-of-00002.parquet", PIXELS, LABELS)
    with pytest.raises(UserError, match="is one of 2 shards, but the folder has 1"):
        load(tmp_path)
    write_hugging_face(tmp_path / "large" / "test-00000-of-00001.parquet", PIXELS, LABELS)
    with pytest.raises(UserError, match=r"several tables(.|\n)*large/test(.|\n)*small/train"):
        load(tmp_path)


def test_a_row_is_held_out_by_its_own_image_alone(tmp_path):
    def held_out(rows):
        write_hugging_face(tmp_path / "a.parquet", PIXELS[rows], LABELS[rows])
        return {*load(tmp_path / "a.parquet", holdout=0.5, path_column="Image").evaluation.digests}

    everyone, without_the_first = held_out(slice(None)), held_out(slice(1, None))
    assert 15 < len(everyone) < 45
    assert without_the_first <= everyone
    assert len(everyone - without_the_first) <= 1


def test_plain_bytes_and_paths_in_place_of_bytes(tmp_path):
    contents = list(map(encoded, PIXELS))
    (tmp_path / "first.png").write_bytes(contents[0])
    cells = [{"bytes": None, "path": "first.png"}] + [{"bytes": x} for x in contents[1:]]
    for images in (contents, cells):
        path = write(tmp_path / "a.parquet", png=images, label=LABELS, patient=np.arange(60) // 2)
        found = load(path, holdout=0, group_column="patient")
        assert (found.train.read(np.arange(60)) == PIXELS).all()
        assert len({*found.train.groups}) == 30


def test_each_bad_row_is_named(tmp_path):
    contents = [encoded(PIXELS[0]), None, encoded(PIXELS[1])[:50], encoded(PIXELS[2])]
    path = write(tmp_path / "a.parquet", image=contents, label=["a", "b", "a", None])
    with pytest.raises(UserError) as raised:
        load(path, holdout=0)
    for line in ("row 2: has no image", "row 3: damaged", "row 4: its image is unlabelled"):
        assert f"{path}, {line}" in str(raised.value)


def test_of_two_image_columns_one_must_be_named(tmp_path):
    images, masks = list(map(encoded, PIXELS)), list(map(encoded, 255 - PIXELS))
    path = write(tmp_path / "a.parquet", mask=masks, image=images, label=LABELS)
    with pytest.raises(UserError, match=r"--config.data.path_column=image"):
        load(path)
    assert (load(path, path_column="image", holdout=0).train.read(np.arange(60)) == PIXELS).all()


def test_the_copy_has_no_name_and_lies_in_the_private_folder(tmp_path):
    write_hugging_face(tmp_path / "a.parquet", PIXELS, LABELS)
    (private := tmp_path / "private").mkdir()
    found = load(tmp_path / "a.parquet", private_folder=private)
    opened = [os.path.realpath(f"/proc/self/fd/{x}") for x in os.listdir("/proc/self/fd")]
    assert sum(each.startswith(str(private)) for each in opened) == 1
    assert (list(private.iterdir()), len(found.classes)) == ([], 3)


@pytest.mark.slow
def test_one_large_row_group_is_never_held_whole(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4000, 64, 64, 3), np.uint8)
    table = pyarrow.table({"image": list(map(encoded, pixels)), "label": np.arange(4000) % 2})
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet", write_batch_size=64)
    assert pyarrow.parquet.read_metadata(path).num_row_groups == 1
    program = (
        "import pyarrow; from jax_privacy.data import dataset, settings\n"
        f"dataset.load(settings.DataSettings('csv', {str(path)!r}))\n"
        "print(pyarrow.default_memory_pool().max_memory())"
    )
    peak = subprocess.check_output([sys.executable, "-c", program], cwd=helpers.ROOT)
    assert 0 < int(peak) < path.stat().st_size / 4
