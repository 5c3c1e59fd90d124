"""What a network is before it has classes or weights: plain data, which a release stores."""

import abc
import dataclasses
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jax_privacy.errors import UserError
from jax_privacy.models import initializers, layers
from jax_privacy.models.model import Mode, Network

Arrays = dict[str, np.ndarray]
# The mean and standard deviation of each colour channel, for pixels in [0, 1].
Statistics = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET_STATISTICS: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class Architecture(abc.ABC):
    """Each field is the `model` setting of the same name, or comes with published weights."""

    name: ClassVar[str]
    takes_vectors: ClassVar[bool] = False

    @abc.abstractmethod
    def network(self, classes: int) -> Network: ...

    def require_input(self, shape: tuple[int, ...]) -> None:
        """Refuses images of a height, width and channels that the network cannot take."""
        if min(shape[:2]) < (smallest := self.smallest_side(shape[2])):
            raise UserError(
                f"The images are {shape[1]}×{shape[0]}, but model.name={self.name} needs at "
                f"least {smallest}×{smallest}. Set data.image_size={smallest}."
            )

    def smallest_side(self, channels: int) -> int:
        return 1

    def adapted(
        self, weights: Arrays, input_shape: tuple[int, ...], trained_on: tuple[int, ...] = ()
    ) -> Arrays:
        """Pretrained weights, with any that depend on the images' size brought to this one.

        `trained_on` is the input shape that they were made for. Empty means square images.
        """
        return weights

    def is_measured(self, weight: str) -> bool:
        """Whether that weight is measured privately before training, and so is never trained."""
        return False

    def fixed_weights(self, seed: int, input_shape: tuple[int, ...]) -> Arrays:
        """Those that are made from the seed alone. They are never trained either."""
        return {}

    def is_trainable(self, weight: str) -> bool:
        return not self.is_measured(weight)

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, **{name: getattr(self, name) for name in self.settings()}}

    @classmethod
    def settings(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.compare]


@dataclasses.dataclass(frozen=True)
class BuiltIn(Architecture):
    """A head after features. Kept apart, they let a head train on features computed once."""

    # The settings that leave the features as they are.
    head_settings: ClassVar[tuple[str, ...]] = ()
    # The values of model.feature_statistics that its head takes.
    statistics_kinds: ClassVar[tuple[str, ...]] = ()
    # False for a fixed transform, whose features can be cached whatever is trained.
    features_have_weights: ClassVar[bool] = True
    # For a message: the Hugging Face models that `from_hub_config` knows. These need their weights,
    # so model.name does not offer them.
    hub_models: ClassVar[str] = ""
    # Of the images that published weights were trained on, where their files do not say.
    statistics: ClassVar[Statistics | None] = None
    # Whether a linear head's matrix is stored as (classes, features).
    head_is_transposed: ClassVar[bool] = False

    @abc.abstractmethod
    def features(self, images: jax.Array, mode: Mode) -> jax.Array: ...

    @abc.abstractmethod
    def head(self, features: jax.Array, mode: Mode, classes: int) -> jax.Array: ...

    @property
    def has_linear_head(self) -> bool:
        """Whether `head` is `prepared` and then one dense layer. Such a head trains faster."""
        return False

    def prepared(self, features: jax.Array) -> jax.Array:
        """The part of `head` that comes before its trainable layers."""
        return features

    def network(self, classes: int) -> Network:
        return lambda images, mode: self.head(self.features(images, mode), mode, classes)

    def is_measured(self, weight: str) -> bool:
        return f"{layers.MEASURED}/" in weight

    def features_as_json(self) -> dict[str, Any]:
        return {name: x for name, x in self.as_json().items() if name not in self.head_settings}

    @classmethod
    def from_hub_config(cls, config: Mapping[str, Any]) -> Self | None:
        """The architecture that a Hugging Face config.json describes, if it is of this family."""
        return None

    @classmethod
    def from_checkpoint(cls, weights: Arrays) -> Self | None:
        """The architecture of a checkpoint of De et al., if it is of this family."""
        return None

    def converted(self, tensors: Arrays) -> Arrays:
        """Published weights, under our names and in our layout."""
        return tensors


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithLinearHead(BuiltIn):
    """Its head is one dense layer, before which the features may be centred and whitened."""

    head_settings = ("normalise_features", "feature_statistics")
    statistics_kinds = ("mean", "whiten")
    head_name: ClassVar[str]

    normalise_features: bool = False
    feature_statistics: str = "none"

    def head(self, features: jax.Array, mode: Mode, classes: int) -> jax.Array:
        return self.dense(self.prepared(features), mode, classes)

    @property
    def has_linear_head(self) -> bool:
        return True

    def prepared(self, features: jax.Array) -> jax.Array:
        return layers.prepared_features(features, self.normalise_features, self.feature_statistics)

    def dense(self, prepared: jax.Array, mode: Mode, classes: int) -> jax.Array:
        flat = prepared.reshape(len(prepared), -1)
        return layers.dense(flat, self.head_name, mode, classes, initializers.ZEROS)


def renamed(tensors: Arrays, patterns: Mapping[str, str]) -> Arrays:
    """With each regular expression replaced, in turn, in every name."""
    for pattern, replacement in patterns.items():
        tensors = {re.sub(pattern, replacement, name): x for name, x in tensors.items()}
    return tensors
