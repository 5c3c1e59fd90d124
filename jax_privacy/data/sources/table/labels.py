"""A table's labels: one for each image, several in one cell, or a column for each."""

import dataclasses
import re
from collections.abc import Callable

import numpy as np

from jax_privacy import console
from jax_privacy.data import names
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.source import UNCERTAIN, named_classes
from jax_privacy.data.sources.table.sheet import Table, column_key

_ANSWERS = {
    **dict.fromkeys(("1", "true", "yes", "y"), 1),
    **dict.fromkeys(("0", "false", "no", "n", ""), 0),
    **dict.fromkeys(("-1", "−1"), UNCERTAIN),
}


class BadLabel(ValueError):  # noqa: N818
    """The message says what is wrong with one row."""


@dataclasses.dataclass(frozen=True)
class Labels:
    classes: tuple[str, ...]
    # From a row's cells to its label, as a `Part` holds it.
    of: Callable[[dict[str, str]], int | np.ndarray]
    doubts: tuple[str, ...] = ()


def read(tables: list[Table], settings: DataSettings) -> Labels:
    rows = [cells for table in tables for _, cells in table.rows]
    if len(settings.label_columns) > 1:
        return _in_columns(rows, settings.label_columns)
    (column,), separator = settings.label_columns, settings.label_separator
    listed = {column_key(name): x for name, x in tables[0].sheet.classes.items()}
    declared = settings.classes or listed.get(column_key(column), ())

    def written_in(cells: dict[str, str]) -> list[str]:
        parts = cells[column].split(separator) if separator else [cells[column]]
        if separator and (inner := names.LIST.fullmatch(cells[column])):
            items = inner[1].replace(separator, ",").split(",")
            parts = [part.strip().strip("'\"") for part in items]
        return [part.strip() for part in parts if part.strip()]

    written = [label for cells in rows for label in written_in(cells)]
    spelling = names.one_spelling(written, declared)
    classes = named_classes(spelling.values(), declared)
    numbers = {name: number for number, name in enumerate(classes)}

    def of(cells: dict[str, str]) -> int | np.ndarray:
        own = [spelling[label] for label in written_in(cells)]
        if unknown := [label for label in own if label not in numbers]:
            raise BadLabel(f"has the label {unknown[0]!r}, which is not in data.classes")
        if separator:
            row = np.zeros(len(classes), np.int8)
            row[[numbers[label] for label in own]] = 1
            return row
        if not own:
            raise BadLabel("is unlabelled")
        return numbers[own[0]]

    if declared:
        return Labels(classes, of)
    doubts = _doubts_about_encoding(classes, max(x.sheet.guessed_encoding for x in tables))
    if not settings.public:
        doubts += names.doubts_about_spelling(spelling[label] for label in written)
    if separator and {*classes} <= {"0", "1", "-1", "0.0", "1.0", "False", "True"}:
        doubts.append(
            f"The cells of {column} look like rows of 0 and 1, but would be read as the names of "
            f"labels. Give each label a column of its own. {names.IF_MEANT}"
        )
    return Labels(classes, of, tuple(doubts))


def answer(cell: str) -> int | None:
    """1 for yes, 0 for no or a blank, and UNCERTAIN; or None if it is none of them."""
    return _ANSWERS.get(re.sub(r"(?<=\d)([.,]0+)?([eE]\+?0+)?$", "", cell).casefold())


def _in_columns(rows: list[dict[str, str]], columns: tuple[str, ...]) -> Labels:
    def of(cells: dict[str, str]) -> np.ndarray:
        answers = [answer(cells[x]) for x in columns]
        if None in answers:
            column = columns[answers.index(None)]
            raise BadLabel(f"has {cells[column]!r} for {column}, not 1, 0, -1 or a blank")
        return np.array(answers, np.int8)

    blank = [column for column in columns if not any(cells[column] for cells in rows)]
    doubts = [
        f"The column {column} is all blank. If it holds formulas, open and save the workbook, so "
        "that their values are stored. If no image has that label, put a 0 in it."
        for column in blank
    ]
    return Labels(columns, of, tuple(doubts))


def _doubts_about_encoding(classes: tuple[str, ...], guessed: str) -> list[str]:
    """Every byte is some letter or sign in each Windows code page, so only the words can tell."""
    accented = [name for name in classes if not name.isascii()]
    if not (guessed and accented):
        return []
    fix = (
        "name its encoding in data.encoding, such as cp1250 for Central European, cp1251 for "
        "Cyrillic or cp1252 for Western European; or save it as UTF-8."
    )
    # Three accented letters in a row, or a sign in a word, is no Western European spelling.
    garbled = re.compile(r"[^\0-\x7f]{3}|[£¥¯¼-¿×÷ˆ˜³¹][^\W\d]|[^\W\d][£¥¯¼-¿×÷ˆ˜¹]")
    if wrong := [name for name in accented if garbled.search(name)]:
        return [
            f"The table is not Unicode, and as Windows-1252 it has the label {wrong[0]!r}. So {fix}"
        ]
    console.warn(f"The table was read as Windows-1252. If {accented[0]!r} is misspelt, {fix}")
    return []
