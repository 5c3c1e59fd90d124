"""The files in a folder, and which of them make one volume."""

import collections
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jax_privacy import console
from jax_privacy.data.images import dicom, library_settings, volumes
from jax_privacy.data.images.decoding import NIFTI, STILLS

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir",
           "$recycle.bin", "system volume information", "lost+found", "dicomdir"}  # fmt: skip
TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".csv.gz", ".tsv.gz", ".csv.zip",
          ".csv.xz", ".csv.bz2")  # fmt: skip
NOTES = (*TABLES, ".txt", ".md", ".json", ".xml", ".yaml", ".yml", ".pdf")


def image_files(paths: Sequence[str], problems: list[str]) -> list[str]:
    """The files named, and those in the folders named, less litter and notes."""
    found = []
    for path in paths:
        if not os.path.isdir(path):
            found.append(path)
            continue
        inside = [
            each for each in files_under(path, problems) if not each.casefold().endswith(NOTES)
        ]
        found += [os.path.join(path, each) for each in inside]
        if not inside:
            problems.append(f"{path}: holds no images")
    return found


def files_under(root: str, problems: list[str]) -> Iterator[str]:
    """Paths relative to `root`, less the litter of operating systems. Links are followed once."""
    visited: set[tuple[int, int]] = set()

    def walk(prefix: str) -> Iterator[str]:
        where = os.path.join(root, prefix)
        try:
            status = os.stat(where)
            with os.scandir(where) as entries:
                listed = sorted((entry.name, entry.is_dir()) for entry in entries)
        except OSError as error:
            problems.append(f"{where}: cannot be listed ({error.strerror})")
            return
        if (status.st_dev, status.st_ino) in visited:
            problems.append(f"{where}: reached twice, through a link")
            return
        visited.add((status.st_dev, status.st_ino))
        for name, is_folder in listed:
            if name.startswith(".") or name.casefold() in _LITTER or ":Zone.Identifier" in name:
                continue
            yield from walk(f"{prefix}{name}/") if is_folder else [prefix + name]

    return walk("")


def dicom_fields(root: str, paths: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """Those fields of each file that is DICOM and has an image."""
    found = {}
    for path, header in _headers(root, paths):
        with contextlib.suppress(Exception):  # Reading it will say what is damaged.
            if header is not None and "Rows" in header:
                found[path] = [str(header.get(name) or "").strip() for name in names]
    return found


def as_examples(
    root: str, paths: Sequence[str], drops_reports: bool = False
) -> list[tuple[str, ...]]:
    """Each file by itself, but for the DICOM slices of one series, which go together.

    `drops_reports` leaves out DICOM files that have no image.
    """
    stacks, places, dropped = collections.defaultdict(list), {}, set()
    for path, header in _headers(root, paths):
        if header is None:
            continue
        if drops_reports and "Rows" not in header:
            dropped.add(path)
        with contextlib.suppress(Exception):  # Reading it will say what is damaged.
            position = volumes.position_of(header)
            if position is not None and header.SeriesInstanceUID and dicom.frames(header) == 1:
                # A localiser may share a series with the slices, but lies across them.
                axes = np.round(np.array(header.ImageOrientationPatient, float), 2) + 0.0
                whose = str(header.get(dicom.PATIENT))
                stacks[whose, header.SeriesInstanceUID, header.Rows, header.Columns, *axes].append(
                    path
                )
                places[path] = tuple(position)
    series = [sorted(each) for each in stacks.values() if len({places[x] for x in each}) > 1]
    starting = {each[0]: tuple(each) for each in series}
    dropped.update(path for each in series for path in each[1:])
    return [starting.get(path, (path,)) for path in paths if path not in dropped]


def _headers(root: str, paths: Sequence[str]) -> Iterator[tuple[str, Any]]:
    maybe = [path for path in paths if not path.casefold().endswith((*STILLS, *NIFTI, *NOTES))]
    with library_settings.quiet_pydicom:
        for path in console.counted(maybe, len(maybe), "Reading DICOM headers"):
            yield path, dicom.header_of(os.path.join(root, path))
