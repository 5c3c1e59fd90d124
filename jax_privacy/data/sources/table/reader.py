"""Images listed in a table, with a path, labels, and optionally a split and a group."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jax_privacy.data.images.indexed import EncodedImages
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import arrays, names
from jax_privacy.data.sources.source import PART_NAMES, Part, Reader, Source, part_by_hash
from jax_privacy.data.sources.table import csv_file, labels, oversights, parquet, sheet, workbook
from jax_privacy.data.sources.table.paths import Locator
from jax_privacy.errors import UserError, listing


class _Example(NamedTuple):
    path: str
    label: int | np.ndarray
    group: str
    cells: dict[str, str]


def read(settings: DataSettings) -> Source:
    file = settings.existing_path("a table with a path and a label for each image")
    table, group = _open(file, settings), settings.group_column
    locator = Locator(file, settings.image_folder)
    candidates = locator.candidates([cells[settings.path_column] for _, cells in table.rows])
    labelling = labels.read(table, settings)
    ids = names.one_spelling(cells[group] for _, cells in table.rows) if group else {}
    has_splits = settings.split_column in table.rows[0][1]
    names.warn_of_twin_ids(ids.values())
    if not (group or settings.public):
        oversights.warn_of_unused_groups(table.unused, settings.is_only_scored)
    if not has_splits:
        oversights.warn_of_unused_splits(table.unused)

    problems, unit = [], table.sheet.unit
    first_lines: dict[str, int] = {}
    members: dict[str, list[_Example]] = defaultdict(list)
    for (line, cells), (path, *others) in zip(table.rows, candidates, strict=True):
        written, faults = cells[settings.path_column], _faults(cells, settings)
        try:
            label = labelling.of(cells)
        except labels.BadLabel as error:
            faults.append(str(error))
        if others:
            faults.append(f"could be {path} or {others[0]}")
        first = first_lines.setdefault(os.path.realpath(os.path.join(locator.root, path)), line)
        if written and first != line:
            faults.append(f"is listed twice, first on {unit} {first}")
        problems += [f"{file}, {unit} {line}: {written or 'the row'} {each}" for each in faults]
        if not faults:
            owner = ids[cells[group]] if group else ""
            if has_splits:
                home = PART_NAMES[cells[settings.split_column].casefold()]
            else:
                home = part_by_hash(owner or path, settings.holdout)
            members[home].append(_Example(path, label, owner, cells))
    if not members:
        raise UserError(f"No row of {file} can be used:{listing(problems)}")

    parts = {
        name: Part(
            EncodedImages.from_files(locator.root, [each.path for each in examples]),
            np.array([each.label for each in examples]),
            np.array([each.group for each in examples], object) if group else None,
            {x: np.array([each.cells[x] for each in examples], object) for x in settings.report_by},
        )
        for name, examples in members.items()
    }
    doubts = [
        f"Some rows have {name!r} for their {group}, which usually means that it is missing. They "
        "would be one group, apart from those people's other images. Give each its real id."
        for name in filter(names.is_missing, ids)
    ]
    if has_label_columns := len(settings.label_columns) > 1:
        arrays.warn_if_one_hot(np.concatenate([part.labels for part in parts.values()]))
    return Source(
        parts,
        labelling.classes,
        tuple(problems),
        (*labelling.doubts, *doubts),
        has_fixed_classes=has_label_columns,
        is_held_out=not has_splits,
    )


READER = Reader(read, has_columns=True)


def _open(file: Path, settings: DataSettings) -> sheet.Table:
    """The format is known by the file's content, whatever its name."""
    try:
        if file.stat().st_size > sheet.MOST_BYTES:
            raise UserError(f"{file} is larger than the limit of {sheet.MOST_BYTES >> 30} GiB.")
        with file.open("rb") as opened:
            mark = opened.read(4)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    if mark in (workbook.XLSX_MARK, workbook.XLS_MARK):
        sheets = workbook.sheets(file, mark)
    elif mark == parquet.MARK:
        sheets = parquet.sheets(file, settings.label_separator)
    else:
        sheets = csv_file.sheets(file, settings.encoding)
    required = {
        **dict.fromkeys(settings.report_by, "data.report_by"),
        settings.path_column: "data.path_column",
        **dict.fromkeys(settings.label_columns, "data.label_column"),
        settings.group_column: "data.group_column",
        # Under its usual name it may be absent.
        "" if settings.split_column == "split" else settings.split_column: "data.split_column",
    }
    required.pop("", None)
    return sheet.read(file, sheets, required, ["split"] if settings.split_column == "split" else [])


def _faults(cells: dict[str, str], settings: DataSettings) -> list[str]:
    faults, group = [], settings.group_column
    if not cells[settings.path_column]:
        faults.append("has no path")
    if group and not cells[group]:
        faults.append(f"has a blank {group}")
    if (split := cells.get(settings.split_column, "train")).casefold() not in PART_NAMES:
        faults.append(f"has the split {split!r}, not train, val or test")
    return faults
