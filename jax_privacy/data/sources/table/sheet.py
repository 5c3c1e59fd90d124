"""A table in any format, as rows of text under a header that has yet to be found."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from jax_privacy.data.sources.table.embedded import Embedded
from jax_privacy.errors import UserError, flag, listing

MOST_BYTES = 1 << 30
MOST_ROWS = 10_000_000
HEADER_WITHIN = 50
_SAMPLED_ROWS = 1000
PLAINLY_LABELS = r"label|class|^dx$|finding|diagnos|target|categor"
# What the column for each setting is often called.
LIKELY = {
    "data.path_column": r"(?<!original)(image|img|file|path|scan)",
    "data.label_column": PLAINLY_LABELS + "|grade|level",
    "data.group_column": r"patient|subject|person|lesion|case",
    "data.report_by": r"sex|gender|age|site|hospital|scanner",
    "data.split_column": r"split|set$|fold|partition",
}

# A row's number in the file, and its cells.
Line = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook, or one way to read a CSV file."""

    # The rows among which the header must be.
    head: list[Line]
    rows_after: Callable[[int], Iterator[Line]]
    name: str = ""
    # What a row is called in a message.
    unit: str = "row"
    # How to mend a row with too many cells.
    advice: str = "Name every column"
    # Set where the file is not Unicode, and the user named no encoding.
    guessed_encoding: str = ""
    # The columns that hold whole images, and the classes that the file lists for a column.
    images: Mapping[str, Embedded] = dataclasses.field(default_factory=dict)
    classes: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)


class MendableError(UserError):
    """Its message suggests the settings in `fix`. If it `is_a_choice`, others would work too."""

    def __init__(self, message: str, fix: Mapping[str, str], is_a_choice: bool = False) -> None:
        super().__init__(message)
        self.fix, self.is_a_choice = fix, is_a_choice


@dataclasses.dataclass(frozen=True)
class Table:
    sheet: Sheet
    # Each row's number, and its cells in the columns that were asked for.
    rows: list[tuple[int, dict[str, str]]]
    # The cells of each other column that `read` was asked to watch for, by its name.
    unused: dict[str, list[str]]


def column_key(name: str) -> str:
    """Header case, and spaces for underscores, do not matter."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def read(
    path: Path,
    sheets: Sequence[Sheet],
    required: Mapping[str, str],
    optional: Sequence[str],
    is_watched: Callable[[str, list[str]], bool],
) -> Table:
    """`required` gives the setting that names each column. Blank rows are left out.

    `is_watched` tells, from another column's name and first cells, whether to keep it too.
    """
    sheet, (header_line, written) = _find_header(sheets, required, path)
    header = [column_key(cell) for cell in written]
    wanted = [name for name in (*required, *optional) if column_key(name) in header]
    if twice := [name for name in wanted if header.count(column_key(name)) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    columns = {name: header.index(column_key(name)) for name in wanted}

    rows, too_long = [], []
    others: dict[int, list[str]] = {
        at: [] for at, name in enumerate(written) if name and at not in columns.values()
    }
    for line, cells in sheet.rows_after(header_line):
        if not any(cells) or _repeats(header, cells):
            continue
        if any(cells[len(header) :]):
            too_long.append(f"{sheet.unit} {line}")
        cells = cells + [""] * (len(header) - len(cells))
        rows.append((line, {name: cells[column] for name, column in columns.items()}))
        for at, own in others.items():
            own.append(cells[at])
        if len(rows) == _SAMPLED_ROWS:
            others = {at: own for at, own in others.items() if is_watched(written[at], own)}
    if too_long:
        raise UserError(
            f"{path} has rows with more cells than its header. {sheet.advice}:{listing(too_long)}"
        )
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    unused = {written[at]: own for at, own in others.items() if is_watched(written[at], own)}
    return Table(sheet, rows, unused)


def require_small(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{path} is larger than the limit of {MOST_BYTES >> 30} GiB.")


def require_few_enough(rows: int, path: Path) -> None:
    if rows > MOST_ROWS:
        raise UserError(f"{path} has {rows:,} rows, more than the limit of {MOST_ROWS:,}.")


def _repeats(header: list[str], cells: list[str]) -> bool:
    return column_key(cells[0]) == header[0] and [column_key(cell) for cell in cells] == header


def _find_header(
    sheets: Sequence[Sheet], required: Mapping[str, str], path: Path
) -> tuple[Sheet, Line]:
    """The first row that names the required columns."""
    keys = {column_key(name) for name in required}
    found = [
        (sheet, line)
        for sheet in sheets
        for line in itertools.islice((x for x in sheet.head if keys <= {*map(column_key, x[1])}), 1)
    ]
    if len(names := {sheet.name: None for sheet, _ in found}) > 1:
        raise UserError(
            f"{path} has those columns in the sheets {', '.join(map(repr, names))}. Keep one of "
            "them, with a split column if they are splits."
        )
    if not found:
        raise _lacks_columns(list(sample(sheets, required)[1]), required, path)
    return min(found, key=lambda each: each[1][0])


def sample(sheets: Sequence[Sheet], names: Iterable[str]) -> tuple[Sheet, dict[str, list[str]]]:
    """The first cells of each column, under the row that looks most like the header."""

    def score(found: tuple[Sheet, Line]) -> tuple[int, bool]:
        # A title above the header has few cells. A header may leave an index column unnamed.
        cells = found[1][1]
        return len({*map(column_key, cells)} & keys), sum(map(bool, cells)) >= least

    keys, lines = {*map(column_key, names)}, [(x, line) for x in sheets for line in x.head]
    if not lines:
        return sheets[0] if sheets else Sheet([], lambda _: iter(())), {}
    widest = max(sum(map(bool, cells)) for _, (_, cells) in lines)
    least = max(widest - 1, min(widest, 2))
    sheet, (number, header) = max(lines, key=score)
    rows: list[list[str]] = []
    with contextlib.suppress(UserError):  # It is reported when the whole table is read.
        filled = (cells for _, cells in sheet.rows_after(number) if any(cells))
        rows += itertools.islice(filled, _SAMPLED_ROWS)
    columns = {x: [row[at] if at < len(row) else "" for row in rows] for at, x in enumerate(header)}
    return sheet, {name: cells for name, cells in columns.items() if name}


def _lacks_columns(header: list[str], required: Mapping[str, str], path: Path) -> UserError:
    missing = [name for name in required if column_key(name) not in map(column_key, header)]
    free = [cell for cell in header if column_key(cell) not in map(column_key, required)]
    fix = {}
    for setting in map(required.__getitem__, missing):
        likely = [cell for cell in free if re.search(LIKELY[setting], column_key(cell))]
        ids = [cell for cell in free if (setting, column_key(cell)) == ("data.path_column", "id")]
        fix[setting] = next(iter(likely + ids), "NAME")
    shown = ", ".join(cell[:60] for cell in header[:60]) or "nothing"
    return MendableError(
        f"{path} lacks the column(s) {', '.join(map(repr, missing))}. Its header has: {shown}. "
        f"Say which to use, such as: {' '.join(itertools.starmap(flag, fix.items()))}",
        fix,
    )
