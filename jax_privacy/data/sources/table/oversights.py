"""Warnings about a spreadsheet that is valid, but probably not what its author meant."""

import difflib
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping

from jax_privacy import console
from jax_privacy.data.sources.source import PART_NAMES
from jax_privacy.data.sources.table.sheet import column_key
from jax_privacy.errors import listing

_PERSON = re.compile(
    r"(.*_)?(patient|subject|person|participant|user|donor|case)[_-]?(id|uid|no|number|name)?|mrn|pid"
)
# Such a column is a group only if its values repeat.
_ID = re.compile(
    r"(.*_)?u?id|lesion|study|exam|accession(_?number)?|slide|series|(lesion|study|exam|slide)u?id"
)
_SPLIT = re.compile(r"(.*_)?(split|subset|partition|fold)|set|is_(train|test|valid|val)")
# A misspelt label is rare beside the right one, which tells it from a pair such as "type a/b".
_RARER_BY = 10


def warn_of_unused_groups(unused: Mapping[str, list[str]], is_only_scored: bool) -> None:
    people = [name for name in unused if _PERSON.fullmatch(column_key(name))]
    ids = [
        name
        for name, cells in unused.items()
        if _ID.fullmatch(column_key(name)) and len(cells) > len({*cells}) > max(1, len(cells) // 50)
    ]
    if column := next(iter(people + ids), None):
        effect = (
            "the intervals take each image for a person, and may be too narrow. To mend that"
            if is_only_scored
            else "ε is for one image. To protect all of a person's images together"
        )
        console.warn(
            f"The data has a column {column}, but {effect}, set "
            f"data.group_column={shlex.quote(column)}."
        )


def warn_of_unused_splits(unused: Mapping[str, list[str]]) -> None:
    for column, cells in unused.items():
        has_split_names = all(cell.casefold() in PART_NAMES for cell in cells)
        if has_split_names or _SPLIT.fullmatch(column_key(column)):
            fix = "" if has_split_names else ", and fill it with train, val or test"
            console.warn(
                f"The column {column} looks like a split, but is not used, so images are held out "
                f"by data.holdout. To use it, set data.split_column={shlex.quote(column)}{fix}."
            )
            return


def warn_of_misspellings(labels: Iterable[str]) -> None:
    counts = Counter(labels).most_common()
    suspects = [
        f"{rare!r}, for {common!r}"
        for rare, few in counts[-200:]
        for common, many in counts[:200]
        if many >= _RARER_BY * few and _is_slip(rare.casefold(), common.casefold())
    ]
    if suspects:
        console.warn(f"These labels look misspelt, and each becomes a class:{listing(suspects, 5)}")


def _is_slip(first: str, second: str) -> bool:
    return (
        first != second
        and abs(len(first) - len(second)) <= 1
        and re.findall(r"\d+", first) == re.findall(r"\d+", second)
        and difflib.SequenceMatcher(None, first, second).ratio() >= 0.8
    )
