"""What every source must do, each on the same twelve images in its own format."""

import numpy as np
import pytest
from PIL import Image

from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import registry
from jax_privacy.errors import UserError
from tests.data.prepared import write_tfds
from tests.data.sources.test_benchmarks import COLOUR, FORMS, GREY, LABELS, PARTS, write

NAMES = [name for name, reader in registry.READERS.items() if not reader.ships_with_package]


def as_files(folder):
    rows = ["path,label,split"]
    for part, taken in PARTS.items():
        for number in range(12)[taken]:
            path = folder / part / str(LABELS[number]) / f"{number}.png"
            path.parent.mkdir(parents=True)
            Image.fromarray(COLOUR[number]).save(path)
            rows.append(f"{path},{LABELS[number]},{part}")
    return "\n".join(rows)


def stored(name, folder):
    """Writes the images as this source keeps them, and returns the data.path."""
    if official := [contents for source, contents in FORMS.values() if source == name]:
        return write(folder, official[0])
    if name == "npz":
        arrays = {f"{part}_images": COLOUR[taken] for part, taken in PARTS.items()}
        np.savez(folder / "a.npz", **arrays, **{f"{p}_labels": LABELS[t] for p, t in PARTS.items()})
        return str(folder / "a.npz")
    if name.startswith("tfds:"):
        parts = {part: (COLOUR[taken], LABELS[taken]) for part, taken in PARTS.items()}
        return str(write_tfds(folder, "mine", parts, "tfrecord"))
    table = as_files(folder)
    if name == "csv":
        (folder / "a.csv").write_text(table)
        return str(folder / "a.csv")
    return str(folder)


@pytest.mark.parametrize("name", [*NAMES, "tfds:mine"])
def test_it_gives_each_image_once_with_its_label_and_takes_none_for_public(name, tmp_path):
    arrays = {part: {"images": COLOUR[at], "labels": LABELS[at]} for part, at in PARTS.items()}
    settings, reader = DataSettings(name, stored(name, tmp_path), arrays=arrays), registry.of(name)
    found = dataset.load(settings)
    images = COLOUR if found.image_shape[2] == 3 else GREY
    for split, taken in zip((found.train, found.evaluation), PARTS.values(), strict=True):
        order = np.argsort(split.labels)
        assert (split.read(order) == images[taken]).all()
        assert (split.labels[order] == LABELS[taken]).all()
    assert not found.public
    assert dataset.overview(settings).records == 10
    assert dataset.load(settings).train.fingerprint == found.train.fingerprint
    assert reader.statistics is None or len(reader.statistics[0]) == images.shape[3]


@pytest.mark.parametrize("name", registry.READERS)
def test_a_path_that_holds_nothing_is_refused(name, tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(UserError, match=f"{tmp_path.name}|from Python"):
            dataset.load(DataSettings(name, str(path)))
