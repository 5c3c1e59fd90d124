"""Images that a table lists or holds, with labels, and optionally a split and a group."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jax_privacy import console
from jax_privacy.data import ids
from jax_privacy.data.images import dicom
from jax_privacy.data.images.indexed import EncodedImages, stored_in
from jax_privacy.data.images.volumes import Content
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import archives
from jax_privacy.data.sources.files import as_examples
from jax_privacy.data.sources.source import PART_NAMES, Part, Reader, Source
from jax_privacy.data.sources.table import (
    collection,
    columns,
    csv_file,
    labels,
    parquet,
    sheet,
    workbook,
)
from jax_privacy.data.sources.table.embedded import Embedded
from jax_privacy.data.sources.table.paths import Locator, Match
from jax_privacy.errors import UserError, choices, flag, listing

_MOST_UNPACKED_BYTES = 1 << 28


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
    """An image in a file of its own, or a volume in the files of a series."""

    root: str
    paths: tuple[str, ...]

    @property
    def name(self) -> str:
        return os.path.join(self.root, self.paths[0])

    def content(self) -> Content:
        return stored_in(self.root, self.paths)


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
    # Its cell names a folder or a DICOM id, which may hold other images too.
    is_of_a_whole: bool = False

    @property
    def place(self) -> str:
        return f"{self.file.path}, {self.file.table.sheet.unit} {self.line}"


class _Example(NamedTuple):
    row: _Row
    label: int | np.ndarray


def read(settings: DataSettings) -> Source:
    files, settings = _files(settings)
    rows = [row for file in files for row in _rows(file, settings)]
    labelling = labels.read([file.table for file in files], settings)
    named = {"column" if settings.split_column in row.cells else row.file.split for row in rows}
    has_splits = "" not in named and named != {"train"}

    problems = []
    firsts: dict[str, _Example] = {}
    members: dict[str, list[_Example]] = defaultdict(list)
    for row in rows:
        written, faults = row.cells[row.file.image_column], _faults(row, settings)
        try:
            label = labelling.of(row.cells)
        except labels.BadLabel as error:
            label = -1
            faults.append(str(error))
        if isinstance(row.image, _Stored) and written:
            first = firsts.setdefault(os.path.realpath(row.image.name), _Example(row, label))
            if first.row is not row:
                if not faults and _agree(first, _Example(row, label)):
                    continue
                where = first.row.place.removeprefix(f"{row.file.path}, ")
                faults.append(f"is listed twice, and differently, first on {where}")
        problems += [f"{row.place}: {written or 'the row'} {each}" for each in faults]
        if not faults:
            home = row.cells.get(settings.split_column, row.file.split) if has_splits else "train"
            members[PART_NAMES[home.casefold()]].append(_Example(row, label))
    if not members:
        raise UserError(f"No row of {settings.path} can be used:{listing(problems)}")

    parts = {name: _part(examples, settings) for name, examples in members.items()}
    is_settled = has_splits or settings.public or not settings.split_column
    doubts = (
        [] if is_settled else _unused_splits(files[0].table) + _unused_tables(files[0], settings)
    )
    images, named_labels = files[0].image_column, ", ".join(settings.label_columns)
    is_usual = (images, settings.label_columns) == ("path", ("label",))
    return Source(
        parts,
        labelling.classes,
        tuple(problems),
        (*labelling.doubts, *doubts),
        has_fixed_classes=len(settings.label_columns) > 1,
        is_held_out=not has_splits,
        has_columns=True,
        reading="" if is_usual else f"images by {images}, labels from {named_labels}",
    )


READER = Reader(read)


def owners(settings: DataSettings) -> dict[str, str]:
    """Whose each file is, by a table that needs no labels."""
    files, settings = _files(dataclasses.replace(settings, label_columns=(), slices=0))
    found = {}
    for row in (each for file in files for each in _rows(file, settings)):
        people = {
            k: x[row.position] for k, x in row.file.table.unused.items() if ids.names_a_person(k)
        }
        if settings.named_column in row.cells:
            people = {settings.named_column: row.cells[settings.named_column]}
        elif row.is_of_a_whole and not people:
            people = {row.file.image_column: row.cells[row.file.image_column]}
        if len(people) != 1:
            raise UserError(
                f"Name the column of patients in {row.file.path}: --config.data.group_column=NAME"
            )
        (person,), faults = people.values(), _faults(row, settings)
        if faults or ids.is_placeholder(person):
            raise UserError(
                f"{row.place} {faults[0] if faults else 'does not say whose image it is'}."
            )
        found[row.image.name] = person
    return found


def _agree(first: _Example, second: _Example) -> bool:
    """Whether two rows for one image say the same of it, as those for its boxes do."""

    def said(row: _Row) -> list[Any]:
        unused = row.file.table.unused
        others = [x[row.position] for name, x in unused.items() if ids.names_a_person(name)]
        cells = {k: x for k, x in row.cells.items() if k != row.file.image_column}
        return [row.file.split, cells, others]

    return said(first.row) == said(second.row)


def _files(settings: DataSettings) -> tuple[list[_File], DataSettings]:
    """Also returns the settings, with any columns that had to be found."""
    place = settings.existing_path("a table with a path and a label for each image")
    splits = collection.by_split(place) if place.is_dir() else {place: ""}
    files: list[_File] = []
    for path, split in sorted(splits.items(), key=lambda each: each[1] != "train"):
        sheets = _sheets(path, settings)
        settings = settings if files else columns.found(path, sheets, split, settings)
        try:
            files.append(_open(path, sheets, split, settings))
        except sheet.MendableError as error:
            if not (files and split == "test" and {*error.fix} == {"data.label_column"}):
                raise
            console.say(f"{path} has no column of labels, so it is not read.")
    files.sort(key=lambda each: list(splits).index(each.path))
    # A competition's test split has no labels. With several for an image, a blank is an answer.
    if len(settings.label_columns) == 1 and not settings.label_separator:
        (column,) = settings.label_columns
        labelled = {x.split for x in files if any(cells[column] for _, cells in x.table.rows)}
        for split in sorted({x.split for x in files} - labelled - {"", "train"}):
            console.say(f"The {split} split has no labels, so it is not read.")
            files = [x for x in files if x.split != split]
    return files, settings


def _sheets(path: Path, settings: DataSettings) -> list[sheet.Sheet]:
    """The format is known by the file's content, whatever its name."""
    try:
        with path.open("rb") as opened:
            mark = opened.read(4)
        if mark == parquet.MARK:
            return parquet.sheets(path, settings.label_separator, settings.private_folder)
        sheet.require_small(path, path.stat().st_size)
        content = archives.unpacked(path, _MOST_UNPACKED_BYTES)
        if content is None and mark in (workbook.XLSX_MARK, workbook.XLS_MARK):
            return workbook.sheets(path, mark)
        content = path.read_bytes() if content is None else content
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return csv_file.sheets(path, content, settings.encoding)


def _open(path: Path, sheets: list[sheet.Sheet], split: str, settings: DataSettings) -> _File:
    column, group = settings.path_column, settings.named_column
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
    return ids.may_name_a_person(column, cells) or columns.is_split(column, cells)


def _unused_tables(file: _File, settings: DataSettings) -> list[str]:
    """The training split's table was given, and a labelled one for another split lies beside it."""
    path = file.path.absolute()
    is_in_a_split = path.parent.name.casefold() in PART_NAMES
    if Path(settings.path).expanduser().is_dir() or collection.split_of(path) != "train":
        return []
    folder = path.parent.parent if is_in_a_split else path.parent
    with contextlib.suppress(UserError):
        beside, _ = _files(dataclasses.replace(settings, path=str(folder)))
        if len({each.split for each in beside}) > 1 and path in (each.path for each in beside):
            problem = f"{file.path} is one split's table, and the others would be left out."
            every = "To use them all", flag("data.path", folder)
            return [choices(problem, every, ("To use it alone", flag("data.split_column", "")))]
    return []


def _unused_splits(table: sheet.Table) -> list[str]:
    """Training on a test set by mistake spoils every later score on it."""
    return [
        choices(
            f"The column {column} looks like a split, but all the rows would be trained on or "
            "held out at random."
            + (
                ""
                if columns.has_split_names(cells)
                else " Its cells must be train, val or test to be used."
            ),
            *[("To use it", flag("data.split_column", column))] * columns.has_split_names(cells),
            ("To ignore it", flag("data.split_column", "")),
        )
        for column, cells in table.unused.items()
        if columns.is_split(column, cells)
    ][:1]


def _rows(file: _File, settings: DataSettings) -> Iterator[_Row]:
    if held := file.embedded:
        for position, (line, cells) in enumerate(file.table.rows):
            yield _Row(file, line, cells, _Held(held, line), position)
        return
    locator = Locator(file.path, settings.image_folder, file.split)
    found = locator.matches([cells[file.image_column] for _, cells in file.table.rows])
    names_wholes = any(each.is_whole for each in found)
    if names_wholes:
        _report_unmatched(file, found, locator)
    for position, (each, match) in enumerate(zip(file.table.rows, found, strict=True)):
        if not match.is_whole and (match.is_found or not names_wholes):
            rivals = " or ".join(match.paths[:2]) if len(match.paths) > 1 else ""
            yield _Row(file, *each, _Stored(locator.root, (match.paths[0],)), position, rivals)
        elif match.is_found:
            examples = as_examples(locator.root, match.paths, drops_reports=True)
            if settings.slices == 0:
                examples = [(path,) for paths in examples for path in paths]
            for paths in examples:
                yield _Row(file, *each, _Stored(locator.root, paths), position, is_of_a_whole=True)


def _report_unmatched(file: _File, found: list[Match], locator: Locator) -> None:
    """An export and its list of patients seldom agree in full, and what does agree is sound."""
    rows = [
        f"{file.table.sheet.unit} {line}: {cells[file.image_column]}"
        for (line, cells), match in zip(file.table.rows, found, strict=True)
        if not match.is_found
    ]
    if 2 * len(rows) > len(found):
        raise UserError(f"Most rows of {file.path} match no image:{listing(rows, 5)}")
    if rows:
        console.say(f"Leaving out {len(rows):,} row(s) that match no image:{listing(rows, 5)}")
    if files := locator.unmatched(found):
        console.say(f"Leaving out {len(files):,} file(s) that no row matches:{listing(files, 5)}")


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
    paths = [each.paths[0] for each in images if isinstance(each, _Stored)]
    # A row for a whole folder or patient may be the only thing that tells whose its images are.
    wholes = {row.file.image_column for row in rows if row.is_of_a_whole}
    has_groups = all(settings.named_column in row.cells for row in rows)
    return Part(
        EncodedImages(len(images), lambda at: images[at].name, lambda at: images[at].content()),
        np.array([each.label for each in examples]),
        named(settings.named_column) if has_groups else None,
        attributes,
        {column: unused(column) for column in sorted(others)}
        | attributes
        | {x: named(x) for x in wholes},
        paths if len(paths) == len(images) else (),
        is_keyed_by_path=len(paths) == len(images),
    )
