"""The images and people that a model was trained on. The list stays in its run's private/."""

import contextlib
import dataclasses
import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jax_privacy import files
from jax_privacy.data import dataset, ids
from jax_privacy.data.dataset import Dataset
from jax_privacy.data.settings import DataSettings, Rules
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError
from jax_privacy.release.contents import Release
from jax_privacy.settings.flat import nest
from jax_privacy.stored import runs as stored_runs

_FILE = "private/trained_on.npz"


@dataclasses.dataclass(frozen=True)
class TrainedOn:
    """Digests of the images as the model saw them, and of the people's ids."""

    images: np.ndarray
    people: np.ndarray

    @classmethod
    def of(cls, split: Split) -> "TrainedOn":
        return cls(np.unique(split.digests), np.unique(_people(split)))

    def has(self, split: Split) -> np.ndarray:
        """For each image, whether it or its person was trained on."""
        found = np.isin(split.digests, self.images)
        return found if split.groups is None else found | np.isin(_people(split), self.people)

    def save(self, run_folder: Path, run_id: str) -> None:
        np.savez(content := io.BytesIO(), run_id=run_id, images=self.images, people=self.people)
        files.write_atomically(run_folder / _FILE, content.getvalue(), files.OWNER_ONLY)

    @classmethod
    def beside(cls, release: Release) -> "TrainedOn | None":
        """None unless the release still lies in its run's folder."""
        run_id = release.run_ids[0]
        for folder in release.run_folders():
            with contextlib.suppress(OSError), np.load(folder / _FILE) as listed:
                if listed["run_id"] == run_id:
                    return cls(listed["images"], listed["people"])
        found = read_again(release)
        return cls.of(found[1].listed) if found else None


def read_again(release: Release) -> tuple[DataSettings, Dataset] | None:
    """Its run's data, if the run's folder is around it and the data is as and where it was."""
    with contextlib.suppress(UserError):
        if begun := stored_runs.record(release.folder.resolve().parent):
            stored: Any = ConfigDict(nest(begun["settings"] | begun["kept"]["settled"]))
            settings = dataclasses.replace(
                DataSettings.of(stored),
                channels=release.model()["preprocessing"]["channels"],
                public=True,  # So that it is only read, and not questioned.
                rules=Rules(**begun["kept"]["rules"]),
            )
            if dataset.is_at_hand(settings):
                data = dataset.load(settings)
                if data.listed.fingerprint.startswith(begun["fingerprints"]["training data"]):
                    return settings, data
    return None


def _people(split: Split) -> np.ndarray:
    names = () if split.groups is None else map(ids.canonical, split.groups)
    return np.array(
        [hashlib.sha256(x.encode(errors="replace")).digest()[:16] for x in names], "S16"
    )
