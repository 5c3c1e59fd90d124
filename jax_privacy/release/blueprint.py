"""What model.json holds: the network, its classes and its preprocessing."""

import dataclasses
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.data.augment import Preprocessing
from jax_privacy.errors import UserError
from jax_privacy.models import registry
from jax_privacy.models.architecture import Architecture, Arrays, BuiltIn
from jax_privacy.models.loading import require_same_weights
from jax_privacy.models.model import Mode, Model, Network
from jax_privacy.models.networks.custom import Custom
from jax_privacy.release.contents import MODEL, Release
from jax_privacy.settings.flat import storable
from jax_privacy.tasks import SINGLE_LABEL, TASKS, Task
from jax_privacy.tasks.calibration import Calibration
from jax_privacy.tasks.pooling import Pooling

_LOGITS_PROBED, _PROBE_TOLERANCE = 16, 1e-3


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A classifier without its weights."""

    architecture: Architecture
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    task: Task = SINGLE_LABEL

    def model(self) -> Model:
        shape = self.preprocessing.input_shape
        if self.preprocessing.size:
            self.architecture.require_input(self.preprocessing.image_shape)
        elif not self.architecture.takes_vectors:
            raise UserError(
                f"The data is feature vectors, but {self.architecture.name} takes images. Set "
                "model.name=linear with no model.weights, or give a model.function."
            )
        is_foreign = isinstance(self.architecture, Custom)
        architecture, classes = self.architecture, len(self.classes)
        if not (self.preprocessing.slices and isinstance(architecture, BuiltIn)):
            return Model(self._over_slices(architecture.network(classes)), shape, is_foreign)
        return Model(
            lambda x, mode: architecture.head(self.features(x, mode), mode, classes), shape
        )

    def features(self, inputs: jax.Array, mode: Mode) -> jax.Array:
        """What a built-in network's head is given."""
        assert isinstance(self.architecture, BuiltIn)
        return self._over_slices(self.architecture.features)(inputs, mode)

    def _over_slices(self, network: Network) -> Network:
        """With volumes, the mean of its outputs for each slice."""
        inputs = self.preprocessing

        def pooled(volumes: jax.Array, mode: Mode) -> jax.Array:
            each = network(volumes.reshape(-1, *inputs.image_shape), mode)
            return each.reshape(len(volumes), inputs.slices, *each.shape[1:]).mean(axis=1)

        return pooled if inputs.slices else network

    def as_json(self) -> dict[str, Any]:
        calibration, pooling = self.task.calibration, self.task.pooling
        return {
            "architecture": self.architecture.as_json(),
            "classes": list(self.classes),
            "preprocessing": self.preprocessing.as_json(),
            # Each of these is stored only if it is not the default.
            **({} if self.task.name == SINGLE_LABEL.name else {"task": self.task.name}),
            **({"calibration": dataclasses.asdict(calibration)} if calibration else {}),
            **({"pooling": dataclasses.asdict(pooling)} if pooling else {}),
        }

    def probe(self, weights: Arrays) -> dict[str, Any]:
        """For a user's own model: its logits for a made-up input, by which its code is known."""
        if not isinstance(self.architecture, Custom):
            return {}
        model = self.model()
        inputs = np.random.default_rng(0).standard_normal((1, *model.input_shape), np.float32)
        with jax.default_matmul_precision("highest"):
            logits = jax.jit(lambda w, x: model.apply(w, x, Mode()))(weights, inputs)
        return {"probe": np.nan_to_num(np.asarray(logits[0, :_LOGITS_PROBED], np.float64)).tolist()}

    @classmethod
    def stored_in(cls, release: Release) -> "Blueprint":
        """A custom architecture lacks its code, which a release does not hold."""
        record = release.model()
        try:
            stored = record["preprocessing"].items()
            fields: dict[str, Any] = {
                key: tuple(x) if isinstance(x, list) else x for key, x in stored
            }
            architecture, classes = (
                registry.from_settings(record["architecture"]),
                record["classes"],
            )
            task = TASKS[record.get("task", SINGLE_LABEL.name)]
            if "calibration" in record:
                task = dataclasses.replace(
                    task, calibration=Calibration.from_json(record["calibration"])
                )
            if "pooling" in record:
                task = dataclasses.replace(task, pooling=Pooling(**record["pooling"]))
            found = cls(
                architecture,
                tuple(classes),
                Preprocessing(**fields),
                task,
            )
            if not all(isinstance(name, str) for name in classes) or [*found.classes] != classes:
                raise TypeError("the classes are not a list of names")
            found.model()
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{release.folder / MODEL} is incomplete or damaged: {error}") from None
        return found

    @classmethod
    def of_release(cls, release: Release, config: ConfigDict | None) -> "Blueprint":
        found = cls.stored_in(release)
        if not isinstance(stored := found.architecture, Custom):
            return found
        if config is None or config.model.function is None:
            raise UserError(
                f"{release.folder} holds a model.function. Give its config too: --config=FILE, "
                "or load_model(folder, config)."
            )
        architecture = dataclasses.replace(stored, code=config.model.function)
        found = dataclasses.replace(found, architecture=architecture)
        problem = f"model.function is not the code that {release.folder} was trained with"
        if expected := release.model().get("probe"):
            found._require_outputs(release, expected, problem)
        elif storable(config)["model.function"] != stored.function:
            console.warn(f"{problem}.")
        return found

    def _require_outputs(self, release: Release, expected: list[float], problem: str) -> None:
        """Its source would not tell: a comment may have changed, or a helper that it calls."""
        weights = release.weights()
        require_same_weights(self.model().shapes, weights, str(release.folder))
        error = np.linalg.norm(np.subtract(self.probe(weights)["probe"], expected))
        if error > _PROBE_TOLERANCE * np.linalg.norm(expected):
            raise UserError(f"{problem}, and gives other outputs. Give the config as it was then.")
