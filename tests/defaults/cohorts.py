"""Made-up patients, saved in the layouts that hospitals and public sets use."""

import csv
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from PIL import Image

SIDE = 12
LABELS = ("normal", "tumour")
# Every privacy setting is at its default.
QUICK = {
    "model.name": "linear",
    "model.normalise_features": True,
    "data.image_size": SIDE,
    "data.channels": 1,
    "augment.multiplicity": 1,
    "augment.flip": False,
    "privacy.accountant": "rdp",
    "training.batch_size": 4096,
    "training.cap_batch_size": True,
    "training.steps": 3,
    "training.devices": 1,
}


class Scan(NamedTuple):
    patient: str
    label: str
    # Among that patient's, and among all.
    view: int
    number: int
    pixels: np.ndarray


def cohort(patients=50, views=3, seed=0, learnable=False, spelling="MRN{:05}"):
    """A patient's images are alike. Unless `learnable`, each patient's label is a coin flip."""
    generator, scans = np.random.default_rng(seed), []
    for patient, label in enumerate(generator.permutation(patients) % 2):
        own = generator.integers(0, 120, (SIDE, SIDE))
        own[: SIDE // 2] += 100 * label * learnable
        for view in range(views):
            pixels = (own + generator.integers(0, 15, own.shape)).astype(np.uint8)
            scans.append(
                Scan(spelling.format(patient + 101), LABELS[label], view, len(scans), pixels)
            )
    return scans


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def save_dicom(path, pixels, **elements):
    image = pydicom.Dataset()
    image.file_meta = pydicom.dataset.FileMetaDataset()
    image.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    image.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    image.update(elements)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)


def in_folders(folder, scans, layout="{label}/{number}.png", **headers):
    """`layout` and each of DICOM's `headers` are filled in from a `Scan`."""
    for scan in scans:
        path = folder / layout.format(**scan._asdict())
        if path.suffix == ".dcm":
            save_dicom(
                path, scan.pixels, **{k: x.format(**scan._asdict()) for k, x in headers.items()}
            )
        else:
            save(path, scan.pixels)
    return {"data.name": "folder", "data.path": str(folder)}


def in_a_table(folder, scans, layout="{number}.png", headers=None, **columns):
    """Each column is a template like `layout`, or a function of the scan."""
    in_folders(folder, scans, layout, **(headers or {}))
    columns = {"path": layout, "label": "{label}", **columns}
    rows = [
        [x(scan) if callable(x) else x.format(**scan._asdict()) for x in columns.values()]
        for scan in scans
    ]
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return {"data.name": "csv", "data.path": str(folder / "labels.csv")}


def in_an_npz(folder, scans, **arrays):
    folder.mkdir(exist_ok=True)
    images, labels = np.stack([x.pixels for x in scans]), [x.label for x in scans]
    np.savez(folder / "data.npz", images=images, labels=labels, **arrays)
    return {"data.name": "npz", "data.path": str(folder / "data.npz")}


def flags(settings):
    quick = {k: x for k, x in QUICK.items() if k != "model.name" or "model.weights" not in settings}
    return ["--config=quickstart", *(f"--config.{k}={x}" for k, x in {**quick, **settings}.items())]


def suggestions(message):
    """The flags of each line that a refusal offers, as a shell would split them."""
    return [shlex.split(line) for line in re.findall(r"^ +(--config\..*)$", message, re.M)]


def refusal(command, settings, *words):
    """The message with which `train` refuses, having left nothing behind."""
    outcome = command("train", *flags(settings), *words, "--workdir=refused")
    assert outcome.status == 2, outcome.out + outcome.err
    assert not list(Path().glob("refused"))
    return outcome.err


def accepted(command, settings, *words):
    """What `check` prints of data that it does not question."""
    outcome = command("check", *flags(settings), *words)
    assert outcome.status == 0, outcome.err
    return outcome.out
