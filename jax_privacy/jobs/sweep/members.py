"""Which images and groups each run of a sweep trains on and scores."""

import dataclasses
import hashlib
import io
from collections.abc import Container
from pathlib import Path

import numpy as np

from jax_privacy import files
from jax_privacy.data import dataset
from jax_privacy.data.split import Split
from jax_privacy.stages.data import Data

_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Members:
    """Digests of the images and group ids that a run trains on, and of those that it scores."""

    train: np.ndarray
    evaluation: np.ndarray
    public: bool


class Store:
    """Each run's members are kept in private/, since it counts even once it has left the grid."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder / "private" / "members"
        self._keys: dict[str, list[str]] = {}
        self._members: dict[str, Members] = {}
        if self._folder and (self._folder / "runs.json").exists():
            self._keys = files.read_json(self._folder / "runs.json", _VERSION)["runs"]

    def add(self, names: list[str], source: Data, begun: Container[str]) -> None:
        """Notes these runs' data. One that has begun also keeps what was noted for it before."""
        data = source.gate.for_the_owner()
        fingerprints = [data.listed.fingerprint, data.evaluation and data.evaluation.fingerprint]
        key = files.json_sha256({"splits": fingerprints, "public": data.public})[:32]
        for name in names:
            self._keys[name] = sorted({key, *(self._keys.get(name, []) if name in begun else [])})
        if self._find(key) is None:
            images = dataset.recognisable(source.settings, data)
            self._members[key] = Members(
                np.union1d(images.train, _group_ids(data.listed)),
                np.union1d(images.evaluation, _group_ids(data.evaluation)),
                data.public,
            )

    def save(self) -> None:
        assert self._folder
        self._folder.mkdir(exist_ok=True)
        for key, members in self._members.items():
            np.savez(content := io.BytesIO(), **dataclasses.asdict(members))
            files.write_atomically(self._folder / f"{key}.npz", content.getvalue())
        files.write_json(self._folder / "runs.json", {"runs": self._keys}, _VERSION)

    def scored_elsewhere(self) -> set[str]:
        """The runs that train on a private image or group that some run scores."""
        keys = {key for each in self._keys.values() for key in each}
        kinds = {key: found for key in keys if (found := self._find(key))}
        scored = {
            key
            for key, own in kinds.items()
            if not own.public
            and any(np.isin(own.train, x.evaluation).any() for x in kinds.values())
        }
        return {name for name, each in self._keys.items() if scored.intersection(each)}

    def _find(self, key: str) -> Members | None:
        if key not in self._members and self._folder and (self._folder / f"{key}.npz").exists():
            with np.load(self._folder / f"{key}.npz") as kept:
                self._members[key] = Members(
                    kept["train"], kept["evaluation"], bool(kept["public"])
                )
        return self._members.get(key)


def _group_ids(split: Split | None) -> np.ndarray:
    """Digests of the group ids, since two runs can share a person and none of their images."""
    ids = () if split is None or split.groups is None else set(split.groups)
    return np.array([hashlib.sha256(files.as_bytes(each)).digest()[:16] for each in ids], "S16")
