"""Features that do not change in training are computed once, and kept in private/."""

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy import console, files, locks
from jax_privacy.data.augment import Preprocessing, is_mirrored
from jax_privacy.data.split import Split
from jax_privacy.errors import RunError, UserError
from jax_privacy.models.kernels import XLA
from jax_privacy.models.model import Model, Weights
from jax_privacy.runtime.devices import Devices
from jax_privacy.training.evaluation import Evaluator

_CACHE_VERSION = 1


@dataclasses.dataclass(frozen=True)
class CachedViews:
    """A stored input holds an image's features, and with `flip` also its mirror image's."""

    multiplicity: int
    flip: bool

    def __call__(self, image: jax.Array, words: jax.Array) -> jax.Array:
        if not self.flip:
            return image
        mirrored = is_mirrored(words).reshape((-1,) + (1,) * (image.ndim - 1))
        return jnp.where(mirrored, image[1:], image[:1])

    def for_scoring(self, images: jax.Array) -> jax.Array:
        return images[:, 0]


class _Stored:
    """A file of features, which stays on disk and so can be written to under a run."""

    def __init__(self, path: Path) -> None:
        self._path, self._opened = path, path.stat()
        self._rows = np.asarray(np.load(path, mmap_mode="r"))

    def read(self, positions: np.ndarray) -> np.ndarray:
        # If the file was deleted or replaced, the one that is mapped here is still whole.
        with contextlib.suppress(FileNotFoundError):
            now = self._path.stat()
            if os.path.samestat(now, self._opened) and now.st_mtime_ns != self._opened.st_mtime_ns:
                raise UserError(f"{self._path} was written to. Run the same command again.")
        return np.asarray(self._rows[positions])


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """Each file is named after all that its content depends on, so runs can share the folder."""

    folder: Path
    extractor: Model
    weights: Weights
    preprocessing: Preprocessing
    architecture: dict[str, Any]

    def features_of(self, split: Split, flip: bool, called: str) -> Split:
        """`called` is what the console calls these images while their features are computed."""
        sides = [self._side(split, mirrored, called) for mirrored in (False, True)[: 1 + flip]]

        def read(positions: np.ndarray) -> np.ndarray:
            if not flip:
                return sides[0].read(positions)[:, None]
            return np.stack([side.read(positions) for side in sides], axis=1)

        return dataclasses.replace(split, read=read)

    def transformed(self, features: Split, model: Model, weights: Weights) -> Split:
        """Each side's features after `model`, in a file with no name that ends with the process."""
        like = features.read(np.zeros(1, int))
        sides, shape = like.shape[1], (len(features), *like.shape[1:])
        example = jax.ShapeDtypeStruct(like.shape[2:], like.dtype)
        evaluator = Evaluator(
            model, lambda x: x, example, Devices(jax.local_device_count()), XLA, 64
        )

        def read(rows: np.ndarray) -> np.ndarray:
            return np.asarray(features.read(rows // sides)[np.arange(len(rows)), rows % sides])

        found = evaluator.outputs(
            evaluator.devices.replicate(weights), read, sides * len(features), "Whitening"
        )
        with self._needing_room(shape), tempfile.TemporaryFile(dir=self.folder) as file:
            for _, rows in found:
                file.write(rows.tobytes())
            file.flush()
            stored = np.asarray(np.memmap(file, np.float32, "r", shape=shape))
        return dataclasses.replace(features, read=stored.__getitem__)

    def _side(self, split: Split, mirrored: bool, called: str) -> _Stored:
        settings = [self.architecture, self.preprocessing.as_json(), mirrored]
        digest = hashlib.sha256(json.dumps([_CACHE_VERSION, *settings]).encode())
        for array in (split.digests, *(self.weights[name] for name in sorted(self.weights))):
            digest.update(np.asarray(array).tobytes())
        path = self.folder / f"{digest.hexdigest()[:32]}.npy"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        checksum = path.with_suffix(".sha256")
        with locks.held(path.with_suffix(".lock"), f"the features of {called}"):
            with contextlib.suppress(OSError):
                if checksum.read_bytes() == files.sha256(path).encode():
                    return _Stored(path)
                console.warn(f"The cached features in {path} are damaged.")
            console.say(f"Computing the features of {called}{', mirrored' if mirrored else ''}.")
            self._compute(split, mirrored, path)
            files.write_atomically(checksum, files.sha256(path))
            return _Stored(path)

    def _compute(self, split: Split, mirrored: bool, path: Path) -> None:
        evaluator = Evaluator.of_images(self.extractor, self.preprocessing)
        weights = evaluator.devices.replicate(self.weights)

        def read(positions: np.ndarray) -> np.ndarray:
            found = split.read(positions)
            return found[:, :, ::-1] if mirrored else found

        shape = (len(split), *self.extractor.output_shape)
        partial = path.with_name(path.name + files.PARTIAL_SUFFIX)
        try:
            with self._needing_room(shape), partial.open("wb") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for _, features in evaluator.outputs(weights, read, len(split), "Features"):
                    file.write(features.astype("<f4").tobytes())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _needing_room(self, shape: tuple[int, ...]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot write {4 * np.prod(shape) / 2**30:.1f} GB of features to {self.folder}: "
                f"{error.strerror}. Free some space, and run the same command again."
            ) from None
