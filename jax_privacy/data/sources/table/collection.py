"""The tables in a folder: one for all the data, or one for each split, or Parquet's shards."""

import collections
import os
import re
from pathlib import Path

from jax_privacy import console
from jax_privacy.data.names import spaced
from jax_privacy.data.sources.files import TABLES
from jax_privacy.data.sources.source import PART_NAMES
from jax_privacy.errors import UserError, listing

# Deep enough for a copy in the Hugging Face cache: snapshots/REVISION/CONFIG/SPLIT/*.parquet.
_DEEPEST = 4
_SHARD = re.compile(r"-\d+-of-(\d+)")


def tables_in(folder: Path) -> list[Path]:
    """The Parquet files in it or below it, or failing those, the other tables."""
    found = []
    for place, inside, names in os.walk(folder):
        is_deepest = len(Path(place).relative_to(folder).parts) == _DEEPEST
        inside[:] = [] if is_deepest else [x for x in inside if x[0] not in "._"]
        found += [
            Path(place, name)
            for name in names
            if name.casefold().endswith(TABLES) and not name.startswith((".", "~$"))
        ]
    return sorted([x for x in found if x.suffix.casefold() == ".parquet"] or found)


def by_split(folder: Path) -> dict[Path, str]:
    """Each table that is to be read, with the split that its name or its folder gives, or ''."""
    splits = {table: split_of(table.relative_to(folder)) for table in tables_in(folder)}
    if not splits:
        raise UserError(f"{folder} holds no table. Set data.path to one, in CSV, Excel or Parquet.")
    taken = {table: split for table, split in splits.items() if split} or splits
    shards = collections.defaultdict(list)
    for table, split in taken.items():
        shards[split].append(table)
    homes = {x.parent.parent if x.parent.name.casefold() in PART_NAMES else x.parent for x in taken}
    if len(homes) > 1 or not all(map(_are_one_table, shards.values())):
        raise UserError(
            f"{folder} holds several tables, which are not the splits or shards of one. Set "
            f"data.path to the table or the folder to use:{_names(list(splits), folder)}"
        )
    for tables in shards.values():
        if (stated := _SHARD.search(tables[0].name)) and int(stated[1]) != len(tables):
            raise UserError(
                f"{tables[0]} is one of {int(stated[1]):,} shards, but the folder has "
                f"{len(tables):,}. Fetch the rest, or give one file as data.path."
            )
    if others := [table for table in splits if table not in taken]:
        console.say(f"These tables are in no split, so they are not read:{_names(others, folder)}")
    return taken


def split_of(table: Path) -> str:
    words = re.findall(r"[a-z]+", spaced(table.stem))
    for names in (words, [table.parent.name.casefold()]):
        if found := {PART_NAMES[name] for name in names if name in PART_NAMES}:
            return found.pop() if len(found) == 1 else ""
    return ""


def _are_one_table(tables: list[Path]) -> bool:
    """Shards differ only in a number, and perhaps in a hash."""
    patterns = {x.with_name(re.sub(r"[0-9a-f-]{8,}|\d+", "0", x.name)) for x in tables}
    return len(tables) == 1 or (len(patterns) == 1 and tables[0].suffix.casefold() == ".parquet")


def _names(tables: list[Path], folder: Path) -> str:
    return listing([str(table.relative_to(folder)) for table in tables], most=8)
