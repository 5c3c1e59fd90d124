"""Features that do not change in training are computed once, and kept in private/."""

import contextlib
import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import filelock
import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy import console, files
from jax_privacy.data.augment import Preprocessing, is_mirrored
from jax_privacy.data.dataset import Split
from jax_privacy.errors import RunError
from jax_privacy.models.model import Model, Weights
from jax_privacy.training.evaluation import Evaluator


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


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """Each file is named after all that its content depends on, so runs can share the folder."""

    folder: Path
    extractor: Model
    weights: Weights
    preprocessing: Preprocessing
    architecture: dict[str, Any]

    def features_of(self, split: Split, flip: bool) -> Split:
        sides = [self._side(split, mirrored) for mirrored in (False, True)[: 1 + flip]]

        def read(positions: np.ndarray) -> np.ndarray:
            if not flip:
                return np.asarray(sides[0][positions][:, None])
            return np.stack([side[positions] for side in sides], axis=1)

        return dataclasses.replace(split, read=read)

    def _side(self, split: Split, mirrored: bool) -> np.ndarray:
        settings = [self.architecture, dataclasses.asdict(self.preprocessing), mirrored]
        digest = hashlib.sha256(json.dumps([files.FORMAT_VERSION, *settings]).encode())
        for array in (split.digests, *(self.weights[name] for name in sorted(self.weights))):
            digest.update(np.asarray(array).tobytes())
        path = self.folder / f"{digest.hexdigest()[:32]}.npy"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            with contextlib.suppress(OSError, ValueError, EOFError):
                return np.asarray(np.load(path, mmap_mode="r"))
            self._compute(split, mirrored, path)
            return np.asarray(np.load(path, mmap_mode="r"))

    def _compute(self, split: Split, mirrored: bool, path: Path) -> None:
        console.say(f"Computing the features of {len(split):,} images, once.")
        evaluator = Evaluator.of_images(self.extractor, self.preprocessing)
        weights = evaluator.devices.replicate(self.weights)

        def read(positions: np.ndarray) -> np.ndarray:
            return split.read(positions)[:, :, :: -1 if mirrored else 1]

        shape = (len(split), *self.extractor.output_shape)
        partial = path.with_name(path.name + files.PARTIAL_SUFFIX)
        try:
            with partial.open("wb") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for _, features in evaluator.outputs(weights, read, len(split), "Features"):
                    file.write(features.astype("<f4").tobytes())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise RunError(
                f"Cannot write {4 * np.prod(shape) / 2**30:.1f} GB of features to {self.folder}: "
                f"{error.strerror}. Free some space, and run the same command again."
            ) from None
        finally:
            partial.unlink(missing_ok=True)
