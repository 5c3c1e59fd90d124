"""NumPy archives, with MedMNIST's key names, Keras's, or others like them."""

import dataclasses
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jax_privacy.data import ids
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import archives, arrays
from jax_privacy.data.sources.source import PART_NAMES, Part, Reader, Source
from jax_privacy.errors import UserError, choices, flag

_ROLES = {
    **dict.fromkeys(("images", "x"), "images"),
    **dict.fromkeys(("labels", "y"), "labels"),
    "groups": "groups",
}


def read(settings: DataSettings) -> Source:
    path = settings.existing_path("an .npz file with train_images and train_labels")
    given, others = _given_in(path, settings.ignore_arrays)
    found = arrays.source_of(given, settings, str(path))
    if settings.public or not others:
        return found
    doubt = choices(
        f"{path} has arrays that would be left out: {', '.join(others)}. Name each like "
        "train_images, val_labels or test_groups to have it read.",
        (
            "If they are not needed",
            flag("data.ignore_arrays", ",".join([*settings.ignore_arrays, *others])),
        ),
    )
    return dataclasses.replace(found, doubts=(*found.doubts, doubt))


def read_parts(path: Path) -> dict[str, Part]:
    given, _ = _given_in(path, ())
    return {name: arrays.array_part(x.images, x.labels, x.origin) for name, x in given.items()}


def _has_groups(settings: DataSettings) -> bool:
    try:
        with zipfile.ZipFile(Path(settings.path).expanduser()) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
    except Exception:  # Reading it will say what is wrong.
        return False
    return any("groups" in roles for roles in _by_part(keys, settings.path).values())


READER = Reader(read, has_groups=_has_groups)


def _given_in(path: Path, ignored: tuple[str, ...]) -> tuple[dict[str, arrays.Given], list[str]]:
    """Each part; and the keys of other arrays that are long enough to be about the images."""
    try:
        archives.require_modest_zip(path)
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            present = [key for key in archive.files if key not in ignored]
            keys = _by_part(present, str(path))
            found = {key: np.asarray(archive[key]) for x in keys.values() for key in x.values()}
            others = {key: _if_plain(archive, key) for key in present if key not in found}
    except UserError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have their own for a damaged file.
        raise UserError(f"{path} is not a readable .npz file of plain arrays: {error}") from None
    if not keys or not all({"images", "labels"} <= roles.keys() for roles in keys.values()):
        raise UserError(
            f"{path} holds {', '.join(present) or 'nothing'}. It needs both images and labels for "
            "each part, such as train_images and train_labels, or x_train and y_train."
        )
    sizes = {part: len(np.atleast_1d(found[roles["labels"]])) for part, roles in keys.items()}
    columns: dict[str, dict[str, np.ndarray]] = {part: {} for part in keys}
    for key, values in list(others.items()):
        words = re.split(r"[_ -]", key)
        part = next(
            (PART_NAMES[x.casefold()] for x in words if x.casefold() in PART_NAMES), "train"
        )
        name = "_".join(x for x in words if x.casefold() not in PART_NAMES)
        if values is not None and values.size == sizes.get(part) and ids.names_a_person(name):
            columns[part][name] = others.pop(key)
        elif values is not None and values.ndim < 3 and values.size < min(sizes.values()):
            del others[key]  # Such as the classes' names, or a version.
    given = {
        part: arrays.Given(
            found[roles["images"]],
            found[roles["labels"]],
            found.get(roles.get("groups", "")),
            f"{path}: {roles['images']}",
            columns[part],
        )
        for part, roles in keys.items()
    }
    return given, list(others)


def _if_plain(archive: Any, key: str) -> Any:
    """None for an array of objects, which only a pickle could give."""
    try:
        return np.asarray(archive[key])
    except ValueError:
        return None


def _by_part(keys: Iterable[str], origin: str) -> dict[str, dict[str, str]]:
    """Each part's key for each role. Keys with no part in them count only if no key has one."""
    split: dict[str, dict[str, str]] = {}
    whole: dict[str, dict[str, str]] = {}
    for key in keys:
        words = re.split(r"[_ -]", key.casefold())
        roles = [_ROLES[word] for word in words if word in _ROLES]
        parts = [PART_NAMES[word] for word in words if word in PART_NAMES]
        if len(roles) == 1 and len(words) == 1 + len(parts) <= 2:
            own = split.setdefault(parts[0], {}) if parts else whole.setdefault("train", {})
            if (first := own.setdefault(roles[0], key)) != key:
                raise UserError(f"{origin} has both {first} and {key}. Keep one of them.")
    return split or whole
