"""Parquet files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jax_privacy.data.sources import archives
from jax_privacy.data.sources.names import cell_text
from jax_privacy.data.sources.table.sheet import Line, Sheet, require_few_enough
from jax_privacy.errors import UserError

MARK = b"PAR1"


def sheets(path: Path, separator: str) -> list[Sheet]:
    """A list in a cell is joined by the separator. Columns that hold whole images are left out."""
    import pyarrow.parquet

    with _reading(path):
        file = pyarrow.parquet.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        require_few_enough(file.metadata.num_rows, path)
        archives.require_modest(path, sum(group.total_byte_size for group in groups))
        names = [x.name for x in file.schema_arrow if not pyarrow.types.is_struct(x.type)]
    # Columns are asked for by name, so those that share one come back side by side.
    names = sorted(names, key=names.index)

    def text(value: Any) -> str:
        # Without a separator of the user's, this one makes the labels look like several in one.
        is_list = isinstance(value, list)
        return (separator or "|").join(map(cell_text, value)) if is_list else cell_text(value)

    def values(column: Any) -> Any:
        # Python's own times have no nanoseconds.
        is_list, string = pyarrow.types.is_list(column.type), pyarrow.string()
        if pyarrow.types.is_temporal(column.type.value_type if is_list else column.type):
            column = column.cast(pyarrow.list_(string) if is_list else string)
        return column.to_pylist()

    def rows_after(_: int) -> Iterator[Line]:
        number = 0
        with _reading(path):
            for batch in file.iter_batches(
                4096, columns=[*dict.fromkeys(names)], use_threads=False
            ):
                # The name image.path also selects that field of a struct called image.
                columns = [x for x in batch.columns if not pyarrow.types.is_struct(x.type)]
                for cells in zip(*map(values, columns), strict=True):
                    yield (number := number + 1), [text(cell) for cell in cells]

    return [Sheet([(0, [cell_text(name) for name in names])], rows_after)]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Arrow raises many kinds for a damaged file.
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None
