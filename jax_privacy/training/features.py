"""Features that do not change in training are computed once for each image, and kept."""

import contextlib
import dataclasses
import functools
import hashlib
import math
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
from jax_privacy.errors import RunError
from jax_privacy.models.kernels import XLA
from jax_privacy.models.model import Model, Weights
from jax_privacy.runtime.devices import Devices
from jax_privacy.training.evaluation import Evaluator
from jax_privacy.training.feature_store import FeatureStore, Stored

_CACHE_VERSION = 2
# A kill loses at most one piece.
_SHARE_IN_A_PIECE, _MOST_BYTES_IN_A_PIECE = 0.02, 1 << 27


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
    """Each store is named after all that its features depend on, so runs can share the folder."""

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

    def transformed(self, features: Split, model: Model, weights: Weights, dtype: Any) -> Split:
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
                file.write(rows.astype(dtype).tobytes())
            file.flush()
            stored = np.asarray(np.memmap(file, dtype, "r", shape=shape))
        return dataclasses.replace(features, read=stored.__getitem__)

    def _side(self, split: Split, mirrored: bool, called: str) -> Stored:
        settings = [_CACHE_VERSION, self.architecture, self.preprocessing.as_json(), mirrored]
        name = files.json_sha256({"settings": settings, "weights": self._weights_sha256})[:32]
        store = FeatureStore(self.folder / name, self.extractor.output_shape)
        found = Stored(store, split.digests)
        with self._needing_room((len(split), *store.shape)):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            store.folder.mkdir(mode=0o700, exist_ok=True)
            with locks.held(store.lock, f"the features of {called}"):
                if len(missing := found.missing()):
                    share = 1 - len(missing) / len(np.unique(split.digests))
                    console.say(
                        f"Computing the features of {called}{', mirrored' if mirrored else ''}"
                        + f"; {share:.0%} are kept already" * bool(share)
                        + f". They take about {_size(len(split) * store.row_bytes)}, in "
                        f"{self.folder}."
                    )
                    self._compute(split, missing, mirrored, store)
                if len(found.missing()):
                    raise RunError(f"{store.folder} was emptied. Run the same command again.")
        return found

    @functools.cached_property
    def _weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.weights):
            digest.update(np.asarray(self.weights[name]).tobytes())
        return digest.hexdigest()

    def _compute(
        self, split: Split, missing: np.ndarray, mirrored: bool, store: FeatureStore
    ) -> None:
        evaluator = Evaluator.of_images(self.extractor, self.preprocessing)
        weights = evaluator.devices.replicate(self.weights)

        def read(positions: np.ndarray) -> np.ndarray:
            found = split.read(missing[positions])
            return found[:, :, ::-1] if mirrored else found

        size = min(_SHARE_IN_A_PIECE * len(missing), _MOST_BYTES_IN_A_PIECE / store.row_bytes)
        start, rows = 0, []
        for positions, features in evaluator.outputs(weights, read, len(missing), "Features"):
            rows.append(features)
            if (end := positions[-1] + 1) >= min(start + size, len(missing)):
                store.add(split.digests[missing[start:end]], rows)
                start, rows = end, []

    @contextlib.contextmanager
    def _needing_room(self, shape: tuple[int, ...]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot write {_size(4 * math.prod(shape))} of features to {self.folder}: "
                f"{error.strerror}. Free some space, and run the same command again."
            ) from None


def _size(count: float) -> str:
    """Roughly, since it follows the number of images."""
    return f"{count / 2**30:.1f} GB" if count > 2**28 else f"{float(f'{count / 2**20:.1g}'):g} MB"
