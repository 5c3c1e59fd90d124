"""From a path or an id, as a table writes it, to the image's file."""

import collections
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from jax_privacy.data.images.decoding import EXTENSIONS
from jax_privacy.data.sources.source import PART_NAMES
from jax_privacy.data.sources.table.sheet import MendableError
from jax_privacy.errors import UserError, flag, listing

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")
# A search that only makes a message more helpful stops after this many files.
_FILES_SEARCHED_FOR_A_HINT = 200_000


class Locator:
    """Paths are relative to `root` unless they are absolute. An id may lack its extension.

    Under a data.image_folder, a bare name is also looked for in the folders below. The table of
    one `split` may also name the files of a folder beside it that is called after that split.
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
        self._listings: dict[str, dict[str, list[str]]] = {}

    def candidates(self, written: list[str]) -> list[list[str]]:
        """For each, the files that it could mean. One that is nowhere is kept as it is."""
        roots = [self.root] + [
            os.path.join(self.root, name) for name, x in PART_NAMES.items() if x == self._split
        ]
        for root in filter(os.path.isdir, roots):
            self.root, self._listings = root, {}
            found = [self._files_for(path) for path in _as_spelled_here(self.root, written)]
            if any(os.path.isfile(os.path.join(self.root, each[0])) for each in found):
                return found
        self.root = roots[0]
        raise self._none_exists(_as_spelled_here(self.root, written))

    def _files_for(self, path: str) -> list[str]:
        if os.path.isfile(os.path.join(self.root, path)):
            return [path]
        folder, name = os.path.split(path)
        if folder not in self._listings:
            self._listings[folder] = _by_name(self._files_in(folder))
        found = self._listings[folder].get(name)
        if not found and self._searches_below and not folder:
            found = self._below.get(name)
        return found or [path]

    def _files_in(self, folder: str) -> Iterator[str]:
        for _, _, names in itertools.islice(os.walk(os.path.join(self.root, folder)), 1):
            yield from (os.path.join(folder, name) for name in names)

    @functools.cached_property
    def _below(self) -> dict[str, list[str]]:
        return _by_name(self._all_files())

    def _all_files(self) -> Iterator[str]:
        for folder, inside, names in os.walk(self.root):
            inside[:] = [name for name in inside if name[0] != "." and name != "__MACOSX"]
            relative = os.path.relpath(folder, self.root)
            yield from (os.path.normpath(os.path.join(relative, name)) for name in names)

    def _none_exists(self, paths: list[str]) -> UserError:
        nearby = _by_name(itertools.islice(self._all_files(), _FILES_SEARCHED_FOR_A_HINT))
        matches = [
            (path, x) for path in paths[:1000] for x in nearby.get(os.path.basename(path), [])
        ]
        advice, fix = "Check data.path_column, or give their folder as data.image_folder.", {}
        if matches and not self._searches_below:
            homes = ["/".join(x.split("/")[: -1 - path.count("/")]) for path, x in matches]
            fix["data.image_folder"] = home = os.path.commonpath(homes) or "."
            advice = f"Files with their names are below it; try {flag('data.image_folder', home)}."
        return MendableError(
            f"None of the files in {self._table} exists. Paths must be absolute, or relative to "
            f"its folder. {advice} Looked for:"
            + listing([os.path.join(self.root, path) for path in paths], most=3),
            fix,
        )


def _by_name(paths: Iterator[str]) -> dict[str, list[str]]:
    """Each file under its name and, if that ends as an image's does, under the name's stem."""
    found = collections.defaultdict(list)
    for path in sorted(paths):
        name = unicodedata.normalize("NFC", os.path.basename(path))
        stem, extension = os.path.splitext(name)
        for key in (name, stem) if extension.casefold() in EXTENSIONS else (name,):
            found[key].append(path)
    return found


def _as_spelled_here(root: str, written: list[str]) -> list[str]:
    """Paths as this system spells them."""
    paths = [path.replace("\\", "/") for path in written]
    foreign = [path for path in paths if _WINDOWS_ROOT.match(path) and not os.path.exists(path)]
    # Paths such as C:\study\images\a.png lose the same number of leading folders each, so
    # that a missing file cannot be mistaken for its namesake elsewhere.
    dropped = next(
        (
            count
            for path in foreign[:100]
            for count in range(1, path.count("/") + 1)
            if os.path.isfile(os.path.join(root, path.split("/", count)[-1].lstrip("/")))
        ),
        0,
    )
    moved = {path: path.split("/", dropped)[-1] for path in foreign}
    return [_as_on_disk(root, os.path.normpath(moved.get(path, path))) for path in paths]


def _as_on_disk(root: str, path: str) -> str:
    """macOS stores accented letters decomposed, and spreadsheets compose them."""
    if path.isascii() or os.path.exists(os.path.join(root, path)):
        return path
    decomposed = unicodedata.normalize("NFD", path)
    return decomposed if os.path.exists(os.path.join(root, decomposed)) else path
