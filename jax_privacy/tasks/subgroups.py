"""The groups that scores are broken down by. Numbers and dates go in bands with fixed edges."""

import bisect
import collections
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

OTHERS = "(others)"
FEWEST_RECORDS = 10
_MOST_NUMBERS_NAMED = 10
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_YEAR = re.compile(r"((?:19|20)\d\d)(?:[-/]?[01]\d[-/]?[0-3]\d(?:[T ]\d\d:.*)?)?")
_YEAR_LAST = re.compile(r"\d\d?[./-]\d\d?[./-]((?:19|20)\d\d)")
_EDGES = (*range(0, 101, 10), 200, 500, 1000)
_DECADES = tuple(range(1920, 2041, 10))
_OF_NUMBERS = (
    "under 0",
    *(f"{low} to under {high}" for low, high in itertools.pairwise(_EDGES)),
    f"{_EDGES[-1]} and over",
)
_OF_YEARS = (f"before {_DECADES[0]}", *(f"{x}s" for x in _DECADES[:-1]), f"from {_DECADES[-1]}")
BANDS = (*_OF_NUMBERS, *_OF_YEARS)


def band(cell: str) -> str:
    """Or '', if it is neither a number nor a date."""
    if year := _YEAR.fullmatch(cell) or _YEAR_LAST.fullmatch(cell):
        return _OF_YEARS[bisect.bisect(_DECADES, int(year[1]))]
    if _NUMBER.fullmatch(cell):
        return _OF_NUMBERS[bisect.bisect(_EDGES, float(cell.replace(",", ".")))]
    return ""


def numbered(cells: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Each cell's place among the names, by itself or by its band; or else the place after them."""
    places = {name: at for at, name in enumerate(names)}
    found = {x: places.get(x, places.get(band(x), len(names))) for x in {*cells}}
    return np.array([found[cell] for cell in cells], int)


def for_the_owner(cells: np.ndarray, records: np.ndarray) -> dict[str, np.ndarray]:
    """A mask for each group. Small ones are merged, and left out if they are still small."""
    values = sorted({*cells} - {""})
    names = BANDS if sum(map(bool, map(band, values))) > _MOST_NUMBERS_NAMED else values
    places = numbered(cells, names)
    sizes = np.bincount(np.unique([places, records], axis=1)[0], minlength=len(names) + 1)
    places[sizes[places] < FEWEST_RECORDS] = len(names)
    masks = {[*names, OTHERS][at]: places == at for at in np.unique(places)}
    return {name: x for name, x in masks.items() if len({*records[x]}) >= FEWEST_RECORDS}


class Names(NamedTuple):
    """What a release would call a column's groups."""

    common: list[str]
    # While there are any, the names would show that someone is in the data.
    rare: list[str]


def for_a_release(cells: np.ndarray, records: np.ndarray) -> Names:
    """Two data sets that differ in one record, and have nothing `rare`, have the same names.

    A record counts for one value only, so between values and bands lies a case that is refused.
    """
    own: dict[object, str] = {}
    for record, cell in zip(records, cells, strict=True):
        own[record] = min(own.get(record, cell), cell)
    sizes = collections.Counter(own.values())
    common, rare = (
        sorted(x for x, size in sizes.items() if x and (size < FEWEST_RECORDS) == is_rare)
        for is_rare in (False, True)
    )
    numbers = [sum(map(bool, map(band, each))) for each in (common, rare)]
    if numbers[0] > _MOST_NUMBERS_NAMED or numbers[1] > 1:
        return Names(list(BANDS), [])
    return Names(common, rare)
