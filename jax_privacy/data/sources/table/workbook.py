"""Excel workbooks, as .xlsx or .xls. Hidden sheets are left out."""

import functools
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jax_privacy.data.names import cell_text
from jax_privacy.data.sources import archives
from jax_privacy.data.sources.table.sheet import HEADER_WITHIN, Line, Sheet
from jax_privacy.errors import UserError

XLSX_MARK, XLS_MARK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MOST_CELLS = 20_000_000

Rows = list[list[str]]


def sheets(path: Path, mark: bytes) -> list[Sheet]:
    try:
        found = _from_xlsx(path) if mark == XLSX_MARK else _from_xls(path)
    except UserError:
        raise
    except Exception:  # The libraries, and zipfile and the XML parser under them, raise many kinds.
        raise UserError(
            f"{path} cannot be read as an Excel workbook. It may be damaged, or have a password. "
            "Save the sheet as CSV."
        ) from None
    return [
        Sheet(list(_lines(rows[:HEADER_WITHIN], 0)), functools.partial(_lines, rows), name)
        for name, rows in found.items()
    ]


def _from_xlsx(path: Path) -> dict[str, Rows]:
    import openpyxl

    archives.require_modest_zip(path)
    found: dict[str, Rows] = {}
    cells = 0
    # It warns of every style and extension that it does not know.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs store wrong ones, which would cut it short.
            for row in sheet.iter_rows():
                if (cells := cells + 1 + len(row)) > _MOST_CELLS:
                    raise UserError(
                        f"{path} has more than the limit of {_MOST_CELLS:,} cells. Save the sheet "
                        "as CSV."
                    )
                found.setdefault(sheet.title, []).append([_as_shown(cell) for cell in row])
    return found


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        # Excel's escape for a carriage return. openpyxl leaves it, and P1 would become two ids.
        value = value.replace("_x000D_", "\r")
    text = cell_text(value)
    return _with_zeros(text, cell.number_format) if text and cell.data_type == "n" else text


def _from_xls(path: Path) -> dict[str, Rows]:
    import xlrd

    book = xlrd.open_workbook(path, logfile=io.StringIO(), ragged_rows=True, formatting_info=True)

    def shown(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        text = cell_text(cell.value)
        pattern = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
        return _with_zeros(text, pattern) if cell.ctype == xlrd.XL_CELL_NUMBER else text

    return {
        sheet.name: [[shown(cell) for cell in row] for row in sheet.get_rows()]
        for sheet in book.sheets()
        if not sheet.visibility
    }


def _with_zeros(number: str, pattern: str | None) -> str:
    """An id such as 007 is often the number 7, in the format 000."""
    if pattern and number.isdigit() and re.fullmatch("0+", pattern):
        return number.zfill(len(pattern))
    return number


def _lines(rows: Rows, after: int) -> Iterator[Line]:
    return enumerate(rows[after:], after + 1)
