"""What model.json holds: the network, its classes and its preprocessing."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.config.flat import storable
from jax_privacy.data.augment import Preprocessing
from jax_privacy.errors import UserError
from jax_privacy.models import registry
from jax_privacy.models.model import Model, Network
from jax_privacy.release.contents import MODEL, Release


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A classifier without its weights."""

    architecture: registry.Architecture
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    function: Callable[..., jax.Array] | None = None

    @property
    def network(self) -> Network:
        shape = self.preprocessing.input_shape
        return registry.build(self.architecture, len(self.classes), shape, self.function)

    def model(self) -> Model:
        return Model(self.network, self.preprocessing.input_shape)

    def as_json(self) -> dict[str, Any]:
        return {
            "architecture": self.architecture,
            "classes": list(self.classes),
            "preprocessing": dataclasses.asdict(self.preprocessing),
        }

    @classmethod
    def stored_in(cls, release: Release) -> "Blueprint":
        """With no `function`, which a release does not hold."""
        record = release.model()
        try:
            stored = record["preprocessing"].items()
            fields: dict[str, Any] = {
                key: tuple(x) if isinstance(x, list) else x for key, x in stored
            }
            architecture, classes = record["architecture"], record["classes"]
            found = cls(architecture, tuple(classes), Preprocessing(**fields))
            if not all(isinstance(name, str) for name in classes) or [*found.classes] != classes:
                raise TypeError("the classes are not a list of names")
            if architecture["name"] != "custom":
                _ = found.network
        except (LookupError, TypeError, AttributeError) as error:
            raise UserError(f"{release.folder / MODEL} is incomplete or damaged: {error}") from None
        return found

    @classmethod
    def of_release(cls, release: Release, config: ConfigDict | None) -> "Blueprint":
        found = cls.stored_in(release)
        if found.architecture["name"] != "custom":
            return found
        if config is None or config.model.function is None:
            raise UserError(
                f"{release.folder} holds a model.function. Give its config too: --config=FILE, "
                "or load_model(folder, config)."
            )
        if storable(config)["model.function"] != found.architecture.get("function"):
            console.warn(f"model.function is not the code that {release.folder} was trained with.")
        return dataclasses.replace(found, function=config.model.function)
