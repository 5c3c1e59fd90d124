"""CSV files as spreadsheets save them. Every cell stays text."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from jax_privacy.errors import UserError, listing

MOST_BYTES = 1 << 30
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
# Left to choose among all encodings, the library misreads short files in Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Row = tuple[int, dict[str, str]]


def column_key(name: str) -> str:
    """Header case, and spaces for underscores, do not matter."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def read(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> tuple[list[str], list[Row]]:
    """The header, and each row's line and its cells in the columns asked for, less blank rows."""
    text = _decode(path)
    separator, header_line, header = _find_header(text, required, path)
    wanted = [name for name in (*required, *optional) if column_key(name) in header]
    if twice := [name for name in wanted if header.count(column_key(name)) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    columns = {name: header.index(column_key(name)) for name in wanted}

    rows, too_long = [], []
    for line, cells in _parse(text, separator, path, skip=header_line):
        if not any(cells) or [column_key(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            too_long.append(f"line {line}")
        cells += [""] * (len(header) - len(cells))
        rows.append((line, {name: cells[column] for name, column in columns.items()}))
    if too_long:
        raise UserError(
            f"{path} has rows with more cells than its header. Put quotes around values that "
            f"hold {separator!r}:{listing(too_long)}"
        )
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    return header, rows


def _decode(path: Path) -> str:
    import charset_normalizer

    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path} is larger than the limit of {MOST_BYTES >> 30} GiB.")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith(_WORKBOOKS):
        raise UserError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    found = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
    if found is None or "\0" in (text := str(found)):
        raise UserError(f"{path} has NUL bytes, or an unknown encoding. Save it as CSV in UTF-8.")
    return text.lstrip("\ufeff").rstrip("\x1a")


def _find_header(text: str, required: Sequence[str], path: Path) -> tuple[str, int, list[str]]:
    """The first line that names the required columns, under whichever separator shows them."""
    keys = {column_key(name) for name in required}
    closest: list[str] = []
    lines = itertools.islice(io.StringIO(text, newline=""), _HEADER_WITHIN)
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
        header = [column_key(_clean(cell)) for cell in cells]
        if keys <= {*header}:
            return separator, number, header
        if len(keys & {*header}) > len(keys & {*closest}):
            closest = header
    missing = [name for name in required if column_key(name) not in closest]
    found = f"Its header has: {', '.join(closest)}" if closest else "No header row names them"
    raise UserError(
        f"{path} lacks the column(s) {', '.join(map(repr, missing))}. {found}. Add or rename them."
    )


def _parse(text: str, separator: str, path: Path, skip: int) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(io.StringIO(text, newline=""), skip, None)
    # Spaces after a closing quote are harmless, though strict parsing would refuse them.
    padding = re.compile(rf'" +(?={re.escape(separator)}|[\r\n]*$)')
    tidy = (padding.sub('"', line) for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for cells in reader:
            yield line, [_clean(cell) for cell in cells]
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for a stray quote.") from None


def _clean(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b")
    # ="007" is how spreadsheets are told to keep leading zeros.
    return cell[2:-1] if len(cell) > 2 and cell.startswith('="') and cell.endswith('"') else cell
