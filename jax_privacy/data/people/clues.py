"""Signs, in columns and in paths, that several images are of one person."""

import collections
import dataclasses
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from jax_privacy.data import ids

# With fewer repeated values than this, a part of a name is more likely a batch or a source.
_FEWEST_PEOPLE = 5
_LEAST_SHARE_REPEATED = 0.02
# The blood cells of Acevedo et al. have 13 words before their numbers, in 8 classes.
_FEWEST_NAMES, _NAMES_FOR_A_CLASS = 20, 4
_TO_THE_FIRST_NUMBER = r"([^/]*?[0-9]+)[^/]*$"
_TO_THE_LAST_NUMBER = r"([^/]*?)(?:[-_ ]?[0-9]+)?(?:[.]\w+)?$"
_DAY = r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]?\d[-_.][0-3]?\d[-_.](19|20)\d\d"
# With any time that follows it.
_DATE = re.compile(rf"(?<!\d)(({_DAY})([-_ T]\d\d[-_.:]?\d\d[-_.:]?\d\d)?|199\d|20[0-3]\d)(?!\d)")
_BEFORE_A_SUFFIX = r"([^/]*?[0-9]{3,})[A-Za-z]{1,4}(?:[.]\w+)?$"
_WORDS_TRIED = 6
# Labels agree within a value beyond chance, if chance would have mixed this many values' labels.
_FEWEST_MIXED_BY_CHANCE = 5
_SHARD = re.compile(r".*(images?|imgs?|part|batch|shard|fold|set|chunk|data)[-_ ]?\d+", re.I)


@dataclasses.dataclass(frozen=True)
class Clue:
    """One way in which the images may belong to people, and the setting that would take it."""

    where: str
    setting: str
    value: str
    # For each image.
    people: np.ndarray


def matches(pattern: str, paths: Sequence[str]) -> np.ndarray:
    """The pattern's first group in each path, or '' where it has none."""
    found = map(re.compile(pattern).search, paths)
    return np.array([(each and each[1]) or "" for each in found], object)


def repeats(people: np.ndarray) -> bool:
    named = [each for each in people if each]
    return len({*named}) < len(named)


def in_columns(columns: Mapping[str, np.ndarray], cells: np.ndarray) -> Iterator[Clue]:
    """`cells` has a number for each image, shared by those of one class in one split."""
    for name, values in columns.items():
        is_varied = len({*values}) >= _FEWEST_PEOPLE and not _follows_the_classes(values, cells)
        if is_varied and repeats(values) and ids.may_name_a_person(name, values):
            yield Clue(f"the values of {name}", "data.group_column", name, values)


def by_person_word(paths: Sequence[str]) -> Clue | None:
    """An id such as patient0042, somewhere in every path."""
    word = re.compile(rf"(?<![a-z])({ids.PERSON_WORDS})(?=[-_ ]?\d)", re.I)
    found = [word.search(path) for path in paths]
    if not (paths and all(found)):
        return None
    pattern = rf"((?:{'|'.join(sorted({x[1] for x in found if x}))})[-_ ]?[0-9]+)"
    return Clue("ids in the paths", "data.group_pattern", pattern, matches(pattern, paths))


def in_paths(paths: Sequence[str], cells: np.ndarray, has_class_folders: bool) -> list[Clue]:
    """The likeliest first."""
    if (clue := by_person_word(paths)) and repeats(clue.people):
        return [clue]
    folders = list(_in_folders(paths, cells, 2 if has_class_folders else _FEWEST_PEOPLE))
    # Of nested folders, a few large ones are more likely sites than people.
    folders.sort(key=lambda each: len({*each.people}) < _FEWEST_PEOPLE)
    named = list(_in_file_names(paths, cells))
    # A person's images tend to share a label, as a site's or a view's do not.
    telling = [x for x in (*named, *_in_words(paths, cells)) if _share_labels(x.people, cells)]
    coarsest = min(telling, key=lambda each: len({*each.people}), default=None)
    return [*folders[:2], *([coarsest] if coarsest else named[:1])]


def _in_words(paths: Sequence[str], cells: np.ndarray) -> Iterator[Clue]:
    """An id anywhere in every file's name, even where whole names repeat in other folders."""
    word, gap = "[^-/_. ]+", "[-_. ]+"
    patterns = [rf"(?:^|/)(?:{word}{gap}){{{n}}}({word})[^/]*$" for n in range(_WORDS_TRIED)]
    for pattern in (*patterns, _BEFORE_A_SUFFIX):
        people = matches(pattern, paths)
        is_id = all(len(x) > 2 for x in people) and _mostly(re.search("[0-9]", x) for x in people)
        if is_id and not _ends_in_a_date(pattern, paths):
            sizes = collections.Counter(people)
            shared = np.array([sizes[x] > 1 for x in people])
            if shared.mean() >= _LEAST_SHARE_REPEATED and not _follows_the_classes(people, cells):
                first, second, *_ = np.array(paths, object)[people == people[shared][0]]
                yield Clue(
                    f"names such as {first} and {second}", "data.group_pattern", pattern, people
                )


def _mostly(signs: Iterable[object]) -> bool:
    return bool(np.mean([bool(each) for each in signs]) > 0.5)


def _ends_in_a_date(pattern: str, paths: Sequence[str]) -> bool:
    """Whether what it takes for a person is mostly the day or the time of a photograph."""
    ends = (found.end(1) if (found := re.search(pattern, path)) else 0 for path in paths)
    return _mostly(
        any(date.start() < end <= date.end() for date in _DATE.finditer(path))
        for path, end in zip(paths, ends, strict=True)
    )


def _share_labels(people: np.ndarray, cells: np.ndarray) -> bool:
    """Whether images with the same value are in one class and split, far more than by chance."""
    _, owners, sizes = np.unique(people, return_inverse=True, return_counts=True)
    kinds = np.bincount(np.unique(np.stack([owners, cells]), axis=1)[0])
    shares = np.bincount(cells) / len(cells)
    by_chance = sum(
        count * (1 - (shares**size).sum()) for size, count in collections.Counter(sizes).items()
    )
    return bool(by_chance >= _FEWEST_MIXED_BY_CHANCE and (kinds > 1).sum() <= by_chance / 4)


def _in_folders(paths: Sequence[str], cells: np.ndarray, fewest: int) -> Iterator[Clue]:
    split = [path.split("/") for path in paths]
    for level in range(max(map(len, split)) - 1):
        folders = np.array([x[level] if level < len(x) - 1 else "" for x in split], object)
        named = {*folders} - {""}
        is_storage = fewest > 2 and all(map(_SHARD.fullmatch, named))
        if len(named) < fewest or is_storage or not repeats(folders):
            continue
        if not _follows_the_classes(folders[folders != ""], cells[folders != ""]):
            # An image that lies higher up is then a person of its own.
            pattern = rf"^(?:[^/]*/){{0,{level}}}([^/]+)"
            where = f"folders such as {min(named)!r}"
            yield Clue(where, "data.group_pattern", pattern, matches(pattern, paths))


def _in_file_names(paths: Sequence[str], cells: np.ndarray) -> Iterator[Clue]:
    """The start of a name, up to its first or second number, or up to its last."""
    stems = [posixpath.splitext(posixpath.basename(path))[0] for path in paths]
    start = "|".join([*_numbered_words(stems), "(?<![A-Za-z0-9])"])
    number = rf"(?:{start})[0-9]+(?![A-Za-z0-9]{{2}})"  # Not a part of a word, or of a hash.
    # In each, a name that lacks such a part is a person of its own.
    for pattern in (
        rf"([^/]*?(?:{number}|$))[^/]*$",
        rf"([^/]*?(?:{number}[^/]*?{number}|$))[^/]*$",
    ):
        if _ends_in_a_date(pattern, paths):
            return
        people = matches(pattern, paths)
        if example := _shared_start(people, stems, cells, _FEWEST_PEOPLE):
            is_simple = (matches(_TO_THE_FIRST_NUMBER, paths) == people).all()
            yield Clue(
                example,
                "data.group_pattern",
                _TO_THE_FIRST_NUMBER if is_simple else pattern,
                people,
            )
    people = matches(_TO_THE_LAST_NUMBER, paths)
    fewest = max(_FEWEST_NAMES, _NAMES_FOR_A_CLASS * len({*cells}))
    if _each_counts_its_own(people, stems) and (
        example := _shared_start(people, stems, cells, fewest)
    ):
        yield Clue(example, "data.group_pattern", _TO_THE_LAST_NUMBER, people)


def _each_counts_its_own(people: np.ndarray, stems: list[str]) -> bool:
    """As in smith_1 and smith_2, and unlike a search term before a picture's serial number."""
    sizes = collections.Counter(people)
    numbers = (re.search(r"[0-9]{1,9}$", stem) for stem in stems)
    own = [
        x is not None and int(x[0]) <= sizes[person]
        for person, x in zip(people, numbers, strict=True)
    ]
    return bool(np.mean(own) > 0.75)


def _numbered_words(stems: list[str]) -> list[str]:
    """Those that many different numbers follow directly, as `person` in person7."""
    numbers = collections.defaultdict(set)
    for stem in stems:
        for word, number in re.findall(r"(?<![A-Za-z0-9])([A-Za-z]+)([0-9]+)(?![A-Za-z]{2})", stem):
            numbers[word].add(number)
    commonest = sorted(numbers, key=lambda word: (-len(numbers[word]), word))[:4]
    return sorted(word for word in commonest if len(numbers[word]) >= _FEWEST_PEOPLE)


def _shared_start(people: np.ndarray, stems: list[str], cells: np.ndarray, fewest: int) -> str:
    """In words, two names that are one person's, if enough are; or nothing."""
    # The same name in two folders is no sign, since cameras and scripts count from 1 in each.
    names = collections.defaultdict(set)
    for person, stem in zip(people, stems, strict=True):
        if not any(date.start() < len(person) <= date.end() for date in _DATE.finditer(stem)):
            names[person].add(stem)
    shared = {person: own for person, own in names.items() if len(own) > 1}
    is_shared = np.array([person in shared for person in people])
    is_plain = any(re.search(rf"({ids.PERSON_WORDS})[-_ ]?\d", x, re.I) for x in shared)
    is_common = len(shared) >= fewest and is_shared.mean() >= _LEAST_SHARE_REPEATED
    if not (is_plain or is_common) or _follows_the_classes(people[is_shared], cells[is_shared]):
        return ""
    most = max(shared, key=lambda person: len(shared[person]))
    first, second, *_ = sorted(shared[most])
    return f"file names such as {first} and {second}"


def _follows_the_classes(values: np.ndarray, cells: np.ndarray) -> bool:
    """Whether the images of a class in a split all have the same value."""
    return len({*zip(values, cells, strict=True)}) == len({*cells})
