"""What model.json holds: the network, its classes and its preprocessing."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.config.flat import storable
from jax_privacy.data.augment import Preprocessing
from jax_privacy.errors import UserError
from jax_privacy.models import registry
from jax_privacy.models.architecture import Architecture
from jax_privacy.models.model import Model
from jax_privacy.models.networks.custom import Custom
from jax_privacy.release.contents import MODEL, Release
from jax_privacy.tasks import SINGLE_LABEL, TASKS, Task
from jax_privacy.tasks.calibration import Calibration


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
            self.architecture.require_input(shape)
        elif not self.architecture.takes_vectors:
            raise UserError(
                f"The data is feature vectors, but {self.architecture.name} takes images. Set "
                "model.name=linear with no model.weights, or give a model.function."
            )
        is_foreign = isinstance(self.architecture, Custom)
        return Model(self.architecture.network(len(self.classes)), shape, is_foreign)

    def as_json(self) -> dict[str, Any]:
        calibration = self.task.calibration
        return {
            "architecture": self.architecture.as_json(),
            "classes": list(self.classes),
            "preprocessing": self.preprocessing.as_json(),
            # These two are left out where they can be, as in files from before they existed.
            **({} if self.task.name == SINGLE_LABEL.name else {"task": self.task.name}),
            **({"calibration": dataclasses.asdict(calibration)} if calibration else {}),
        }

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
        if storable(config)["model.function"] != stored.function:
            console.warn(f"model.function is not the code that {release.folder} was trained with.")
        architecture = dataclasses.replace(stored, code=config.model.function)
        return dataclasses.replace(found, architecture=architecture)
