"""Labels and ids as people and their programs write them."""

import collections
import contextlib
import datetime
import difflib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from jax_privacy.errors import choices, flag, listing

# Ends each doubt about the classes, since a list of them settles what was meant.
IF_MEANT = "If these really are the classes, list them in data.classes."

_MISSING = re.compile(
    r"#(N/A|NULL!|REF!|VALUE!|NAME\?|DIV/0!|NUM!)|N/?A|n/a|NaN|nan|NULL|null|<NA>|\\N"
)
_WHOLE_WITH_A_POINT = re.compile(r"(-?\d+)[.,]0+")
# As Python, and so pandas, writes a list into a cell.
LIST = re.compile(r"\[(.*)\]")
# A misspelt label is rare beside the right one, which tells it from a pair such as "type a/b".
_RARER_BY = 10
_SEPARATORS = ("|", ";", ",", "+", "/", "&", " and ", " ")


def cell_text(value: Any) -> str:
    """A typed cell, as a CSV file would hold it."""
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, datetime.date | datetime.time):
        value = value.isoformat()
    text = (
        unicodedata.normalize("NFC", str(value).replace("\0", "\ufffd"))
        .strip()
        .strip("\ufeff\u200b")
    )
    # ="007" is how spreadsheets are told to keep leading zeros.
    return text[2:-1] if len(text) > 2 and text.startswith('="') and text.endswith('"') else text


def from_disk(name: str) -> str:
    """A file's name as text. Names are in UTF-8 on disk, whatever the locale says."""
    with contextlib.suppress(UnicodeError):
        name = os.fsencode(name).decode()
    return unicodedata.normalize("NFC", name)


def is_missing(text: str) -> bool:
    """Whether it is what a spreadsheet, R, pandas or a database writes for no value."""
    return bool(_MISSING.fullmatch(text))


def plain(name: str) -> str:
    whole = _WHOLE_WITH_A_POINT.fullmatch(name)
    return whole[1] if whole else " ".join(name.split())


def one_spelling(written: Iterable[str], declared: Sequence[str] = ()) -> dict[str, str]:
    """The name to use for each. `1.0` joins `1`, and a no-break space joins a plain one.

    A name with no such twin stays as it is written.
    """
    twins = collections.defaultdict(set)
    for name in written:
        twins[plain(name)].add(name)
    chosen = {plain(name): name for name in declared}
    return {
        name: name if name in declared else chosen.get(key, key if len(each) > 1 else name)
        for key, each in twins.items()
        for name in each
    }


def doubts_about_labels(classes: Sequence[str]) -> list[str]:
    """For classes that were read from the labels, one to an image."""
    doubts = []
    if missing := [name for name in classes if is_missing(name)]:
        doubts.append(
            f"The label {missing[0]!r} looks like a missing value, and would be learned as a "
            f"class. Label those images, or remove them. {IF_MEANT}"
        )
    for separator in _SEPARATORS:
        if joined := _joined_labels(classes, separator):
            problem = (
                f"Labels such as {joined[0]!r} look like several in one, and each combination "
                f"would be a class. {IF_MEANT}"
            )
            fix = flag("data.label_separator", separator)
            doubts.append(choices(problem, ("If they are several, in a table's cell", fix)))
            break
    return doubts


def _joined_labels(classes: Sequence[str], separator: str) -> list[str]:
    parts = {name: [each.strip() for each in name.split(separator)] for name in classes}
    joined = [name for name in classes if len(parts[name]) > 1]
    if separator == "," and (lists := [name for name in joined if LIST.fullmatch(name)]):
        return lists
    if separator in ("|", ";"):
        # These are hardly ever part of a name, so one part that recurs is sign enough.
        uses = collections.Counter(part for each in parts.values() for part in set(each))
        return [name for name in joined if any(uses[part] > 1 for part in parts[name])]
    # Others are, as in "pickup truck". So every part must be a label too, in a tenth of the names.
    joined = [name for name in joined if all(part in parts for part in parts[name])]
    return joined if len(joined) > len(classes) // 10 else []


def case_twins(names: Iterable[str]) -> list[str]:
    alike = collections.defaultdict(list)
    for name in sorted(set(names)):
        alike[name.casefold()].append(name)
    return [" and ".join(map(repr, each)) for each in alike.values() if len(each) > 1]


def doubts_about_spelling(labels: Iterable[str]) -> list[str]:
    """From each image's labels."""
    counts = collections.Counter(labels)
    commonest = counts.most_common()
    suspects = case_twins(counts) + [
        f"{rare!r} and {common!r}"
        for rare, few in commonest[-200:]
        for common, many in commonest[:200]
        if many >= _RARER_BY * few and _is_slip(rare.casefold(), common.casefold())
    ]
    problem = "These labels look like one that is spelled in two ways, but would be two classes."
    return [f"{problem} Mend them. {IF_MEANT}{listing(suspects, 5)}"] if suspects else []


def _is_slip(first: str, second: str) -> bool:
    return (
        first != second
        and abs(len(first) - len(second)) <= 1
        and re.findall(r"\d+", first) == re.findall(r"\d+", second)
        and difflib.SequenceMatcher(None, first, second).ratio() >= 0.8
    )


def spaced(name: str) -> str:
    """In lower case, with a space where a capital began a word, as in trainLabels."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
