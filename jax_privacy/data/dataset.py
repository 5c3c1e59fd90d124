"""From the data settings to checked training and evaluation splits."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jax_privacy import console
from jax_privacy.data import copies, slices
from jax_privacy.data.images.decoding import Geometry
from jax_privacy.data.images.inspection import Inspection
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

    def rare_classes(self, fewest: int) -> list[str]:
        """The classes that occur in the data, but in fewer than `fewest` training records."""
        train, count = self.train, len(self.classes)
        pairs = np.unique(train.record_numbers * count + train.labels)
        records = np.bincount(pairs % count, minlength=count)
        used = np.union1d(self.listed.labels, (self.evaluation or train).labels)
        return [self.classes[label] for label in used if records[label] < fewest]


class Digests(NamedTuple):
    """`train` has a row for each image, and `evaluation` is in no order."""

    train: np.ndarray
    evaluation: np.ndarray


# `load`, or the same with a cache.
Loader = Callable[[DataSettings], Dataset]


def open_source(settings: DataSettings) -> Source:
    return registry.of(settings.name).read(settings)


def count_records(settings: DataSettings) -> int:
    """How many records training samples from, reading as little as will tell."""
    if sizes := registry.of(settings.name).known_sizes(settings):
        return slices.count(slices.select(settings.train_split, sizes, "data.train_split"))
    source = open_source(settings)
    selection = _training_selection(source, settings)
    groups = groups_in(source, selection)
    if groups is not None:
        return len(np.unique(groups))
    if _is_public(source, settings):
        return slices.count(selection)
    inspection = _inspection(source, settings)
    listed = Split.of(source, selection, inspection)
    inspection.report_problems()
    return len(_distinct(listed))


def load(settings: DataSettings) -> Dataset:
    """Reads every image once, so that nothing wrong with them can surface in mid-run."""
    source = open_source(settings)
    training = _training_selection(source, settings)
    scoring = _evaluation_selection(source, settings)
    public = _is_public(source, settings)
    if source.resembles_benchmark and not public and settings.public is None:
        console.warn(
            f"These files cannot be confirmed to be {settings.name}, so they are treated as "
            "private. If they are the benchmark, set data.public=true."
        )
    inspection = _inspection(source, settings)
    train = listed = Split.of(source, training, inspection)
    evaluation = Split.of(source, scoring, inspection) if scoring else None
    image_shape = inspection.conclude()
    if len(source.classes) < 2:
        raise UserError(f"The data has the classes {list(source.classes)}; it needs two or more.")
    if evaluation is not None and not public:
        evaluation = _apart_from(listed, evaluation, source)
    if merges_copies := not public and listed.groups is None:
        train = listed.taking(kept := _distinct(listed))
        copies.report_merged(listed.digests, kept, listed.name)
    elif not public and listed.groups is not None:
        copies.warn_if_groups_share(listed.digests, listed.groups, listed.name)
    is_declared = bool(settings.classes) or source.has_fixed_classes
    return Dataset(
        listed, train, evaluation, source.classes, image_shape, public, merges_copies, is_declared
    )


def is_at_hand(settings: DataSettings) -> bool:
    """Whether it can be read with no download."""
    return registry.of(settings.name).ships_with_package or bool(
        settings.path and Path(settings.path).expanduser().exists()
    )


def recognisable(settings: DataSettings, data: Dataset) -> Digests:
    """Two digests for each listed image, by which another run can recognise it.

    One is at this run's size and the other at the image's own, which takes a second reading.
    """
    source = open_source(settings)
    inspection = Inspection(Geometry(None, 3))

    def of(selection: slices.Selection) -> np.ndarray:
        found = [inspection.digests(source.parts[part].images, at) for part, at in selection]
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
    if len(split) < (total := sum(_sizes(source).values())):
        console.say(
            f"Scoring {len(split):,} of the data's {total:,} images, as data.eval_split says. If "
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
    return selection


def _inspection(source: Source, settings: DataSettings) -> Inspection:
    native = next(iter(source.parts.values())).images.channels
    return Inspection(Geometry(settings.size, settings.channels or native), list(source.problems))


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
