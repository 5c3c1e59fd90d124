"""Which side each record is on: training, validation or test. That depends on the record alone."""

import dataclasses

import numpy as np

from jax_privacy import console
from jax_privacy.data import slices
from jax_privacy.data.people.records import Unit
from jax_privacy.data.sources.source import Part, Source, stable_fraction
from jax_privacy.data.split import Split, groups_in
from jax_privacy.errors import UserError, choices, flag, listing


def held_out(source: Source, share: float) -> Source:
    """For a source that came with no splits: about that share of its records become `test`."""
    if not (source.is_held_out and share and source.parts):
        return source
    whole = source.parts["train"]
    is_test = _fractions(whole, np.arange(len(whole.labels)), "holdout") < share
    taken = {"train": np.flatnonzero(~is_test), "test": np.flatnonzero(is_test)}
    parts = {name: whole.taking(at, f"{name} share") for name, at in taken.items() if len(at)}
    return dataclasses.replace(source, parts=parts)


def doubts(source: Source) -> list[str]:
    """Whether a split exists decides what else is held out, and no one record may decide that."""
    return [
        f"The {name} split has a single record, which alone would decide what is scored. Remove "
        "it, or add more."
        for name, part in source.parts.items()
        if name != "train" and not source.is_held_out
        if len(part.labels if part.groups is None else {*part.groups}) == 1
    ]


def half(
    source: Source, selection: slices.Selection, which: int, by_position: bool
) -> slices.Selection:
    """Half 1 or 2 of the selection's records.

    `by_position` takes every other one, which gives even halves but lets one record move the rest.
    """
    if by_position:
        groups, count = groups_in(source, selection), slices.count(selection)
        records = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
        is_second = records % 2 == 1
    else:
        fractions = [_fractions(source.parts[part], at, "half") for part, at in selection]
        is_second = np.concatenate(fractions) < 0.5
    if is_second.all() or not is_second.any():
        raise UserError("The evaluation split has too few records to be halved.")
    ends = np.cumsum([len(indices) for _, indices in selection])
    taken = np.split(is_second == (which == 2), ends[:-1])
    return [
        (part, at[kept]) for (part, at), kept in zip(selection, taken, strict=True) if kept.any()
    ]


def of_a_shadow(
    source: Source, trained: slices.Selection, unseen: slices.Selection, number: int
) -> slices.Selection:
    """What a shadow model trains on: about as many records as were `trained` on.

    Equally many of both sides are in play, and shadows 1 and 2, 3 and 4 and so on share those out.
    """
    if not unseen or slices.overlap(trained, unseen):
        raise UserError("A shadow model needs an evaluation split that is apart from training.")
    ratio, found = slices.count(unseen) / slices.count(trained), []
    for selection, share, is_usual in ((trained, ratio, True), (unseen, 1 / ratio, False)):
        for name, at in selection:
            is_in_play = _fractions(source.parts[name], at, "in play") < share
            coins = _fractions(source.parts[name], at, f"shadows {(number - 1) // 2}") < 0.5
            found.append((name, at[np.where(is_in_play, coins == number % 2, is_usual)]))
    return [(name, at) for name, at in found if len(at)]


def _fractions(part: Part, indices: np.ndarray, purpose: str) -> np.ndarray:
    keys = map(part.key, indices.tolist()) if part.groups is None else part.groups[indices]
    return np.array([stable_fraction(key, purpose) for key in keys])


def apart_from(train: Split, evaluation: Split, source: Source, unit: Unit) -> Split | None:
    """The evaluation split, less the records that are trained on."""
    if train.groups is not None and evaluation.groups is not None:
        trained = {*train.groups}
        is_trained = np.array([each in trained for each in evaluation.groups])
        if unit.is_listed and is_trained.any():
            shared = listing(sorted({*evaluation.groups[is_trained]}))
            problem = f"These groups are in both; keep each in one:{shared}"
            fix = "To hold groups out afresh", flag("data.split_column", "")
            raise overlap_error(choices(problem, fix) if source.has_columns else problem)
        reason = "whose people are also in the training split"
    else:
        is_trained = np.isin(evaluation.digests, train.digests)
        # Where the user did not choose the splits, the overlap is not theirs to mend.
        if is_trained.any() and not (source.is_held_out or source.resembles_benchmark):
            names = [evaluation.name(position) for position in np.flatnonzero(is_trained).tolist()]
            raise overlap_error(f"Remove these copies of training images:{listing(names)}")
        reason = "which copy training images"
    if is_trained.any():
        console.say(f"Not scoring {is_trained.sum():,} evaluation images, {reason}.")
    return None if is_trained.all() else evaluation.taking(np.flatnonzero(~is_trained))


def without(split: Split, used: Split) -> Split | None:
    """Less the records that are also in `used`."""
    taken = {*used.record_ids}
    kept = np.flatnonzero([each not in taken for each in split.record_ids])
    return split.taking(kept) if len(kept) else None


def overlap_error(detail: str) -> UserError:
    return UserError(
        "Exact scores have no privacy guarantee, so evaluation data must be apart from the "
        f"training split, unless data.public is true. {detail}"
    )
