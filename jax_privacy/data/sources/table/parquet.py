"""Parquet files, with Hugging Face's conventions for images and for the names of classes."""

import collections
import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jax_privacy.data.names import cell_text
from jax_privacy.data.sources import archives
from jax_privacy.data.sources.source import distinct_names
from jax_privacy.data.sources.table.embedded import Cell, Embedded
from jax_privacy.data.sources.table.sheet import Line, Sheet, require_few_enough, require_small
from jax_privacy.errors import UserError

MARK = b"PAR1"
_IMAGES_AT_ONCE = 32
_LONGEST_CELL = 8192


def sheets(path: Path, separator: str, folder: Path | None = None) -> list[Sheet]:
    """A list in a cell is joined by the separator. `folder` is for `Embedded`."""
    import pyarrow

    with _reading(path), _opened(path) as file:
        require_few_enough(file.metadata.num_rows, path)
        images = [x.name for x in file.schema_arrow if _holds_images(file, x)]
        bulky = _bulky(file) - {*images}
        _require_modest(path, file.metadata, images, bulky)
        texts = [x.name for x in file.schema_arrow if not pyarrow.types.is_struct(x.type)]
        # Where the images are files, a class keeps the name that its cells give it.
        classes = _class_names(file.schema_arrow) if images else {}
    # Columns are asked for by name, so those that share one come back side by side.
    names = sorted((name for name in texts if name not in {*images, *bulky}), key=texts.index)

    def text(name: str, value: Any) -> str:
        if isinstance(value, list):
            # Without a separator of the user's, this one makes the labels look like several in one.
            return (separator or "|").join(text(name, each) for each in value)
        if isinstance(value, int) and -1 <= value < len(classes.get(name, ())) and name in classes:
            return "" if value == -1 else classes[name][value]
        return cell_text(value)

    def values(column: Any) -> Any:
        # Python's own times have no nanoseconds.
        is_list, string = pyarrow.types.is_list(column.type), pyarrow.string()
        if pyarrow.types.is_temporal(column.type.value_type if is_list else column.type):
            column = column.cast(pyarrow.list_(string) if is_list else string)
        return column.to_pylist()

    def rows_after(_: int) -> Iterator[Line]:
        number = 0
        with _reading(path), _opened(path) as file:
            for batch in file.iter_batches(
                4096, columns=[*dict.fromkeys(names)], use_threads=False
            ):
                # The name image.path also selects that field of a struct called image.
                columns = [x for x in batch.columns if not pyarrow.types.is_struct(x.type)]
                for cells in zip(*map(values, columns), strict=True):
                    own = [text(*each) for each in zip(names, cells, strict=True)]
                    yield (number := number + 1), own + ["its image"] * len(images)

    return [
        Sheet(
            [(0, [cell_text(name) for name in (*names, *images)])],
            rows_after,
            images={x: Embedded(path, functools.partial(_cells, path, x), folder) for x in images},
            classes=classes,
        )
    ]


def _opened(path: Path) -> Any:
    import pyarrow.parquet

    # With a buffer, a column is read page by page, and not a whole row group at once.
    return pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def _holds_images(file: Any, field: Any) -> bool:
    """A struct with `bytes`; or binary cells that are not text, which old writers stored so."""
    import pyarrow

    if pyarrow.types.is_struct(field.type):
        return bool(field.type.get_field_index("bytes") >= 0)
    if not (pyarrow.types.is_binary(field.type) or pyarrow.types.is_large_binary(field.type)):
        return False
    first = next(file.iter_batches(_IMAGES_AT_ONCE, columns=[field.name], use_threads=False), None)
    return first is not None and any(b"\0" in (x or b"") for x in first.column(0).to_pylist())


def _cells(path: Path, column: str) -> Iterator[Cell]:
    with _reading(path), _opened(path) as file:
        for batch in file.iter_batches(_IMAGES_AT_ONCE, columns=[column], use_threads=False):
            for cell in batch.column(0).to_pylist():
                yield (cell["bytes"] or cell.get("path")) if isinstance(cell, dict) else cell


def _bulky(file: Any) -> set[str]:
    """The columns whose cells are too long to be paths, labels or ids. They are never read."""
    import pyarrow

    metadata, sizes = file.metadata, collections.Counter[str]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
    found = set()
    for field in file.schema_arrow:
        size = sum(x for name, x in sizes.items() if f"{name}.".startswith(f"{field.name}."))
        if size > _LONGEST_CELL * metadata.num_rows + (1 << 16):
            found.add(field.name)
        elif size > _LONGEST_CELL and not pyarrow.types.is_struct(field.type):
            # A dictionary stores a long value once, however many rows have it.
            first = next(file.iter_batches(8, columns=[field.name], use_threads=False), None)
            if first is not None and first.nbytes > _LONGEST_CELL * len(
                first
            ) + size * pyarrow.types.is_dictionary(field.type):
                found.add(field.name)
    return found


def _require_modest(path: Path, metadata: Any, images: list[str], unread: set[str]) -> None:
    """The images are never held all at once, so only the other columns must fit in memory."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    chunks = [x for x in chunks if x.path_in_schema.partition(".")[0] not in unread]
    held = [x for x in chunks if x.path_in_schema.removesuffix(".bytes") not in images]
    require_small(path, sum(x.total_compressed_size for x in held))
    archives.require_modest(
        path, *(sum(x.total_uncompressed_size for x in each) for each in (chunks, held))
    )


def _class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """For each column of class numbers that the file's metadata has names for."""
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for column, feature in stated.get("info", {}).get("features", {}).items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        match feature:
            case {"_type": "ClassLabel", "names": [_, *_] as listed}:
                found[column] = distinct_names([cell_text(name) for name in listed])
    return found


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Arrow raises many kinds for a damaged file.
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None
