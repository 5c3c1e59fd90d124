"""Finding a table's columns of images and of labels, where they lack their usual names."""

import re
from collections.abc import Sequence
from pathlib import Path

from jax_privacy.data import ids
from jax_privacy.data.images.decoding import EXTENSIONS
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.source import PART_NAMES
from jax_privacy.data.sources.table import labels, sheet
from jax_privacy.data.sources.table.paths import Locator, Match
from jax_privacy.data.sources.table.sheet import MendableError, Sheet, column_key
from jax_privacy.errors import UserError, choices, flag

Columns = dict[str, list[str]]
_ROWS_TRIED = 200
_USUAL_PATH, (_USUAL_LABEL,) = DataSettings.path_column, DataSettings.label_columns
_SPLIT = re.compile(r"(.*_)?(split|subset|partition|fold)|set|is_(train|test|valid|val)")
_MOST_FOLDS = 12
_ABOUT_THE_PERSON = ("sex", "gender")


def found(path: Path, sheets: Sequence[Sheet], split: str, settings: DataSettings) -> DataSettings:
    """With the one column that can serve for each setting that the user has left alone."""
    named = [settings.path_column, *settings.label_columns]
    chosen, columns = sheet.sample(sheets, named)
    missing = {*map(column_key, named)} - {*map(column_key, columns)}
    if missing and any(name.casefold().endswith(EXTENSIONS) for x in columns for name in x.split()):
        raise UserError(
            f"{path} seems to have no header, since its first row names an image. Add a row such "
            "as path,label, and put commas between the columns."
        )
    # A name of the user's that is not there gets a message of its own.
    if not columns or not missing <= {_USUAL_PATH, _USUAL_LABEL}:
        return settings
    if _USUAL_PATH in missing:
        locator = Locator(path, settings.image_folder, split)
        taken = {*map(column_key, settings.label_columns)}
        free = {name: x for name, x in columns.items() if column_key(name) not in taken}
        options = list(chosen.images) or _naming_files(free, locator)
        settings = settings.changed(_the_one(path, "data.path_column", "images", options))
    if _USUAL_LABEL in missing:
        options = _labelling(columns, settings)
        settings = settings.changed(_the_one(path, "data.label_column", "labels", options))
    return settings


def is_split(column: str, cells: list[str]) -> bool:
    values = {cell.casefold() for cell in cells}
    is_named = _SPLIT.fullmatch(column_key(column)) or values & {"train", "training"}
    return has_split_names(cells) or bool(is_named and len(values) <= _MOST_FOLDS)


def has_split_names(cells: list[str]) -> bool:
    return all(cell.casefold() in PART_NAMES for cell in cells)


def _the_one(path: Path, setting: str, role: str, options: list[str]) -> dict[str, str]:
    if len(options) > 1:
        problem = f"Several columns of {path} could be its {role}. Say which."
        answers = ((f"If it is {each}", flag(setting, each)) for each in options[:20])
        raise MendableError(choices(problem, *answers), {setting: options[0]}, is_a_choice=True)
    return {setting: options[0]} if options else {}


def _naming_files(columns: Columns, locator: Locator) -> list[str]:
    """By the plainest way that finds any. A column of files goes before one of their folders."""

    def finds_most(matches: list[Match], is_whole: bool) -> bool:
        # Cells that mostly repeat a folder are classes, and not what each row is about.
        found = {x.paths[0] for x in matches if x.is_found and x.is_whole == is_whole}
        return len(found) > len(matches) / (2 if is_whole else 20)

    wholes: list[str] = []
    for way in locator.ways():
        matches = {name: way(cells[:_ROWS_TRIED]) for name, cells in columns.items()}
        if of_files := [name for name, each in matches.items() if finds_most(each, False)]:
            return of_files
        wholes = wholes or [name for name, each in matches.items() if finds_most(each, True)]
    return wholes


def _labelling(columns: Columns, settings: DataSettings) -> list[str]:
    """Those named as labels are; or failing that, all that have no other use."""
    used = settings.path_column, settings.named_column, settings.split_column, *settings.report_by
    free = {
        name: cells
        for name, cells in columns.items()
        if column_key(name) not in map(column_key, used)
        and not (ids.may_name_a_person(name, cells) or is_split(name, cells))
    }
    answers = [name for name, cells in free.items() if None not in map(labels.answer, cells)]
    are_findings = not any("," in x or column_key(x) in _ABOUT_THE_PERSON for x in free)
    if len(free) > 1 and answers == list(free) and are_findings:
        return [",".join(free)]
    return [x for x in free if re.search(sheet.PLAINLY_LABELS, column_key(x))] or list(free)
