"""Telling from a path which reader it is for: class folders, a table or an npz."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import npz
from jax_privacy.data.sources.files import TABLES
from jax_privacy.data.sources.folder import reader as folder
from jax_privacy.data.sources.source import Source
from jax_privacy.data.sources.table import collection
from jax_privacy.data.sources.table import reader as table
from jax_privacy.data.sources.table.sheet import MendableError
from jax_privacy.errors import UserError, choices, flag

# A reader, and the path to give it.
Reading = tuple[Callable[[DataSettings], Source], Path]


def is_table_or_npz(place: Path) -> bool:
    return place.is_file() and place.name.casefold().endswith((".npz", *TABLES))


def readings(place: Path) -> list[Reading]:
    """Each that `place` may be for, the likeliest first."""
    if place.is_file():
        return [(npz.read if place.suffix.casefold() == ".npz" else table.read, place)]
    found: list[Reading] = [(table.read, place)] if collection.tables_in(place) else []
    if len(archives := list(place.glob("*.npz"))) == 1:
        found.append((npz.read, archives[0]))
    if any(each.is_dir() for each in place.iterdir()):
        found.append((folder.read, place))
    return found


def read(place: Path, settings: DataSettings) -> Source | None:
    """By the first reading that gives two classes or more. None if there is none to try."""
    errors, found = [], None
    for read_it, path in readings(place):
        try:
            found = read_it(dataclasses.replace(settings, path=str(path)))
        except UserError as error:
            errors.append(error)
            continue
        if any(part.groups is not None for part in found.parts.values()):
            raise UserError(f"{path} has groups, which {settings.name} has not. Set data.name=npz.")
        if len(found.classes) > 1:
            return found
    if errors:
        raise errors[0]
    return found


def read_own(settings: DataSettings) -> Source:
    """For data.name=auto and a folder, which must make sense in just one way."""
    place = settings.existing_path("a table, an npz file, or a folder for each class")
    names: dict[object, str] = {table.read: "csv", npz.read: "npz", folder.read: "folder"}
    found, errors = {}, []
    for read_it, path in readings(place) or [(folder.read, place)]:
        try:
            found[names[read_it]] = read_it(dataclasses.replace(settings, path=str(path)))
        except UserError as error:
            errors.append(error)
    sound = [name for name, each in found.items() if len(each.classes) > 1]
    if len(sound) > 1 and len({found[name].classes for name in sound}) > 1:
        problem = f"{place} can be read in several ways, which give different classes."
        kinds = {"csv": "its table", "npz": "its npz file", "folder": "its folders"}
        raise UserError(
            choices(problem, *((f"By {kinds[x]}", flag("data.name", x)) for x in sound))
        )
    # A table that has labels but leaves a question open may also say who is who.
    for each in errors:
        if not sound or (isinstance(each, MendableError) and each.is_a_choice):
            raise each
    name = (sound or list(found))[0]
    return dataclasses.replace(found[name], name=name if name != "npz" else "")
