"""Images listed in a CSV file, with columns path, label and optionally split and a group."""

import os
import re
import unicodedata
from collections import defaultdict

import numpy as np

from jax_privacy.data.images.indexed import EncodedImages
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.source import (
    PART_NAMES,
    Part,
    Reader,
    Source,
    named_classes,
    part_by_hash,
)
from jax_privacy.data.sources.table import csv_file, oversights
from jax_privacy.errors import UserError, listing

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


def read(settings: DataSettings) -> Source:
    file = settings.existing_path("a CSV file with the columns path and label")
    group = settings.group_column
    header, rows = csv_file.read(file, ["path", "label", *([group] if group else [])], ["split"])
    root = str(file.parent)
    paths = _locate(root, [cells["path"] for _, cells in rows])
    if not any(os.path.isfile(os.path.join(root, path)) for path in paths):
        raise UserError(
            f"None of the files in {file} exists. Paths must be absolute, or relative to its "
            f"folder:{listing([os.path.join(root, path) for path in paths], most=3)}"
        )
    labels = [cells["label"] for _, cells in rows if cells["label"]]
    classes = named_classes(labels, settings.classes)
    oversights.warn_of_case_twins(classes, "labels")
    if not settings.classes:
        oversights.warn_of_misspellings(labels)
    if group:
        oversights.warn_of_case_twins((cells[group] for _, cells in rows), "group ids")
    elif not settings.public:
        oversights.warn_of_unused_ids(header)

    numbers = {name: number for number, name in enumerate(classes)}
    problems = []
    first_lines: dict[str, int] = {}
    members: dict[str, list[int]] = defaultdict(list)
    for row, ((line, cells), path) in enumerate(zip(rows, paths, strict=True)):
        faults = _faults(cells, numbers, group)
        first = first_lines.setdefault(os.path.realpath(os.path.join(root, path)), line)
        if cells["path"] and first != line:
            faults.append(f"is listed twice, first on line {first}")
        problems += [f"{file}, line {line}: {cells['path'] or 'the row'} {each}" for each in faults]
        if not faults:
            members[PART_NAMES[cells.get("split", "train").casefold()]].append(row)
    if is_held_out := list(members) == ["train"] and "split" not in rows[0][1]:
        for row in members.pop("train"):
            key = rows[row][1][group] if group else paths[row]
            members[part_by_hash(key, settings.holdout)].append(row)
    if not members:
        raise UserError(f"No row of {file} can be used:{listing(problems)}")

    def part(taken: list[int]) -> Part:
        return Part(
            EncodedImages.from_files(root, [paths[row] for row in taken]),
            np.array([numbers[rows[row][1]["label"]] for row in taken], np.int32),
            np.array([rows[row][1][group] for row in taken], object) if group else None,
        )

    parts = {name: part(taken) for name, taken in members.items()}
    return Source(parts, classes, tuple(problems), is_held_out=is_held_out)


def _faults(cells: dict[str, str], classes: dict[str, int], group: str) -> list[str]:
    faults = []
    if not cells["path"]:
        faults.append("has no path")
    if not cells["label"]:
        faults.append("is unlabelled")
    elif cells["label"] not in classes:
        faults.append(f"has the label {cells['label']!r}, which is not in data.classes")
    if group and not cells[group]:
        faults.append(f"has a blank {group}")
    if cells.get("split", "train").casefold() not in PART_NAMES:
        faults.append(f"has the split {cells['split']!r}, not train, val or test")
    return faults


def _locate(root: str, written: list[str]) -> list[str]:
    """Paths as this machine spells them, relative to the file's folder unless absolute."""
    paths = [path.replace("\\", "/") for path in written]
    foreign = [path for path in paths if _WINDOWS_ROOT.match(path) and not os.path.exists(path)]
    # Paths such as C:\study\images\a.png lose the same number of leading folders each, so
    # that a missing file cannot be mistaken for its namesake elsewhere.
    dropped = next(
        (
            count
            for path in foreign[:100]
            for count in range(1, path.count("/") + 1)
            if os.path.isfile(os.path.join(root, path.split("/", count)[-1].lstrip("/")))
        ),
        0,
    )
    moved = {path: path.split("/", dropped)[-1] for path in foreign}
    return [_as_on_disk(root, os.path.normpath(moved.get(path, path))) for path in paths]


def _as_on_disk(root: str, path: str) -> str:
    """macOS stores accented letters decomposed, and spreadsheets compose them."""
    if path.isascii() or os.path.exists(os.path.join(root, path)):
        return path
    decomposed = unicodedata.normalize("NFD", path)
    return decomposed if os.path.exists(os.path.join(root, decomposed)) else path


READER = Reader(read, has_columns=True)
