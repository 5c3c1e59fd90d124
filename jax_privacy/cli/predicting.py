"""What `predict` reads, and the CSV that it prints."""

import dataclasses
import os
import sys
from collections.abc import Sequence

from jax_privacy import files
from jax_privacy.data import ids
from jax_privacy.data.images import dicom
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.files import TABLES, dicom_fields, image_files
from jax_privacy.data.sources.table import reader
from jax_privacy.errors import UserError, listing
from jax_privacy.release.classifier import Classifier


def run(model: Classifier, paths: Sequence[str], settings: DataSettings, shows_all: bool) -> None:
    """Images that cannot be read are listed at the end, and do not hold up the others."""
    problems: list[str] = []
    if model.task.pooling:
        owners = _owners(paths, settings, problems)
        found = model.predict_files(list(owners), problems, owners)
    else:
        found = model.predict_files(image_files(paths, problems), problems)
    columns = model.classes if shows_all else ()
    thresholds = dict(zip(model.classes, model.task.thresholds(len(model.classes)), strict=True))
    has_own = bool(model.task.calibration)
    header = ["group" if model.task.pooling else "path", "label", "confidence", *columns]
    sys.stdout.write(files.csv_line(header + ["threshold"] * has_own) if found else "")
    for name, (label, confidence), probabilities in found:
        labels = [label] if isinstance(label, str) else label
        figures = [f"{confidence:.6f}", *(f"{x:.7g}" for x in probabilities[: len(columns)])]
        passed = "|".join(f"{thresholds[each]:.6f}" for each in labels)
        sys.stdout.write(files.csv_line([name, "|".join(labels), *figures, *[passed] * has_own]))
    if problems:
        raise UserError(f"These could not be classified:{listing(problems, most=200)}")


def _owners(paths: Sequence[str], settings: DataSettings, problems: list[str]) -> dict[str, str]:
    """Whose each file is: by a table, by DICOM's PatientID, or else by the path that was given."""
    found: dict[str, str] = {}
    named: dict[str, str] = {}
    for path in paths:
        if path.casefold().endswith(TABLES):
            named |= reader.owners(dataclasses.replace(settings, path=path))
            continue
        inside = image_files([path], problems)
        stated = dicom_fields("", inside, [dicom.PATIENT])
        named |= {file: x for file, (x,) in stated.items() if not ids.is_placeholder(x)}
        rest = [file for file in inside if file not in named]
        if len({*map(os.path.dirname, rest)}) > 1:
            raise UserError(
                f"This model answers for a whole patient, and {path} has images in several "
                f"folders. If each is a patient, give {os.path.join(path, '*')}. Otherwise give a "
                "table with a path and a patient in each row."
            )
        found |= dict.fromkeys(rest, path)
    spellings = {ids.canonical(person): person for person in named.values()}
    return found | {file: spellings[ids.canonical(person)] for file, person in named.items()}
