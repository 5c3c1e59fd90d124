"""People's ids, and the names of the columns that hold them."""

import re
from collections.abc import Iterable

import numpy as np

from jax_privacy.data import names
from jax_privacy.data.names import spaced

# What the records are called when they come from data.group_pattern, or with arrays.
BY_PATTERN, UNNAMED = "person", "group"
PERSON_WORDS = "patient|person|participant|subject|donor|mrn"

_NUMBERED = r"(id|uid|no|nr|num|number|code|key|name|hash)"
_PLAIN = re.compile(
    rf"(.*_)?(({PERSON_WORDS})s?_?{_NUMBERED}?s?|(pat|pt|subj|sub|nhs|medical_record)_?{_NUMBERED})"
    r"|pid"
)
# Such a person may be the one in the image, or the one who labelled it.
_ROLE = re.compile(rf"(user|customer|student|employee)s?_?{_NUMBERED}?s?")
# Its values may be people, or parts of one person's data.
_UNCLEAR = re.compile(
    r"(.*_)?((case|lesion|study|exam|accession|slide|series|visit|encounter|admission|specimen"
    r"|biopsy|scan|volume|video|session|group|owner|author|identity|individual|user|chart)"
    rf"s?_?{_NUMBERED}?s?|(study|series)_?instance_?uid|u?id|(sur|first_?|last_?|full_?)name|dob"
    r"|birth_?date|date_of_birth)|name|[er]id|empi|(patient|pacient|paziente|proband|sujet|pseudo).*"
)
# Its values describe a person or an image, and name nobody.
_DESCRIPTIVE = re.compile(
    r"(.*_)?(age|sex|gender|race|weight|height|size|position|orientation|status|class|label|category"
    r"|site|cent(er|re)|hospital|scanner|device|machine|camera|fold|batch|split|type"
    r"|diagnosis|dx|finding|icd_?\d*|snomed|date|time)(_.*)?"
)
# Such as MRN00123, P-042, or a long run of hexadecimal digits.
_ID_SHAPED = re.compile(r"[^\W\d_]{1,12}[-_ ]?\d{3,}\w*|(?=.*[a-f])[\da-f-]{12,}|[\d.]{20,}", re.I)
# No measurement has so many digits, and a day has eight.
_LONG_NUMBER = re.compile(r"(?!(19|20)\d\d[01]\d[0-3]\d$)\d{6,}")
# With more values than this, a column such as hospital_id numbers patients and not hospitals.
_MOST_KINDS = 20
_NOT_WHO = re.compile(
    r"(class|label|category|snomed|slice|frame|instance|view|page)_.*|(.*_)?(size|bytes|time)"
)
# The last is of WordNet's numbers, such as n01440764, which name ImageNet's classes.
_CLASS_WORDS = re.compile(r"class|label|cat(egory)?|grade|stage|type|level|n", re.I)
_PLACEHOLDER = re.compile(r"[\W_]*|anon\w*|unknown|none|missing|removed|redacted|-(1|9+)", re.I)
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
# After a prefix of letters; or within a number so long that its parts cannot be taken for others.
_IDLE_MARK = re.compile(r"(?<=[^\W\d_])[-_ ](?=\d)")
_IN_PARTS = re.compile(r"(\d[- ]?){7,}")


def _words(column: str) -> str:
    """patient_id for PatientID, `Patient ID` and `patient #`."""
    return re.sub(r"[\W_]+", "_", spaced(column).replace("#", " id")).strip("_")


def names_a_person(column: str) -> bool:
    return bool(_PLAIN.fullmatch(_words(column))) or names_a_role(column)


def names_a_role(column: str) -> bool:
    return bool(_ROLE.fullmatch(_words(column)))


def may_name_a_person(column: str, cells: Iterable[str]) -> bool:
    """By its name, or by the shape of its values."""
    words, filled = _words(column), [cell for cell in cells if cell]
    if names_a_person(column):
        return True
    if not filled:
        return False
    is_numbered = bool(re.search(r"_(id|no|nr|num|number|hash)$", words))
    is_long = all(map(_LONG_NUMBER.fullmatch, filled))
    if len({*filled}) > _MOST_KINDS and (is_numbered or is_long) and not _NOT_WHO.fullmatch(words):
        return True
    if _DESCRIPTIVE.fullmatch(words):
        return False
    return bool(_UNCLEAR.fullmatch(words) or all(map(_ID_SHAPED.fullmatch, filled)))


def is_placeholder(cell: str) -> bool:
    """Whether it stands where an id is missing or was removed."""
    return names.is_missing(cell) or bool(_PLACEHOLDER.fullmatch(cell))


def canonical(written: str) -> str:
    """The same for ids that differ in case, in hyphens, or in leading zeros."""
    text = _IDLE_MARK.sub("", names.plain(written).casefold())
    return _LEADING_ZEROS.sub("", re.sub("[- ]", "", text) if _IN_PARTS.fullmatch(text) else text)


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
    # The longest number in each, and the words around it.
    numbers = [max(re.findall("[0-9]{1,18}", x), key=len, default="") for x in classes]
    words = {re.sub(r"[\W\d_]", "", x) for x in classes}
    if 2 * numbers.count("") >= len(classes) or all(map(_CLASS_WORDS.fullmatch, words)):
        return False
    if len(classes) <= 4:
        return min(map(len, numbers)) >= 6
    if max(int(x or 0) for x in numbers) > 2 * len(classes):
        return 2 * sum(len(x) >= 3 for x in numbers) > len(classes)
    # They are counted off: as classes are in 7 or 007.Auklet, or as people are in P07.
    is_padded = any(x.startswith("0") and len(x) > 1 for x in numbers)
    return len(words) == 1 and words != {""} and (is_padded or len(classes) > _MOST_KINDS)
