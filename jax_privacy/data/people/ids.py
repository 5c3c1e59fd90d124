"""People's ids, and the names of the columns that hold them."""

import re
from collections.abc import Iterable

import numpy as np

from jax_privacy.data.sources import names

# What the records are called when they come from data.group_pattern, or with arrays.
BY_PATTERN, UNNAMED = "person", "group"
PERSON_WORDS = "patient|person|participant|subject|donor|mrn"

_NUMBERED = r"(id|uid|no|nr|num|number|code|key|name)"
_PLAIN = re.compile(
    rf"(.*_)?(({PERSON_WORDS}|user|customer|student|employee)s?_?{_NUMBERED}?s?"
    rf"|(pat|pt|subj|sub|nhs|medical_record)_?{_NUMBERED})|pid"
)
# Its values may be people, or parts of one person's data.
_UNCLEAR = re.compile(
    r"(.*_)?((case|lesion|study|exam|accession|slide|series|visit|encounter|admission|specimen"
    rf"|biopsy|scan|volume|video|session|group|owner|author|identity|individual)s?_?{_NUMBERED}?s?"
    r"|(study|series)_?instance_?uid|u?id|(sur|first_?|last_?|full_?)?name|dob|birth_?date"
    r"|date_of_birth)|(patient|pacient|paziente|proband|sujet).*"
)
# Its values describe a person or an image, and name nobody.
_DESCRIPTIVE = re.compile(
    r"(.*_)?(age|sex|gender|race|weight|height|size|position|orientation|status|class|label|category"
    r"|site|cent(er|re)|hospital|scanner|device|machine|camera|fold|batch|split|type)(_.*)?"
)
# Such as MRN00123, P-042, or a long run of hexadecimal digits.
_ID_SHAPED = re.compile(r"[^\W\d_]{1,12}[-_ ]?\d{3,}\w*|(?=.*[a-f])[\da-f-]{12,}|[\d.]{20,}", re.I)
_PLACEHOLDER = re.compile(r"[\W_]*|anon\w*|unknown|none|missing|removed|redacted", re.I)
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")


def _words(column: str) -> str:
    """patient_id for PatientID, `Patient ID` and `patient #`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).replace("#", " id")
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def names_a_person(column: str) -> bool:
    return bool(_PLAIN.fullmatch(_words(column)))


def may_name_a_person(column: str, cells: Iterable[str]) -> bool:
    """By its name, or by the shape of its values."""
    if names_a_person(column):
        return True
    if _DESCRIPTIVE.fullmatch(words := _words(column)):
        return False
    filled = [cell for cell in cells if cell]
    return bool(_UNCLEAR.fullmatch(words) or (filled and all(map(_ID_SHAPED.fullmatch, filled))))


def is_placeholder(cell: str) -> bool:
    """Whether it stands where an id is missing or was removed."""
    return names.is_missing(cell) or bool(_PLACEHOLDER.fullmatch(cell))


def canonical(written: str) -> str:
    """The same for ids that differ in case, or in the zeros that a spreadsheet drops."""
    return _LEADING_ZEROS.sub("", names.plain(written).casefold())


def one_spelling(written: np.ndarray, merges_twins: bool = True) -> np.ndarray:
    """Each id as the first of its person's spellings, which no other person can change."""
    spelling = names.one_spelling(written)
    if merges_twins:
        first = {canonical(name): name for name in sorted(spelling.values(), reverse=True)}
        spelling = {name: first[canonical(chosen)] for name, chosen in spelling.items()}
    return np.array([spelling[name] for name in written], object)


def look_like_ids(classes: tuple[str, ...]) -> bool:
    """Whether these names seem to be people's ids, and not those of classes."""
    if any(re.fullmatch(rf"({PERSON_WORDS})[-_ ]?\d+\w*", name, re.I) for name in classes):
        return True
    numbers = sorted(int(x) for x in classes if x.isascii() and x.isdigit() and len(x) < 20)
    if numbers == list(range(len(classes))):  # Classes are counted from 0, and patients are not.
        return False
    # WordNet's numbers, such as n01440764, are the names of ImageNet's classes.
    shaped = [x for x in classes if _ID_SHAPED.fullmatch(x) and not re.fullmatch(r"n\d{8}", x)]
    padded = [x for x in classes if re.fullmatch(r"0\d\d+|\d{5,}", x)]
    return len(classes) > 4 and 2 * (len(shaped) + len(padded)) > len(classes)
