"""From a table's cell to the files that it names: by a path, an id, a folder or a DICOM field."""

import collections
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jax_privacy.data import ids, names
from jax_privacy.data.images.decoding import EXTENSIONS
from jax_privacy.data.sources import files
from jax_privacy.data.sources.source import PART_NAMES
from jax_privacy.errors import UserError, listing

_ANY_ROOT = re.compile(r"[A-Za-z]:/|/")
_DICOM_FIELDS = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "AccessionNumber",
                 "SOPInstanceUID")  # fmt: skip


class Match(NamedTuple):
    """What one cell names. A file that is nowhere keeps the cell's path, to be called missing."""

    paths: list[str]
    is_found: bool = True
    # The cell stands for all of these, as a folder or a patient does. Otherwise it means just one.
    is_whole: bool = False


class Locator:
    """Paths are relative to `root` unless they are absolute. An id may lack its extension.

    The table of one `split` may also name the files of a folder beside it that is called after it.
    """

    def __init__(self, table: Path, image_folder: str, split: str = "") -> None:
        self._table, self._searches_below, self._split = table, bool(image_folder), split
        self.root = str(table.parent)
        if image_folder:
            given = Path(image_folder).expanduser()
            places = [place for place in (table.parent / given, given) if place.is_dir()]
            if not places:
                raise UserError(
                    f"data.image_folder is {image_folder!r}, which is no folder, either in "
                    f"{table.parent} or here."
                )
            self.root = str(places[0])
        self._base = self.root
        self._listing = functools.cache(self._list)
        self._below = functools.cache(lambda root: _by_name(_with_folders(self._all_files(root))))
        self._all_files = functools.cache(lambda root: list(files.files_under(root, [])))

    def ways(self) -> Iterator[Callable[[list[str]], list[Match]]]:
        """Each way to read a column's cells, the plainest and cheapest first."""
        own = (name for name, x in PART_NAMES.items() if x == self._split)
        for root in filter(os.path.isdir, [self._base, *(f"{self._base}/{x}" for x in own)]):
            yield functools.partial(self._by_path, root, self._searches_below)
        if not self._searches_below:
            yield functools.partial(self._by_path, self._base, True)
        yield self._by_dicom_field

    def matches(self, written: list[str]) -> list[Match]:
        for way in self.ways():
            found = way(written)
            if any(each.is_found for each in found):
                return found
        raise UserError(
            f"None of the files in {self._table} exists, in {self._base} or below it, nor is any "
            "cell a DICOM id there. Check data.path_column, or give the images' folder as "
            f"data.image_folder. Looked for:{listing(written, most=3)}"
        )

    def unmatched(self, found: list[Match]) -> list[str]:
        """The images that lie beside those of the matches, and are in none."""
        taken = {path for each in found if each.is_found for path in each.paths}
        home = os.path.commonpath([os.path.join(self.root, os.path.dirname(x)) for x in taken])
        inside = (os.path.relpath(os.path.join(home, x), self.root) for x in self._all_files(home))
        taken = {os.path.relpath(os.path.join(self.root, x), self.root) for x in taken}
        return [x for x in inside if x not in taken and _may_be_an_image(x)]

    def _by_path(self, root: str, searches_below: bool, written: list[str]) -> list[Match]:
        self.root = root
        return [self._match(path, searches_below) for path in _as_spelled_here(root, written)]

    def _match(self, path: str, searches_below: bool) -> Match:
        if os.path.isfile(os.path.join(self.root, path)):
            return Match([path])
        folder, name = os.path.split(names.from_disk(path))
        found = self._listing(self.root, os.path.dirname(path)).get(name, [])
        if not found and name not in ("", ".", "..") and self._is_folder(path):
            found = [path]
        if not found and searches_below:
            below = self._below(self.root).get(name, [])
            found = [
                x for x in below if f"/{os.path.dirname(x)}".endswith(f"/{folder}" * bool(folder))
            ]
            found = [x for x in found if not self._is_folder(x)] or found
        if len(found) != 1 or not self._is_folder(found[0]):
            return Match(found or [path], bool(found))
        inside = files.files_under(os.path.join(self.root, found[0]), [])
        images = [os.path.join(found[0], x) for x in inside if _may_be_an_image(x)]
        return Match(images or [path], bool(images), is_whole=True)

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(os.path.join(self.root, path))

    def _list(self, root: str, folder: str) -> dict[str, list[str]]:
        here = itertools.islice(os.walk(os.path.join(root, folder)), 1)
        return _by_name(os.path.join(folder, name) for _, _, inside in here for name in inside)

    def _by_dicom_field(self, written: list[str]) -> list[Match]:
        """By the one field that most of the cells are in."""
        self.root, keys = self._base, list(map(ids.canonical, written))
        index = max(self._dicom_indices, key=lambda each: len(each.keys() & keys))
        return [
            Match(index.get(key, [cell]), key in index, is_whole=True)
            for cell, key in zip(written, keys, strict=True)
        ]

    @functools.cached_property
    def _dicom_indices(self) -> list[dict[str, list[str]]]:
        indices: list[dict[str, list[str]]] = [{} for _ in _DICOM_FIELDS]
        fields = files.dicom_fields(self._base, self._all_files(self._base), _DICOM_FIELDS)
        for path, values in fields.items():
            for index, value in zip(indices, values, strict=True):
                if not ids.is_placeholder(value):
                    index.setdefault(ids.canonical(value), []).append(path)
        return indices


def _may_be_an_image(path: str) -> bool:
    """DICOM files often have no extension, or end in a part of their id."""
    extension = os.path.splitext(path)[1]
    return path.casefold().endswith(EXTENSIONS) or not extension[1:].isalpha()


def _with_folders(paths: list[str]) -> set[str]:
    found = set(paths)
    for path in paths:
        while (path := os.path.dirname(path)) and path not in found:
            found.add(path)
    return found


def _by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each path under its name and, if that ends as an image's does, under the name's stem."""
    found = collections.defaultdict(list)
    for path in sorted(paths):
        name = names.from_disk(os.path.basename(path))
        found[name].append(path)
        if ending := next((x for x in EXTENSIONS if name.casefold().endswith(x)), None):
            found[name[: -len(ending)]].append(path)
    return found


def _as_spelled_here(root: str, written: list[str]) -> list[str]:
    """Paths as this system spells them."""
    paths = [path.replace("\\", "/") for path in written]
    foreign = [path for path in paths if _ANY_ROOT.match(path)]
    # If any of them is here, the rest are missing, and not from another machine.
    foreign = [] if any(map(os.path.exists, foreign)) else foreign
    # Paths such as C:\study\images\a.png lose the same number of leading folders each, so
    # that a missing file cannot be mistaken for its namesake elsewhere.
    dropped = next(
        (
            count
            for path in foreign[:100]
            for count in range(1, path.count("/") + 1)
            if os.path.exists(os.path.join(root, path.split("/", count)[-1].lstrip("/") or "\0"))
        ),
        0,
    )
    moved = {path: path.split("/", dropped)[-1].lstrip("/" * bool(dropped)) for path in foreign}
    return [_as_on_disk(root, os.path.normpath(moved.get(path, path))) for path in paths]


def _as_on_disk(root: str, path: str) -> str:
    """macOS stores accented letters decomposed, and a locale may misread their bytes."""
    if path.isascii():
        return path
    forms = (path, unicodedata.normalize("NFD", path))
    spellings = [*forms, *(os.fsdecode(x.encode(errors="surrogateescape")) for x in forms)]
    return next((x for x in spellings if os.path.exists(os.path.join(root, x))), path)
