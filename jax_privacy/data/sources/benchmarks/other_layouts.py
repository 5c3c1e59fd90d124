"""Reading a benchmark that was saved as anyone's own images are, so that it can be recognised."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import any_layout
from jax_privacy.data.sources.source import PART_NAMES, Part, Source
from jax_privacy.data.sources.table.sheet import MendableError
from jax_privacy.errors import UserError

_MOST_GUESSES = 3


def innermost(place: Path) -> Path:
    """Past any folders that hold nothing but another, as an unpacked archive's often do."""
    inside = [x for x in place.iterdir() if x.name[0] not in "._"] if place.is_dir() else []
    is_wrapper = len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink()
    return innermost(inside[0]) if is_wrapper and inside[0].name not in PART_NAMES else place


def guesses(
    place: Path, settings: DataSettings, classes: Sequence[str]
) -> Iterator[dict[str, Part]]:
    """The parts by each reading, with the benchmark's class numbers.

    Columns, the image folder and the classes' order are guessed. So the parts may be trained on
    only if their content proves them right.
    """
    for read, path in any_layout.readings(place):
        own = dataclasses.replace(settings, path=str(path), classes=(), public=True)
        with contextlib.suppress(UserError):
            for _ in range(_MOST_GUESSES):
                try:
                    found = read(own)
                except MendableError as error:
                    own = own.changed(error.fix)
                    continue
                if len(found.classes) == len(classes) and _is_plain(found):
                    yield _renumbered(found, classes)
                break


def _is_plain(source: Source) -> bool:
    parts = source.parts.values()
    return not source.problems and all(x.labels.ndim == 1 and x.groups is None for x in parts)


def _renumbered(source: Source, official: Sequence[str]) -> dict[str, Part]:
    """By the classes' names if they are the official ones, and else by their order."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    numbers = {letters(name): number for number, name in enumerate(official)}
    names = [letters(name) for name in source.classes]
    order = np.array([numbers[x] for x in names] if {*names} <= {*numbers} else range(len(names)))
    renamed = {} if "test" in source.parts else {"val": "test"}
    return {
        renamed.get(name, name): dataclasses.replace(part, labels=order[part.labels])
        for name, part in source.parts.items()
    }
