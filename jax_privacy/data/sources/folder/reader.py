"""Images in one folder per class, with or without train/, val/ and test/ above them."""

import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jax_privacy import console
from jax_privacy.data import names as spelling
from jax_privacy.data.images.decoding import EXTENSIONS
from jax_privacy.data.images.indexed import EncodedImages
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import files
from jax_privacy.data.sources.folder import layouts
from jax_privacy.data.sources.source import (
    PART_NAMES,
    Part,
    Reader,
    Source,
    named_classes,
    stable_fraction,
)
from jax_privacy.errors import UserError, choices, flag, listing

_LAYOUT = "a folder that holds train/<class>/* and test/<class>/*, or just <class>/*"


def read(settings: DataSettings) -> Source:
    root = settings.existing_path(_LAYOUT)
    if not root.is_dir():
        raise UserError(f"data.path is {settings.path!r}, a file. Set it to {_LAYOUT}.")
    problems: list[str] = []
    found, label_depth = _list_parts(str(root), settings.classes, problems)
    if not found:
        raise UserError(
            f"{root} has no images in class folders. Set data.path to {_LAYOUT}. "
            "If their labels are in a table, give that, with data.name=csv."
        )
    doubts = layouts.doubts(found, label_depth, bool(settings.classes))

    def label(path: str) -> str:
        return spelling.from_disk(path.split("/")[label_depth])

    names = {label(path) for paths in found.values() for path in paths}
    classes = named_classes(names, settings.classes)
    problems += [f"the class folder {name!r} is not in data.classes" for name in names - {*classes}]
    numbers = {name: number for number, name in enumerate(classes)}
    parts = {}
    for part, paths in found.items():
        # In a fixed, shuffled order, so that a slice such as train[:10000] is a fair sample.
        paths.sort(key=lambda path: stable_fraction(path, "order"))
        examples = (
            [(x,) for x in paths] if settings.slices == 0 else files.as_examples(str(root), paths)
        )
        if mixed := [each for each in examples if len({*map(label, each)}) > 1]:
            problem = (
                f"The slices of one DICOM series are in several classes:{listing(mixed[0], 4)}"
            )
            raise UserError(choices(problem, ("To take each slice alone", flag("data.slices", 0))))
        paths = [each[0] for each in examples]
        labels = np.array([numbers.get(label(path), 0) for path in paths], np.int32)
        parts[part] = Part(
            EncodedImages.from_files(str(root), examples),
            labels,
            paths=paths,
            is_keyed_by_path=True,
        )
    return Source(
        parts,
        classes,
        tuple(sorted(problems)),
        tuple(doubts),
        is_held_out=list(parts) == ["train"],
        has_class_folders=True,
    )


def _list_parts(
    root: str, declared: Sequence[str], problems: list[str]
) -> tuple[dict[str, list[str]], int]:
    """The paths of each part, and how deep in them the class folder lies."""
    paths = list(files.files_under(root, problems))
    label_depth = int(_has_split_folders(paths, declared))
    found: dict[str, list[str]] = defaultdict(list)
    left_out = []
    for path in paths:
        part = PART_NAMES.get(path.split("/")[0].casefold()) if label_depth else "train"
        in_class = part is not None and path.count("/") > label_depth
        if part and in_class and not path.casefold().endswith(files.NOTES):
            found[part].append(path)
        elif path.casefold().endswith(EXTENSIONS):
            reason = "in no class folder" if part or "/" not in path else "in no known split"
            problems.append(f"{os.path.join(root, path)}: unlabelled, since it is {reason}")
        else:
            left_out.append(path)
    if left_out:
        console.say(
            f"Leaving out notes, and files outside the class folders:{listing(left_out, most=5)}"
        )
    problems += _linked_twice(root, [path for each in found.values() for path in each])
    return found, label_depth


def _has_split_folders(paths: list[str], declared: Sequence[str]) -> bool:
    """A class may be called "train" too. It then holds images where a split would hold folders."""
    inside = [path for path in paths if "/" in path and not path.casefold().endswith(files.NOTES)]
    tops = {path.split("/")[0] for path in inside}
    if len(tops) > 1 and tops <= {*declared}:
        return False
    if all(top.casefold() in PART_NAMES for top in tops):
        return True
    in_train = [path for path in inside if PART_NAMES.get(path.split("/")[0].casefold()) == "train"]
    return any(path.count("/") > 1 for path in in_train)


def _linked_twice(root: str, paths: list[str]) -> list[str]:
    """A file under two names would be sampled as two records."""
    problems = []
    links = [path for path in paths if os.path.islink(os.path.join(root, path))]
    real_root = os.path.realpath(root)
    targets = {os.path.join(real_root, path) for path in {*paths} - {*links}} if links else set()
    for link in links:
        target = os.path.realpath(os.path.join(root, link))
        if target in targets:
            problems.append(f"{os.path.join(root, link)}: listed twice, as a link to {target}")
        targets.add(target)
    return problems


READER = Reader(read)
