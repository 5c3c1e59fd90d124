"""CSV files as spreadsheets save them. Every cell stays text."""

import csv
import functools
import io
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

from jax_privacy.data.names import cell_text
from jax_privacy.data.sources.table.sheet import HEADER_WITHIN, Line, Sheet, require_few_enough
from jax_privacy.errors import UserError

_SEPARATORS = ",;\t|"
# Left to choose among all encodings, the library misreads short files in Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def sheets(path: Path, content: bytes, encoding: str) -> list[Sheet]:
    """One for each separator. The header will show which is the file's."""
    text, found_encoding = _decode(path, content, encoding)
    text = text.lstrip("\ufeff").rstrip("\x1a")
    require_few_enough(max(text.count("\n"), text.count("\r")), path)
    first = [
        line[:100_000] for line in itertools.islice(io.StringIO(text, newline=""), HEADER_WITHIN)
    ]

    def cells(line: str, separator: str) -> list[str]:
        found = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        return [cell_text(cell) for cell in found]

    return [
        Sheet(
            [(number, cells(line, separator)) for number, line in enumerate(first, 1)],
            functools.partial(_parse, text, separator, path),
            unit="line",
            advice=f"Put quotes around values that hold {separator!r}",
            guessed_encoding="" if encoding or found_encoding.startswith("utf") else found_encoding,
        )
        for separator in _SEPARATORS
    ]


def _decode(path: Path, content: bytes, encoding: str) -> tuple[str, str]:
    import charset_normalizer

    if encoding:
        try:
            return content.decode(encoding), encoding
        except UnicodeError:
            raise UserError(f"data.encoding is {encoding!r}, but {path} is not in that.") from None
    # Its usual threshold is for prose, and a table of ids and signs looks like none.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Nearly any bytes are some text in UTF-16, but a table's separators would have NUL bytes.
    found = next((x for x in matches if "16" not in x.encoding or b"\0" in content), None)
    if found is None or "\0" in str(found):
        raise UserError(
            f"{path} has NUL bytes, or is not in Unicode or Windows-1252. Save it "
            "as CSV in UTF-8, or name its encoding in data.encoding."
        )
    return str(found), found.encoding


def _parse(text: str, separator: str, path: Path, skip: int) -> Iterator[Line]:
    lines = itertools.islice(io.StringIO(text, newline=""), skip, None)
    # Spaces after a closing quote are harmless, though strict parsing would refuse them.
    padding = re.compile(rf'" +(?={re.escape(separator)}|[\r\n]*$)')
    tidy = (padding.sub('"', line) for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for cells in reader:
            yield line, [cell_text(cell) for cell in cells]
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for a stray quote.") from None
