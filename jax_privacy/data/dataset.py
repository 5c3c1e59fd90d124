"""From the data settings to checked training and evaluation splits."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jax_privacy import console
from jax_privacy.data import conventions, copies, doubts, ids, sides, slices
from jax_privacy.data.images.indexed import without_window
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.images.picture import Geometry
from jax_privacy.data.people import records
from jax_privacy.data.people.records import People, Unit
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import registry
from jax_privacy.data.sources.source import Source, with_slices
from jax_privacy.data.split import Split, groups_in
from jax_privacy.errors import UserError, choices


class ClassSize(NamedTuple):
    """In records."""

    name: str
    trained: int
    held_out: int


@dataclasses.dataclass(frozen=True)
class Overview:
    """What planning needs to know of the data."""

    # How many training records there are, or None if that was not asked.
    records: int | None
    public: bool
    unit: Unit
    # Signs that the data is being misread, or would leak. They stop a new run.
    doubts: tuple[str, ...] = ()
    # The same of its classes' names, which matter only in a run that promises privacy.
    class_doubts: tuple[str, ...] = ()
    # As `Source` has them.
    reading: str = ""
    name: str = ""
    # Only of private data that has been read.
    class_sizes: tuple[ClassSize, ...] = ()


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`listed` is the training split as it was given, and `train` the same with copies merged."""

    listed: Split
    train: Split
    evaluation: Split | None
    classes: tuple[str, ...]
    image_shape: tuple[int, ...]
    public: bool
    unit: Unit
    # False for public data, which keeps its published size, and for groups.
    merges_copies: bool
    classes_are_declared: bool
    doubts: tuple[str, ...]
    # The evaluation split, in words.
    evaluation_name: str = ""
    # It has a benchmark's name, but other sizes or content.
    differs_from_benchmark: bool = False
    # How many slices stand for each volume; or 0, for still images.
    slices: int = 0
    reading: str = ""
    name: str = ""

    @functools.cached_property
    def overview(self) -> Overview:
        count = int(self.train.record_numbers.max()) + 1
        splits = [self.listed] + ([self.evaluation] if self.evaluation else [])
        found = doubts.about_classes(self.classes, self.classes_are_declared, self.train, splits)
        told = Overview(count, self.public, self.unit, self.doubts, (), self.reading, self.name)
        if self.public:
            return told
        trained, held_out = (
            each.class_sizes(len(self.classes))[1].tolist() if each else [0] * len(self.classes)
            for each in (self.train, self.evaluation)
        )
        sizes = tuple(map(ClassSize, self.classes, trained, held_out))
        return dataclasses.replace(told, class_doubts=(*found,), class_sizes=sizes)


class Digests(NamedTuple):
    """`train` has a row for each image, and `evaluation` is in no order."""

    train: np.ndarray
    evaluation: np.ndarray


class _Opened(NamedTuple):
    """A source with its groups and its splits, whose images have yet to be read."""

    source: Source
    public: bool
    people: People
    # The same before any hold-out, in the order that `people` has.
    whole: Source

    def doubts(self, inspection: Inspection | None = None) -> tuple[str, ...]:
        """With an `inspection`, a question about people reads the images, to give whole answers."""
        found = (*self.source.doubts, *self.people.doubts)
        if not self.people.clues:
            return found
        digests = inspection and [
            inspection.telling_digests(x.images) for x in self.whole.parts.values()
        ]
        return (
            *found,
            records.question(self.people.clues, np.concatenate(digests) if digests else None),
        )


# `load`, or the same with a cache.
Loader = Callable[[DataSettings], Dataset]


def _open(settings: DataSettings) -> _Opened:
    whole = conventions.applied(registry.of(settings.name).read(settings), settings)
    if settings.report_by and not whole.has_columns:
        raise UserError("data.report_by names columns, but only a table has any.")
    public = whole.is_benchmark if settings.public is None else settings.public
    people = records.identify(whole, settings, public)
    if people.groups is not None:
        _require_groups_can_be_kept(settings, people.unit)
        whole = whole.with_groups(people.groups)
    return _Opened(sides.held_out(whole, settings.holdout), public, people, whole)


def _require_groups_can_be_kept(settings: DataSettings, unit: Unit) -> None:
    if "[" in settings.train_split + settings.eval_split:
        problem = (
            f"A record is {unit}. With groups, a split cannot be a slice: it counts rows, so one "
            "group's images would move other groups' in and out. Use splits of the data's own, or "
            "data.holdout."
        )
        is_found = (
            not (settings.group_column or settings.group_pattern) and unit.name != ids.UNNAMED
        )
        raise UserError(choices(problem, records.EACH_IS_ANOTHER) if is_found else problem)
    for column in settings.report_by:
        if ids.names_a_person(column) or column.casefold() == unit.name.casefold():
            raise UserError(
                f"data.report_by has {column}, whose ids the report would list. Drop it."
            )


def overview(settings: DataSettings, counts: bool = True) -> Overview:
    """Unless it `counts` private records, it reads no image, and has no doubts."""
    reader = registry.of(settings.name)
    if not (settings.named_column or settings.group_pattern) and (
        sizes := reader.known_sizes(settings)
    ):
        count = slices.count(slices.select(settings.train_split, sizes, "data.train_split"))
        return dataclasses.replace(as_stated(settings), records=count)
    if not (counts or is_at_hand(settings)):
        return as_stated(settings)
    opened = _open(settings)
    told = opened.source.reading, opened.source.name
    if not counts:
        return Overview(None, opened.public, opened.people.unit, (), (), *told)
    if not opened.public:
        return _loaded(opened, settings).overview
    selection = _training_selection(opened.source, settings)
    groups = groups_in(opened.source, selection)
    count = slices.count(selection) if groups is None else len(np.unique(groups))
    return Overview(count, True, opened.people.unit, opened.doubts(), (), *told)


def as_stated(settings: DataSettings) -> Overview:
    """What the settings say, for data that is not at hand."""
    reader = registry.of(settings.name)
    public = (
        reader.is_downloaded and not settings.path if settings.public is None else settings.public
    )
    unit = records.as_stated(settings, reader.has_groups(settings))
    if unit.is_assumed:
        unit = Unit("", "the data is public" if public else "the data has not been read yet")
    return Overview(None, public, unit)


def load(settings: DataSettings) -> Dataset:
    """Reads every image once, so that nothing wrong with them can surface in mid-run.

    Doubts are left to the caller, so that a run which has already begun on the data can finish.
    """
    return _loaded(_open(settings), settings)


def _loaded(opened: _Opened, settings: DataSettings) -> Dataset:
    found = list(opened.doubts())
    try:
        return _dataset(opened, settings, found)
    except UserError as error:
        # A doubt is often the cause of the error, and so is given first.
        raise UserError("\n".join([*found, str(error)])) from None


def _dataset(opened: _Opened, settings: DataSettings, found: list[str]) -> Dataset:
    """Keeps the doubts in `found` up to date as it learns more."""
    source, public, unit = opened.source, opened.public, opened.people.unit
    training = _training_selection(source, settings)
    scoring = _evaluation_selection(opened, settings)
    if source.resembles_benchmark and not public and settings.public is None:
        console.warn(
            f"These files cannot be confirmed to be {settings.name}, so they are treated as "
            "private. If they are the benchmark, set data.public=true."
        )
    may_mix, settings = settings.slices is not None, with_slices(source, settings)
    inspection = _inspection(source, settings)
    inspection.keeps_thumbnails = unit.is_assumed
    train = listed = Split.of(source, training, inspection, settings.private_folder)
    evaluation = Split.of(source, scoring, inspection, settings.private_folder) if scoring else None
    image_shape = inspection.conclude()
    if settings.slices:
        image_shape = (image_shape[0] // settings.slices, *image_shape[1:])
    found[:] = [
        *opened.doubts(_inspection(source, settings)),
        *inspection.doubts(settings.stretch, may_mix),
    ]
    if len(source.classes) < 2:
        raise UserError(
            f"The data has the classes {list(source.classes)}; it needs two or more. "
            "If that is a folder around the class folders, add it to data.path. "
            "If the labels are in a table, give the table's path instead."
        )
    are_declared = bool(settings.classes) or source.has_fixed_classes
    if not source.doubts:  # Or else these would only follow from them.
        found += doubts.about_labels(source.classes, are_declared, listed, evaluation)
    if not public:
        splits = [listed] + ([evaluation] if evaluation else [])
        found += sides.doubts(source)
        found += doubts.about_people(opened.people, splits, inspection, settings)
        evaluation = evaluation and sides.apart_from(listed, evaluation, source, unit)
    if merges_copies := not (public or unit.name) and settings.rules.merges_copies:
        train = listed.taking(kept := copies.distinct(listed.digests, listed.labels))
        copies.report_merged(listed.digests, kept, listed.name)
    of_volumes = f"{settings.slices} slice(s) of each volume" if settings.slices else ""
    return Dataset(
        listed,
        train,
        evaluation,
        source.classes,
        image_shape,
        public,
        unit,
        merges_copies,
        are_declared,
        tuple(found),
        _evaluation_name(source, settings, scoring),
        source.differs_from_benchmark,
        settings.slices or 0,
        ", ".join(filter(None, [source.reading, of_volumes])),
        source.name,
    )


def _evaluation_name(source: Source, settings: DataSettings, selection: slices.Selection) -> str:
    if not selection:
        return ""
    name = selection[0][0] if settings.eval_split == "auto" else settings.eval_split
    words = (
        "the held-out share of the data"
        if source.is_held_out and name == "test"
        else f"the {name} split"
    )
    return f"one half of {words}" if settings.eval_half else words


def is_at_hand(settings: DataSettings) -> bool:
    """Whether it can be read with no download."""
    return (
        settings.arrays is not None
        or registry.of(settings.name).ships_with_package
        or bool(settings.path and Path(settings.path).expanduser().exists())
    )


def recognisable(settings: DataSettings, data: Dataset) -> Digests:
    """Two digests for each listed image, by which another run can recognise it.

    One is at this run's size and the other at the image's own, which takes a second reading.
    """
    opened, inspection = _open(settings), Inspection(Geometry(None, 3, slices=data.slices))

    def of(selection: slices.Selection) -> np.ndarray:
        found = [
            inspection.digests(without_window(opened.source.parts[part].images), at)
            for part, at in selection
        ]
        return np.concatenate([np.zeros(0, "S16"), *found])

    own_size = of(_training_selection(opened.source, settings))
    train = np.stack([data.listed.digests, own_size], axis=1)
    if data.evaluation is None:
        return Digests(train, np.zeros(0, "S16"))
    own_size = of(_evaluation_selection(opened, settings))
    if not data.public:  # Less those that `sides.apart_from` kept from being scored.
        own_size = np.setdiff1d(own_size, train)
    return Digests(train, np.concatenate([data.evaluation.digests, own_size]))


class Scored(NamedTuple):
    split: Split
    # The classes that its labels count.
    classes: tuple[str, ...]
    # The data has no splits, and this is all of it.
    is_everything: bool


def load_evaluation(settings: DataSettings) -> Scored:
    """The evaluation split alone. Of data with no splits, that is all, unless one is named."""
    is_named = settings.eval_split != "auto" or bool(settings.eval_half)
    opened = _open(settings if is_named else dataclasses.replace(settings, holdout=1.0))
    selection = _evaluation_selection(opened, settings)
    if not selection:
        raise UserError("There is nothing to score. Name a split in data.eval_split.")
    inspection = _inspection(opened.source, settings)
    split = Split.of(opened.source, selection, inspection)
    inspection.conclude()
    doubts.refuse([*opened.doubts(), *inspection.doubts(settings.stretch)])
    return Scored(split, opened.source.classes, opened.source.is_held_out and not is_named)


def _sizes(source: Source) -> dict[str, int]:
    return {name: len(part.labels) for name, part in source.parts.items()}


def _training_selection(source: Source, settings: DataSettings) -> slices.Selection:
    if "train" not in source.parts and source.problems:
        Inspection(Geometry(None, 3), list(source.problems)).conclude()
    found = slices.select(settings.train_split, _sizes(source), "data.train_split")
    if not settings.shadow:
        return found
    return sides.of_a_shadow(
        source, found, _named_for_evaluation(source, settings), settings.shadow
    )


def _named_for_evaluation(source: Source, settings: DataSettings) -> slices.Selection:
    expression = settings.eval_split
    if expression == "auto":
        expression = next((name for name in ("test", "val") if name in source.parts), "none")
    if expression == "none":
        return []
    return slices.select(expression, _sizes(source), "data.eval_split")


def _evaluation_selection(opened: _Opened, settings: DataSettings) -> slices.Selection:
    source = opened.source
    if settings.shadow or not (selection := _named_for_evaluation(source, settings)):
        return []
    can_overlap = "train" in source.parts and not opened.public
    if can_overlap and slices.overlap(_training_selection(source, settings), selection):
        raise sides.overlap_error(f"data.eval_split is {settings.eval_split!r}, which overlaps it.")
    if not settings.eval_half:
        return selection
    by_position = opened.public or settings.rules.halves_by_position
    return sides.half(source, selection, settings.eval_half, by_position)


def validation_and_test(settings: DataSettings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `data` settings for a split to choose a model on, and for another to score it on.

    Neither is cut from the training split, whose records would lose their guarantee.
    """
    opened = _open(settings)
    sizes, named = _sizes(opened.source), settings.eval_split
    own = "val" if named == "auto" and "val" in sizes else named
    if "test" in sizes and own not in ("auto", "none"):
        others = [*_training_selection(opened.source, settings), ("test", np.arange(sizes["test"]))]
        if not slices.overlap(slices.select(own, sizes, "data.eval_split"), others):
            return {"eval_split": own, "eval_half": 0}, {"eval_split": "test", "eval_half": 0}
    if not _evaluation_selection(opened, settings):
        raise UserError("There is nothing to choose on. Set data.eval_split or data.holdout.")
    return {"eval_split": named, "eval_half": 1}, {"eval_split": named, "eval_half": 2}


def _inspection(source: Source, settings: DataSettings) -> Inspection:
    native = next(iter(source.parts.values())).images.channels
    return Inspection(settings.geometry(native), list(source.problems))
