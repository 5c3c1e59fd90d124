"""What private data must not be like when a run begins, once its images have been read."""

from collections.abc import Iterator, Sequence

import numpy as np

from jax_privacy.data import ids, names
from jax_privacy.data.images import likeness
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.people import records
from jax_privacy.data.people.records import People
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError, choices, flag, listing

# Any two data sets that are both accepted, and differ in one record, then have the same classes.
FEWEST_RECORDS = 10


def refuse(doubts: Sequence[str]) -> None:
    """Before anything is spent: a budget that went on misread data cannot be had back."""
    if len(doubts) > 1:
        numbered = (f"{number}. {each}" for number, each in enumerate(doubts, 1))
        raise UserError("\n\n".join([f"Nothing was spent, for {len(doubts)} reasons.", *numbered]))
    if doubts:
        raise UserError(doubts[0])


def about_people(
    people: People, splits: Sequence[Split], inspection: Inspection, settings: DataSettings
) -> Iterator[str]:
    """One image under two ids; or, where nothing else shows people, images that look alike."""
    digests = np.concatenate([split.digests for split in splits])

    def name(position: int) -> str:
        first, *rest = splits
        return (
            first.name(position) if position < len(first) else rest[0].name(position - len(first))
        )

    if people.unit.name and not settings.shared_images:
        groups = np.concatenate([split.groups for split in splits if split.groups is not None])
        if len(shared := records.shared_by_groups(inspection.without_blanks(digests), groups)):
            yield choices(
                f"{len(shared):,} image(s) are also under another {people.unit.name}. A person "
                "with two ids is two records, and ε does not hold for them. Such as:"
                + listing([name(position) for position in shared[:3]]),
                (
                    "If ids that share an image are one person's",
                    flag("data.shared_images", records.SAME_PERSON),
                ),
                (
                    "If different people can have the same image",
                    flag("data.shared_images", records.DIFFERENT_PEOPLE),
                ),
            )
    elif people.unit.is_assumed and not (people.clues or people.doubts) and inspection.thumbnails:
        kept = np.sort(np.unique(digests, return_index=True)[1])
        kept = kept[[digest in inspection.thumbnails for digest in digests[kept]]]
        if pair := likeness.twins(np.array([inspection.thumbnails[x] for x in digests[kept]])):
            yield choices(
                "Many images look like edited copies or neighbouring slices of others, and could "
                "be both trained on and scored. Give a table with a column for the person, or a "
                f"data.group_pattern. Such as:{listing([name(kept[at]) for at in pair])}",
                records.EACH_IS_ANOTHER,
            )


def about_labels(
    classes: tuple[str, ...], are_declared: bool, train: Split, evaluation: Split | None
) -> Iterator[str]:
    """What must be true of any data set, whatever it was read from."""
    if not are_declared:
        yield from names.doubts_about_labels(classes)
    unseen = np.flatnonzero(train.class_sizes(len(classes))[0] == 0)
    if train.labels.ndim > 1:
        always = np.flatnonzero((train.labels != 0).all(axis=0) & (train.labels == 1).any(axis=0))
        if len(always):
            yield (
                "No training image has a no for these labels, so a model would learn to say yes "
                f"to everything. Leave them out:{listing([classes[at] for at in always], 10)}"
            )
    elif len(np.unique(train.labels)) < 2:
        yield f"Every training image is of the class {classes[train.labels[0]]!r}. Add others."
        return
    if are_declared or not len(unseen):
        return
    scored = evaluation.class_sizes(len(classes))[0] if evaluation else np.zeros(len(classes))
    if len(absent := [classes[at] for at in unseen if scored[at]]):
        yield (
            f"Only the evaluation split has these classes, so no model could get them right. "
            f"{names.IF_MEANT}{listing(absent, 10)}"
        )
    elif classes[unseen[0]].isdecimal():
        present = ",".join(np.delete(np.array(classes), unseen)[:1000])
        problem = (
            f"No image has the class {classes[unseen[0]]}, as if they were not counted from 0."
        )
        yield choices(problem, ("To use just those that occur", flag("data.classes", present)))


def about_classes(
    classes: tuple[str, ...], are_declared: bool, train: Split, everything: Sequence[Split]
) -> Iterator[str]:
    """A release names its classes with no noise, so none may be a person or a few people."""
    advice = "Give a folder for each class, or a table with a column of labels."
    if any(_labels_are_ids(split, classes) for split in everything):
        yield f"The classes are the records' own ids, which a release would publish. {advice}"
        return
    if are_declared:
        return
    if ids.look_like_ids(classes):
        yield (
            f"Classes such as {classes[0]!r} look like ids, which a release would publish. "
            f"{advice} If they really are the classes, list them in data.classes."
        )
        return
    count = len(classes)
    occurs = sum(split.class_sizes(count)[0] for split in everything) > 0
    rare = [
        classes[at]
        for at in np.flatnonzero(occurs & (train.class_sizes(count)[1] < FEWEST_RECORDS))
    ]
    if not rare:
        return
    problem = (
        f"These classes have fewer than {FEWEST_RECORDS} training records, so to name them would "
        f"show that someone in the data has them:{listing(rare, 10)}\n"
    )
    if 2 * len(rare) > count > FEWEST_RECORDS:
        yield f"{problem}Are they people? {advice} If not, list every class in data.classes."
        return
    listed = repr(classes) if any("," in x or x[0] in "([" for x in classes) else ",".join(classes)
    yield choices(
        f"{problem}Merge them into another class, or declare every class that it could have.",
        ("If you would have listed these without seeing the data", flag("data.classes", listed)),
    )


def _labels_are_ids(split: Split, classes: tuple[str, ...]) -> bool:
    if split.groups is None or split.labels.ndim > 1:
        return False
    named = np.array([ids.canonical(name) for name in classes], object)[split.labels]
    return bool(np.mean(named == [ids.canonical(each) for each in split.groups]) > 0.5)
