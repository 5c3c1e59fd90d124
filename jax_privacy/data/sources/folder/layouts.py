"""Layouts in which the folders that would be taken for classes are something else.

Paths are relative to data.path, and a class folder lies `depth` folders down in them.
"""

import collections
import posixpath
import re
import unicodedata
from collections.abc import Iterable

from jax_privacy.data import names
from jax_privacy.data.names import spaced

_TRAINING = re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])")
_SCORING = re.compile(
    r"(?<![a-z])(test(ing)?|val(id(ation)?)?|dev|eval|holdout)(set|data)?(?![a-z])"
)
_PICTURES = re.compile(r"images?|imgs?|originals?")
_MASKS = re.compile(r"masks?|labels?|annotations?|segmentations?|ground.?truths?|gt")
_MASK_FILE = re.compile(r"(.+?)[_ -](mask|seg|segmentation|gt)(_\d+)?")
_USE_A_TABLE = "list the images in a table (data.name=csv)"


def doubts(parts: dict[str, list[str]], depth: int, classes_are_declared: bool) -> list[str]:
    """At most one, since the others often follow from it."""
    parts = {name: [unicodedata.normalize("NFC", x) for x in each] for name, each in parts.items()}
    classes = {part: {path.split("/")[depth] for path in paths} for part, paths in parts.items()}
    everything = sorted(set().union(*classes.values()))
    paths = [path for each in parts.values() for path in each]
    if classes_are_declared:  # That settles the classes, but not what else their folders hold.
        subfolders = {subfolder for _, subfolder in _subfolders(paths, depth)}
        in_folders = _same_subfolders(paths, depth) if _any_is(_MASKS, [*subfolders]) else ""
        masks = in_folders or _masks_beside_images(paths)
        return [masks] if masks else []
    found = (
        (depth == 0 and _splits_as_classes(everything))
        or _case_twins(everything)
        or _masks_as_a_class(everything)
        or _same_subfolders(paths, depth)
        or _never_trained(classes)
        or _masks_beside_images(paths)
    )
    return [f"{found} {names.IF_MEANT}"] if found else []


def _splits_as_classes(classes: list[str]) -> str:
    if not _look_like_splits(classes):
        return ""
    return (
        f"The folders {_some(classes)} look like splits, but would be taken for classes. Name "
        "them train, val and test, with the class folders directly inside."
    )


def _case_twins(classes: list[str]) -> str:
    twins = names.case_twins(classes)
    return (
        f"The class folders {twins[0]} differ only in case, and would be two classes. Rename one."
        if twins
        else ""
    )


def _masks_as_a_class(classes: list[str]) -> str:
    if not (_any_is(_PICTURES, classes) and _any_is(_MASKS, classes)):
        return ""
    return (
        f"The folders {_some(classes)} look like images and their masks, but would be taken for "
        f"classes. Put the images in a folder for each class, or {_USE_A_TABLE}."
    )


def _same_subfolders(paths: list[str], depth: int) -> str:
    holders, sizes = collections.defaultdict(set), collections.Counter[str]()
    for top, subfolder in _subfolders(paths, depth):
        holders[subfolder.casefold()].add(top)
        sizes[subfolder.casefold()] += 1
    shared = sorted(name for name, tops in holders.items() if len(tops) > 1)
    if len(shared) < 2 or 2 * sum(sizes[name] for name in shared) <= len(paths):
        return ""
    tops = sorted({path.split("/")[depth] for path in paths})
    start = (
        f"The folders {_some(tops)} would be the classes, but they hold the same subfolders, "
        f"{_some(shared)}."
    )
    if _look_like_splits(shared):
        return (
            f"{start} Put train and test above the classes, or {_USE_A_TABLE} with a split column."
        )
    if _any_is(_MASKS, shared):
        return f"{start} Masks would be learned as images. Remove them, or {_USE_A_TABLE}."
    return (
        f"{start} If those are the classes, and these are patients, their ids would be released. "
        f"Then {_USE_A_TABLE}, with the patient in data.group_column."
    )


def _never_trained(classes: dict[str, set[str]]) -> str:
    """Such as the one folder that holds a competition's unlabelled images."""
    trained = classes.get("train")
    for part, own in classes.items():
        if trained and (unseen := sorted(own - trained)):
            return (
                f"{part} has the class folder(s) {_some(unseen)}, which train lacks, so no model "
                f"could get them right. If {part} is not labelled, move it out of data.path."
            )
    return ""


def _masks_beside_images(paths: list[str]) -> str:
    stems = {posixpath.splitext(path.casefold().removesuffix(".gz"))[0]: path for path in paths}
    masks = [
        path
        for stem, path in stems.items()
        if (mask := _MASK_FILE.fullmatch(stem)) and mask[1] in stems
    ]
    if not masks:
        return ""
    return (
        f"{len(masks):,} files, such as {masks[0]}, look like masks of other images, and would be "
        f"learned as images. Remove them, or {_USE_A_TABLE}."
    )


def _subfolders(paths: list[str], depth: int) -> Iterable[tuple[str, str]]:
    """The class folder and the folder directly in it, for each image that has one."""
    for path in paths:
        top, *below = path.split("/")[depth:]
        if len(below) > 1:
            yield top, below[0]


def _look_like_splits(folders: list[str]) -> bool:
    words = list(map(spaced, folders))
    splits = [each for each in words if _TRAINING.search(each) or _SCORING.search(each)]
    has_both = any(map(_TRAINING.search, splits)) and any(map(_SCORING.search, splits))
    return has_both and 2 * len(splits) >= len(folders)


def _any_is(pattern: re.Pattern[str], folders: list[str]) -> bool:
    return any(pattern.fullmatch(name.casefold()) for name in folders)


def _some(folders: list[str]) -> str:
    return ", ".join(map(repr, folders[:4])) + (" …" if len(folders) > 4 else "")
