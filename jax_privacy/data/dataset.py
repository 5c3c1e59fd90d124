"""From the data settings to checked training and evaluation splits."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jax_privacy import console
from jax_privacy.data import copies, slices
from jax_privacy.data.images.indexed import without_window
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.images.picture import Geometry
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import registry
from jax_privacy.data.sources.source import Source
from jax_privacy.data.split import Split, groups_in
from jax_privacy.errors import UserError, listing


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`listed` is the training split as it was given, and `train` the same with copies merged."""

    listed: Split
    train: Split
    evaluation: Split | None
    classes: tuple[str, ...]
    image_shape: tuple[int, ...]
    public: bool
    # False for public data, which keeps its published size, and for groups.
    merges_copies: bool
    classes_are_declared: bool
    # Signs that the data is being misread.
    doubts: tuple[str, ...]
    # The evaluation split, in words.
    evaluation_name: str = ""
    # It has a benchmark's name, but other sizes or content.
    differs_from_benchmark: bool = False

    def rare_classes(self, fewest: int) -> list[str]:
        """The classes that occur in the data, but in fewer than `fewest` training records."""
        count = len(self.classes)
        _, records = self.train.class_sizes(count)
        images = sum(
            split.class_sizes(count)[0] for split in (self.listed, self.evaluation or self.train)
        )
        return [self.classes[label] for label in np.flatnonzero((images > 0) & (records < fewest))]


class Digests(NamedTuple):
    """`train` has a row for each image, and `evaluation` is in no order."""

    train: np.ndarray
    evaluation: np.ndarray


# `load`, or the same with a cache.
Loader = Callable[[DataSettings], Dataset]


def open_source(settings: DataSettings) -> Source:
    source = registry.of(settings.name).read(settings)
    if any((part.groups is None) == bool(group_name(settings)) for part in source.parts.values()):
        raise UserError("The data's groups changed while it was being read. Run this again.")
    return source


def group_name(settings: DataSettings) -> str:
    """What the groups are called that are the records; or nothing, where each image is one."""
    reader = registry.of(settings.name)
    has_groups = reader.has_groups(settings)
    if settings.group_column and not (reader.has_columns or has_groups):
        raise UserError(
            f"data.group_column is {settings.group_column!r}, but the data has no groups. Give a "
            "table with data.name=csv, or arrays with groups."
        )
    name = settings.group_column or ("group" if has_groups else "")
    if name and "[" in settings.train_split + settings.eval_split:
        raise UserError(
            "With groups, a split cannot be a slice: it counts rows, so one group's images would "
            "move other groups' in and out. Use splits of the data's own, or data.holdout."
        )
    return name


def refuse_doubts(doubts: Sequence[str]) -> None:
    """Before anything is spent: a budget that went on misread data cannot be had back."""
    if doubts:
        raise UserError("\n".join(doubts))


def count_records(settings: DataSettings) -> int:
    """How many records training samples from, reading as little as will tell."""
    if sizes := registry.of(settings.name).known_sizes(settings):
        return slices.count(slices.select(settings.train_split, sizes, "data.train_split"))
    source = open_source(settings)
    refuse_doubts(source.doubts)
    selection = _training_selection(source, settings)
    groups = groups_in(source, selection)
    if groups is not None:
        return len(np.unique(groups))
    if _is_public(source, settings):
        return slices.count(selection)
    inspection = _inspection(source, settings)
    listed = Split.of(source, selection, inspection)
    inspection.report_problems()
    refuse_doubts(inspection.doubts())
    return len(_distinct(listed))


def load(settings: DataSettings) -> Dataset:
    """Reads every image once, so that nothing wrong with them can surface in mid-run.

    Doubts are left to the caller, so that a run which has already begun on the data can finish.
    """
    source = open_source(settings)
    try:
        return _load(source, settings)
    except UserError as error:
        # A doubt is often the cause of the error, and so is given first.
        raise UserError("\n".join([*source.doubts, str(error)])) from None


def _load(source: Source, settings: DataSettings) -> Dataset:
    training = _training_selection(source, settings)
    scoring = _evaluation_selection(source, settings)
    public = _is_public(source, settings)
    if source.resembles_benchmark and not public and settings.public is None:
        console.warn(
            f"These files cannot be confirmed to be {settings.name}, so they are treated as "
            "private. If they are the benchmark, set data.public=true."
        )
    inspection = _inspection(source, settings)
    train = listed = Split.of(source, training, inspection, settings.private_folder)
    evaluation = Split.of(source, scoring, inspection, settings.private_folder) if scoring else None
    image_shape = inspection.conclude()
    doubts = (*source.doubts, *inspection.doubts())
    if len(source.classes) < 2:
        raise UserError(
            f"The data has the classes {list(source.classes)}; it needs two or more. "
            "If that is a folder around the class folders, add it to data.path."
        )
    if evaluation is not None and not public:
        evaluation = _apart_from(listed, evaluation, source)
    if merges_copies := not public and listed.groups is None:
        train = listed.taking(kept := _distinct(listed))
        copies.report_merged(listed.digests, kept, listed.name)
    elif not public and listed.groups is not None:
        copies.warn_if_groups_share(listed.digests, listed.groups, listed.name)
    is_declared = bool(settings.classes) or source.has_fixed_classes
    return Dataset(
        listed,
        train,
        evaluation,
        source.classes,
        image_shape,
        public,
        merges_copies,
        is_declared,
        doubts,
        _evaluation_name(source, settings, scoring),
        source.differs_from_benchmark,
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
    source = open_source(settings)
    inspection = Inspection(Geometry(None, 3))

    def of(selection: slices.Selection) -> np.ndarray:
        found = [
            inspection.digests(without_window(source.parts[part].images), at)
            for part, at in selection
        ]
        return np.concatenate([np.zeros(0, "S16"), *found])

    train = np.stack([data.listed.digests, of(_training_selection(source, settings))], axis=1)
    if data.evaluation is None:
        return Digests(train, np.zeros(0, "S16"))
    own_size = of(_evaluation_selection(source, settings))
    if not data.public:  # Less those that `_apart_from` kept from being scored.
        own_size = np.setdiff1d(own_size, train)
    return Digests(train, np.concatenate([data.evaluation.digests, own_size]))


def load_evaluation(settings: DataSettings) -> tuple[Split, tuple[str, ...]]:
    """The evaluation split alone, and the classes that its labels count."""
    source = open_source(settings)
    selection = _evaluation_selection(source, settings)
    if not selection:
        raise UserError("There is nothing to score. Name a split in data.eval_split.")
    inspection = _inspection(source, settings)
    split = Split.of(source, selection, inspection)
    inspection.conclude()
    for doubt in (*source.doubts, *inspection.doubts()):
        console.warn(doubt)
    if len(split) < sum(_sizes(source).values()):
        console.say(
            f"Scoring only {len(split):,} of the data's images, as data.eval_split says. If "
            "it has no splits and was not trained on, data.holdout=1 scores them all."
        )
    return split, source.classes


def _is_public(source: Source, settings: DataSettings) -> bool:
    return source.is_benchmark if settings.public is None else settings.public


def _sizes(source: Source) -> dict[str, int]:
    return {name: len(part.labels) for name, part in source.parts.items()}


def _training_selection(source: Source, settings: DataSettings) -> slices.Selection:
    if "train" not in source.parts and source.problems:
        Inspection(Geometry(None, 3), list(source.problems)).conclude()
    return slices.select(settings.train_split, _sizes(source), "data.train_split")


def _evaluation_selection(source: Source, settings: DataSettings) -> slices.Selection:
    expression = settings.eval_split
    if expression == "auto":
        expression = next((name for name in ("test", "val") if name in source.parts), "none")
    if expression == "none":
        return []
    selection = slices.select(expression, _sizes(source), "data.eval_split")
    can_overlap = "train" in source.parts and not _is_public(source, settings)
    if can_overlap and slices.overlap(_training_selection(source, settings), selection):
        raise _overlap_error(f"data.eval_split is {expression!r}, which overlaps it.")
    return _half(source, selection, settings.eval_half) if settings.eval_half else selection


def _half(source: Source, selection: slices.Selection, which: int) -> slices.Selection:
    """Every other record, so that a list which is sorted by class gives two halves alike."""
    groups, count = groups_in(source, selection), slices.count(selection)
    records = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    if records.max() < 1:
        raise UserError("The evaluation split has only one record, so it cannot be halved.")
    ends = np.cumsum([len(indices) for _, indices in selection])
    taken = np.split(records % 2 == which - 1, ends[:-1])
    return [
        (part, at[kept]) for (part, at), kept in zip(selection, taken, strict=True) if kept.any()
    ]


def validation_and_test(settings: DataSettings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `data` settings for a split to choose a model on, and for another to score it on.

    Neither is cut from the training split, whose records would lose their guarantee.
    """
    source = open_source(settings)
    sizes, named = _sizes(source), settings.eval_split
    own = "val" if named == "auto" and "val" in sizes else named
    if "test" in sizes and own not in ("auto", "none"):
        others = [*_training_selection(source, settings), ("test", np.arange(sizes["test"]))]
        if not slices.overlap(slices.select(own, sizes, "data.eval_split"), others):
            return {"eval_split": own, "eval_half": 0}, {"eval_split": "test", "eval_half": 0}
    if not _evaluation_selection(source, settings):
        raise UserError("There is nothing to choose on. Set data.eval_split or data.holdout.")
    return {"eval_split": named, "eval_half": 1}, {"eval_split": named, "eval_half": 2}


def _inspection(source: Source, settings: DataSettings) -> Inspection:
    native = next(iter(source.parts.values())).images.channels
    return Inspection(settings.geometry(native), list(source.problems))


def _distinct(listed: Split) -> np.ndarray:
    kept = copies.distinct(listed.digests, listed.labels)
    if not len(kept):
        raise UserError("Every training image is identical to one that has another label.")
    return kept


def _apart_from(train: Split, evaluation: Split, source: Source) -> Split | None:
    if train.groups is not None and evaluation.groups is not None:
        shared = sorted({*train.groups} & {*evaluation.groups})
        if shared:
            raise _overlap_error(f"These groups are in both; keep each in one:{listing(shared)}")
    copied = np.isin(evaluation.digests, train.digests)
    if not copied.any():
        return evaluation
    # Where the user did not choose the splits, the overlap is not theirs to mend. But with groups,
    # which images are scored would then depend on what another person's record holds.
    if train.groups is not None or not (source.is_held_out or source.resembles_benchmark):
        names = [evaluation.name(position) for position in np.flatnonzero(copied).tolist()]
        raise _overlap_error(f"Remove these copies of training images:{listing(names)}")
    console.warn(f"Not scoring {copied.sum():,} evaluation images, which copy training images.")
    return None if copied.all() else evaluation.taking(np.flatnonzero(~copied))


def _overlap_error(detail: str) -> UserError:
    return UserError(
        "Evaluation data gets no privacy guarantee, so it must be apart from the training "
        f"split, unless data.public is true. {detail}"
    )
