"""Images that a table lists or holds, with labels, and optionally a split and a group."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jax_privacy import console
from jax_privacy.data import ids
from jax_privacy.data.images import dicom
from jax_privacy.data.images.decoding import read_file
from jax_privacy.data.images.indexed import EncodedImages
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import arrays
from jax_privacy.data.sources.source import PART_NAMES, Part, Reader, Source
from jax_privacy.data.sources.table import collection, csv_file, labels, parquet, sheet, workbook
from jax_privacy.data.sources.table.embedded import Embedded
from jax_privacy.data.sources.table.paths import Locator
from jax_privacy.errors import UserError, choices, flag, listing

_MOST_FOLDS = 12
_SPLIT = re.compile(r"(.*_)?(split|subset|partition|fold)|set|is_(train|test|valid|val)")


@dataclasses.dataclass(frozen=True)
class _File:
    path: Path
    table: sheet.Table
    # The split that its name gives to the rows that name none; or ''.
    split: str
    image_column: str

    @property
    def embedded(self) -> Embedded | None:
        held = {sheet.column_key(name): x for name, x in self.table.sheet.images.items()}
        return held.get(sheet.column_key(self.image_column))


class _Stored(NamedTuple):
    """An image in a file of its own."""

    root: str
    path: str

    @property
    def name(self) -> str:
        return os.path.join(self.root, self.path)

    def content(self) -> bytes:
        return read_file(self.name)


class _Held(NamedTuple):
    """An image inside its table."""

    column: Embedded
    line: int

    @property
    def name(self) -> str:
        return f"{self.column.path}, row {self.line}"

    def content(self) -> bytes:
        return self.column.content(self.line - 1)


class _Row(NamedTuple):
    file: _File
    line: int
    cells: dict[str, str]
    image: _Stored | _Held
    # Among the rows of its file.
    position: int
    # Two files that its cell could mean, if it is ambiguous.
    rivals: str = ""

    @property
    def place(self) -> str:
        return f"{self.file.path}, {self.file.table.sheet.unit} {self.line}"


class _Example(NamedTuple):
    row: _Row
    label: int | np.ndarray


def read(settings: DataSettings) -> Source:
    files = _files(settings)
    rows = [row for file in files for row in _rows(file, settings)]
    labelling = labels.read([file.table for file in files], settings)
    named = {"column" if settings.split_column in row.cells else row.file.split for row in rows}
    has_splits = "" not in named and named != {"train"}

    problems = []
    firsts: dict[str, _Row] = {}
    members: dict[str, list[_Example]] = defaultdict(list)
    for row in rows:
        written, faults = row.cells[row.file.image_column], _faults(row, settings)
        try:
            label = labelling.of(row.cells)
        except labels.BadLabel as error:
            faults.append(str(error))
        if isinstance(row.image, _Stored) and written:
            first = firsts.setdefault(os.path.realpath(row.image.name), row)
            if first is not row:
                where = first.place.removeprefix(f"{row.file.path}, ")
                faults.append(f"is listed twice, first on {where}")
        problems += [f"{row.place}: {written or 'the row'} {each}" for each in faults]
        if not faults:
            home = row.cells.get(settings.split_column, row.file.split) if has_splits else "train"
            members[PART_NAMES[home.casefold()]].append(_Example(row, label))
    if not members:
        raise UserError(f"No row of {settings.path} can be used:{listing(problems)}")

    parts = {name: _part(examples, settings) for name, examples in members.items()}
    is_settled = has_splits or settings.public or not settings.split_column
    doubts = [] if is_settled else _unused_splits(files[0].table)
    if has_label_columns := len(settings.label_columns) > 1:
        arrays.warn_if_one_hot(np.concatenate([part.labels for part in parts.values()]))
    return Source(
        parts,
        labelling.classes,
        tuple(problems),
        (*labelling.doubts, *doubts),
        has_fixed_classes=has_label_columns,
        is_held_out=not has_splits,
        has_columns=True,
    )


READER = Reader(read)


def _files(settings: DataSettings) -> list[_File]:
    place = settings.existing_path("a table with a path and a label for each image")
    splits = collection.by_split(place) if place.is_dir() else {place: ""}
    files = [_open(path, split, settings) for path, split in splits.items()]
    # A competition's test split has no labels. With several for an image, a blank is an answer.
    if len(settings.label_columns) == 1 and not settings.label_separator:
        (column,) = settings.label_columns
        labelled = {x.split for x in files if any(cells[column] for _, cells in x.table.rows)}
        for split in sorted({x.split for x in files} - labelled - {"", "train"}):
            console.say(f"The {split} split has no labels, so it is not read.")
            files = [x for x in files if x.split != split]
    return files


def _open(path: Path, split: str, settings: DataSettings) -> _File:
    """The format is known by the file's content, whatever its name."""
    try:
        with path.open("rb") as opened:
            mark = opened.read(4)
        if mark != parquet.MARK:
            sheet.require_small(path, path.stat().st_size)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    column, group = settings.path_column, settings.named_column
    if mark in (workbook.XLSX_MARK, workbook.XLS_MARK):
        sheets = workbook.sheets(path, mark)
    elif mark == parquet.MARK:
        sheets = parquet.sheets(path, settings.label_separator, settings.private_folder)
        held, header = list(sheets[0].images), map(sheet.column_key, sheets[0].head[0][1])
        if len(held) == 1 and column == DataSettings.path_column and column not in header:
            (column,) = held
    else:
        sheets = csv_file.sheets(path, settings.encoding)
    required = {
        **dict.fromkeys(settings.report_by, "data.report_by"),
        column: "data.path_column",
        **dict.fromkeys(settings.label_columns, "data.label_column"),
        # One of DICOM's fields need be no column.
        "" if group in dicom.WHOSE else group: "data.group_column",
        # Under its usual name it may be absent.
        "" if settings.split_column == "split" else settings.split_column: "data.split_column",
    }
    required.pop("", None)
    optional = ["split"] if settings.split_column == "split" else []
    optional += [group] if group in dicom.WHOSE else []
    return _File(path, sheet.read(path, sheets, required, optional, _is_watched), split, column)


def _is_watched(column: str, cells: list[str]) -> bool:
    return ids.may_name_a_person(column, cells) or _is_split(column, cells)


def _is_split(column: str, cells: list[str]) -> bool:
    values = {cell.casefold() for cell in cells}
    is_named = _SPLIT.fullmatch(sheet.column_key(column)) or values & {"train", "training"}
    return _has_split_names(cells) or bool(is_named and len(values) <= _MOST_FOLDS)


def _has_split_names(cells: list[str]) -> bool:
    return all(cell.casefold() in PART_NAMES for cell in cells)


def _unused_splits(table: sheet.Table) -> list[str]:
    """Training on a test set by mistake spoils every later score on it."""
    return [
        choices(
            f"The column {column} looks like a split, but all the rows would be trained on or "
            "held out at random."
            + (
                ""
                if _has_split_names(cells)
                else " Its cells must be train, val or test to be used."
            ),
            *[("To use it", flag("data.split_column", column))] * _has_split_names(cells),
            ("To ignore it", flag("data.split_column", "")),
        )
        for column, cells in table.unused.items()
        if _is_split(column, cells)
    ][:1]


def _rows(file: _File, settings: DataSettings) -> Iterator[_Row]:
    if held := file.embedded:
        for position, (line, cells) in enumerate(file.table.rows):
            yield _Row(file, line, cells, _Held(held, line), position)
        return
    locator = Locator(file.path, settings.image_folder, file.split)
    found = locator.candidates([cells[file.image_column] for _, cells in file.table.rows])
    for position, (each, paths) in enumerate(zip(file.table.rows, found, strict=True)):
        rivals = " or ".join(paths[:2]) if len(paths) > 1 else ""
        yield _Row(file, *each, _Stored(locator.root, paths[0]), position, rivals)


def _faults(row: _Row, settings: DataSettings) -> list[str]:
    faults, group, cells = [], settings.named_column, row.cells
    if not cells[row.file.image_column]:
        faults.append("has no path")
    if row.rivals:
        faults.append(f"could be {row.rivals}")
    if not cells.get(group, True):
        faults.append(f"has a blank {group}")
    if (split := cells.get(settings.split_column, "train")).casefold() not in PART_NAMES:
        faults.append(f"has the split {split!r}, not train, val or test")
    return faults


def _part(examples: list[_Example], settings: DataSettings) -> Part:
    rows, images = [each.row for each in examples], [each.row.image for each in examples]

    def named(column: str) -> np.ndarray:
        return np.array([row.cells[column] for row in rows], object)

    def unused(column: str) -> np.ndarray:
        cells = ((row.file.table.unused.get(column), row.position) for row in rows)
        return np.array([own[position] if own else "" for own, position in cells], object)

    attributes = {column: named(column) for column in settings.report_by}
    others = {
        x for table in {id(x.file): x.file.table for x in rows}.values() for x in table.unused
    }
    paths = [each.path for each in images if isinstance(each, _Stored)]
    has_groups = all(settings.named_column in row.cells for row in rows)
    return Part(
        EncodedImages(len(images), lambda at: images[at].name, lambda at: images[at].content()),
        np.array([each.label for each in examples]),
        named(settings.named_column) if has_groups else None,
        attributes,
        {column: unused(column) for column in sorted(others)} | attributes,
        paths if len(paths) == len(images) else (),
        is_keyed_by_path=len(paths) == len(images),
    )
