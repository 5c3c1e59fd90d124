"""Warnings about a spreadsheet that is valid, but probably not what its author meant."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from jax_privacy import console
from jax_privacy.errors import listing

_PERSON = re.compile(
    r"(patient|subject|person|participant|user|donor|case)[_-]?(id|uid|no|number)?|mrn|pid"
)
# A misspelt label is rare beside the right one, which tells it from a pair such as "type a/b".
_RARER_BY = 10


def warn_of_unused_ids(header: Sequence[str]) -> None:
    if column := next(filter(_PERSON.fullmatch, header), None):
        console.warn(
            f"The data has a column {column}, but ε is for one image. To protect all of a "
            f"person's images together, set data.group_column={column}."
        )


def warn_of_case_twins(names: Iterable[str], kind: str) -> None:
    alike = defaultdict(list)
    for name in sorted(set(names)):
        alike[name.casefold()].append(name)
    if twins := [" and ".join(map(repr, each)) for each in alike.values() if len(each) > 1]:
        console.warn(
            f"These {kind} differ only in case, and count as different:{listing(twins, 5)}"
        )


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
