"""Deciding what a record is: by the user's word, by a column that names people, or by DICOM."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import scipy.sparse.csgraph

from jax_privacy.data import ids
from jax_privacy.data.images import decoding, dicom
from jax_privacy.data.images.indexed import EncodedImages, in_parallel
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.people import clues
from jax_privacy.data.people.clues import Clue
from jax_privacy.data.settings import NO_COLUMN, DataSettings
from jax_privacy.data.sources.source import Part, Source, with_slices
from jax_privacy.errors import UserError, choices, flag, listing

SAME_PERSON, DIFFERENT_PEOPLE = "same_person", "different_people"
EACH_IS_ANOTHER = "If each image is of a different person", flag("data.group_column", NO_COLUMN)
# A column called just `subject`, with fewer values than this, may be about something else.
_FEWEST_VALUES = 5


@dataclasses.dataclass(frozen=True)
class Unit:
    """What a record is, and how that is known."""

    # What the groups are called; or nothing, where each image is a record.
    name: str
    reason: str
    # The ids are in a column or an array, so their owner can mend them.
    is_listed: bool = False
    # Nothing shows who is who, and the user has not said.
    is_assumed: bool = False

    def __str__(self) -> str:
        what = f"all the images of one {self.name}" if self.name else "one image"
        return f"{what}, since {self.reason}"


@dataclasses.dataclass(frozen=True)
class People:
    """`groups` has an id for each image of a source, through its parts in order."""

    unit: Unit
    groups: np.ndarray | None = None
    doubts: tuple[str, ...] = ()
    # Where people are visible but unclear, the ways in which they might be told apart.
    clues: tuple[Clue, ...] = ()


def as_stated(settings: DataSettings, has_groups: bool) -> Unit:
    """What the settings alone say. `has_groups` is whether the data comes with its own."""
    column = settings.named_column
    if settings.group_pattern:
        return Unit(ids.BY_PATTERN, "data.group_pattern finds them in the paths")
    if column or has_groups:
        reason = "data.group_column says so" if column else "the data comes with groups"
        return Unit(column or ids.UNNAMED, reason, is_listed=True)
    if settings.group_column:
        return Unit("", "data.group_column says that each is of a different person")
    return Unit("", "nothing shows who is who", is_assumed=True)


def identify(source: Source, settings: DataSettings, is_public: bool) -> People:
    evidence = _Evidence(source)
    unit = as_stated(settings, evidence.groups is not None)
    if unit.name:
        found = _as_told(evidence, settings, unit)
        if not is_public:
            found = dataclasses.replace(found, doubts=tuple(_people_in_two_groups(evidence, found)))
    elif unit.is_assumed and is_public:
        found = People(Unit("", "the data is public"))
    else:
        found = _found(evidence, unit) if unit.is_assumed else People(unit)
    if found.groups is None:
        return found
    groups = ids.one_spelling(found.groups, settings.rules.merges_twin_ids)
    if settings.shared_images == SAME_PERSON:
        groups = _joined_by_images(groups, source, settings)
    doubts = (*found.doubts, *_missing_ids(groups, found.unit.name))
    return dataclasses.replace(found, groups=groups, doubts=doubts)


def question(found: tuple[Clue, ...], digests: np.ndarray | None = None) -> str:
    """Asks who is who. With the images' `digests`, each answer also has what it would then need."""
    answers = []
    for clue in found:
        flags = flag(clue.setting, clue.value)
        if digests is not None and len(shared_by_groups(digests, ids.one_spelling(clue.people))):
            flags += " " + flag("data.shared_images", SAME_PERSON)
        count = len({*map(ids.canonical, clue.people)})
        answers.append((f"If {clue.where} tell people apart, as {count:,} records", flags))
    return choices(
        "Several images seem to be of one person, who would be protected less than ε says, and "
        "could be both trained on and scored. Say who is who.",
        *answers,
        EACH_IS_ANOTHER,
    )


def shared_by_groups(digests: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The positions of images that an earlier group has too. An empty digest matches nothing."""
    _, firsts, owners = np.unique(digests, return_index=True, return_inverse=True)
    return np.flatnonzero((groups != groups[firsts][owners]) & (digests != b""))


@dataclasses.dataclass(frozen=True)
class _Evidence:
    """What a source shows of people, for each image through its parts in order."""

    source: Source

    @property
    def _parts(self) -> list[Part]:
        return list(self.source.parts.values())

    @functools.cached_property
    def groups(self) -> np.ndarray | None:
        own = [part.groups for part in self._parts if part.groups is not None]
        return np.concatenate(own) if own else None

    @functools.cached_property
    def columns(self) -> dict[str, np.ndarray]:
        def cells(part: Part, name: str) -> np.ndarray:
            return part.columns.get(name, np.full(len(part.labels), "", object))

        names = dict.fromkeys(name for part in self._parts for name in part.columns)
        return {name: np.concatenate([cells(x, name) for x in self._parts]) for name in names}

    @functools.cached_property
    def paths(self) -> list[str]:
        """Empty unless every image has one."""
        has_all = all(part.paths for part in self._parts)
        return [path for part in self._parts for path in part.paths] if has_all else []

    @functools.cached_property
    def cells(self) -> np.ndarray:
        """A number for each image, which those of one class in one split share."""
        rows = [
            np.column_stack([part.labels, np.full(len(part.labels), number)])
            for number, part in enumerate(self._parts)
        ]
        return np.unique(np.concatenate(rows), axis=0, return_inverse=True)[1].ravel()

    @functools.cached_property
    def headers(self) -> dict[str, np.ndarray]:
        """Each of `dicom.WHOSE` that some image fills in."""
        rows = [row for part in self._parts for row in _headers_of(part)]
        found = {
            name: np.array(["" if ids.is_placeholder(x[at]) else x[at] for x in rows], object)
            for at, name in enumerate(dicom.WHOSE)
        }
        return {name: values for name, values in found.items() if any(values)}

    def plainly_people(self) -> Iterator[Clue]:
        for name, values in self.columns.items():
            if ids.names_a_person(name):
                yield Clue(f"the values of {name}", "data.group_column", name, values)
        if dicom.PATIENT in self.headers and dicom.PATIENT not in self.columns:
            values = self.headers[dicom.PATIENT]
            yield Clue(f"DICOM's {dicom.PATIENT}s", "data.group_column", dicom.PATIENT, values)

    def all_plain(self) -> list[Clue]:
        """Those, and any such id as patient0042 in the paths."""
        return [*self.plainly_people(), *filter(None, [clues.by_person_word(self.paths)])]


def _headers_of(part: Part) -> Iterator[tuple[str, ...]]:
    images, everyone = part.images, np.arange(len(part.labels))
    if part.paths:
        return in_parallel(
            lambda at: dicom.whose(decoding.read_if_dicom, images.name(at)), everyone
        )
    # One format holds throughout a file of records, so the first image tells whether to read on.
    if isinstance(images, EncodedImages) and any(dicom.whose(images.content, 0)):
        return in_parallel(functools.partial(dicom.whose, images.content), everyone)
    return iter([dicom.NOBODYS] * len(everyone))


def _as_told(evidence: _Evidence, settings: DataSettings, unit: Unit) -> People:
    pattern, column = settings.group_pattern, settings.named_column
    if pattern:
        if not evidence.paths or evidence.groups is not None:
            raise UserError("data.group_pattern is set, but the data has no paths, or has groups.")
        groups = clues.matches(pattern, evidence.paths)
        if unmatched := [path for path, x in zip(evidence.paths, groups, strict=True) if not x]:
            raise UserError(
                f"data.group_pattern finds nobody in {len(unmatched):,} path(s). Its first group "
                f"must match in each:{listing(unmatched, 5)}"
            )
        return People(unit, groups)
    if evidence.groups is not None or column in evidence.columns:
        return People(unit, evidence.columns.get(column, evidence.groups))
    if column in dicom.WHOSE and column in evidence.headers:
        return People(dataclasses.replace(unit, is_listed=False), evidence.headers[column])
    raise UserError(
        f"data.group_column is {column!r}, but the data has no groups of that name. Give a table "
        "with data.name=csv, arrays with groups, or a data.group_pattern for ids in the paths."
    )


def _found(evidence: _Evidence, images: Unit) -> People:
    """With no word from the user. Which ids are used never depends on their values.

    The values can only get the run refused, so one person cannot change what a record is.
    """
    plain = list(evidence.plainly_people())
    listed = [each for each in plain if each.value in evidence.columns]
    in_columns = list(clues.in_columns(evidence.headers | evidence.columns, evidence.cells))
    if len(listed or plain) == 1 and _is_usable(chosen := (listed or plain)[0]):
        reason = "that column names a person" if listed else "DICOM's headers name the patient"
        rivals = [*evidence.all_plain(), *(in_columns if ids.names_a_role(chosen.value) else ())]
        if not any(_spans(each.people, chosen.people) for each in rivals if _is_telling(each)):
            return People(Unit(chosen.value, reason, is_listed=bool(listed)), chosen.people)
    others = in_columns
    if evidence.paths:
        others += clues.in_paths(evidence.paths, evidence.cells, evidence.source.has_class_folders)
    by_value = {each.value: each for each in (*plain, *others)}.values()
    if plain or others:
        images = Unit("", "it has yet to be said who is who", is_assumed=True)
    # Nothing is offered that would part the images of someone who is known.
    known = [each.people for each in plain if _is_telling(each) and not all(each.people)]
    usable = tuple(
        each
        for each in by_value
        if all(each.people) and len({*each.people}) > 1
        if not any(_spans(people, each.people) for people in known)
    )
    if not usable and (plain or others):
        where = (*plain, *others)[0].where
        problem = (
            f"{where[0].upper()}{where[1:]} may be people, but are missing, or mostly the same."
        )
        advice = "Fill them in, or list the images in a table with a column for the person."
        return People(images, doubts=(choices(f"{problem} {advice}", EACH_IS_ANOTHER),))
    return People(images, clues=usable)


def _is_usable(clue: Clue) -> bool:
    return all(clue.people) and _is_telling(clue)


def _is_telling(clue: Clue) -> bool:
    """Not so if an export has given most images the same id."""
    filled = clue.people[clue.people != ""]
    counts = np.unique(filled, return_counts=True)[1]
    is_few = len(counts) < min(_FEWEST_VALUES, len(filled) // 2) and "id" not in clue.value.lower()
    return bool(len(filled)) and counts.max() <= max(len(filled) / 2, 1) and not is_few


def _spans(people: np.ndarray, groups: np.ndarray) -> bool:
    """Whether some person has images in two groups."""
    pairs = {
        (ids.canonical(person), ids.canonical(group))
        for person, group in {*zip(people, groups, strict=True)}
        if not ids.is_placeholder(person)
    }
    return len({person for person, _ in pairs}) < len(pairs)


def _people_in_two_groups(evidence: _Evidence, told: People) -> Iterator[str]:
    """Groups of a study or a lesion, where the data also shows whose they are."""
    assert told.groups is not None
    if told.unit.name != ids.BY_PATTERN and ids.names_a_person(told.unit.name):
        return  # The user has chosen among the columns that may be people.
    for clue in evidence.all_plain() if told.unit.is_listed else evidence.plainly_people():
        # A user who shares groups with other users is someone who labelled them.
        is_bystander = ids.names_a_role(clue.value) and _spans(told.groups, clue.people)
        if _is_telling(clue) and _spans(clue.people, told.groups) and not is_bystander:
            (other,) = {"data.group_column", "data.group_pattern"} - {clue.setting}
            yield choices(
                f"By {clue.where}, one person can be in several groups by {told.unit.name}. ε "
                "would not hold for them, and they could be both trained on and scored.",
                (
                    "To make a record a person",
                    f"{flag(clue.setting, clue.value)} {flag(other, '')}",
                ),
            )
            return


def _missing_ids(groups: np.ndarray, name: str) -> Iterator[str]:
    for value in sorted(filter(ids.is_placeholder, {*groups})):
        yield (
            f"Some images have {value!r} for their {name}, which usually means that it is missing. "
            "They would be one group, apart from those people's other images. Fill it in."
        )


def _joined_by_images(groups: np.ndarray, source: Source, settings: DataSettings) -> np.ndarray:
    """Ids that share an image become the first of them."""
    settings = with_slices(source, settings)
    digests = np.concatenate(
        [
            Inspection(settings.geometry(x.images.channels)).telling_digests(x.images)
            for x in source.parts.values()
        ]
    )
    names, numbers = np.unique(groups, return_inverse=True)
    _, firsts, owners = np.unique(digests, return_index=True, return_inverse=True)
    shared = shared_by_groups(digests, groups)
    links = np.ones(len(shared)), (numbers[shared], numbers[firsts][owners][shared])
    graph = scipy.sparse.csr_array(links, shape=(len(names),) * 2)
    _, people = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return np.asarray(names[np.unique(people, return_index=True)[1]][people][numbers])
