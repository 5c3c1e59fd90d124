"""A released model, ready to use."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.config import validate
from jax_privacy.data import dataset
from jax_privacy.data.images.decoding import Geometry
from jax_privacy.data.images.indexed import EncodedImages, Images
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import registry
from jax_privacy.data.sources.npz import array_part
from jax_privacy.errors import UserError, listing
from jax_privacy.models.loading import require_same_weights
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.contents import Release
from jax_privacy.runtime import devices
from jax_privacy.training.evaluation import Evaluator

Inputs = np.ndarray | Sequence[str | PathLike[str]]


def load_model(folder: str | PathLike[str], config: ConfigDict | None = None) -> "Classifier":
    """Opens a release/ folder. A model that came from `model.function` needs its config too."""
    return Classifier(Release.open(os.fspath(folder)), config)


class Classifier:
    """Takes a list of image files, or a uint8 array of images, and preprocesses as in training.

    `classes` names the outputs, and `privacy` is the release's privacy.json.
    """

    def __init__(self, release: Release, config: ConfigDict | None) -> None:
        devices.start()
        self._blueprint = Blueprint.of_release(release, config)
        self._model = self._blueprint.model()
        self.classes = self._blueprint.classes
        self.privacy = release.statement()
        self._weights = release.weights()
        require_same_weights(self._model.shapes, self._weights, str(release.folder))
        preprocessing = self._blueprint.preprocessing
        self._geometry = Geometry(preprocessing.loaded_size, preprocessing.channels)

    def probabilities(self, images: Inputs) -> np.ndarray:
        """One row for each image, and one column for each class."""
        source = _as_images(images)
        evaluator, weights = self._on_devices
        found = evaluator.outputs(
            weights, lambda at: source.read(at, self._geometry), len(source), "Predicting"
        )
        logits = np.concatenate([np.zeros((0, len(self.classes))), *(each for _, each in found)])
        return self._blueprint.task.probabilities(logits) if len(logits) else logits

    def predict(self, images: Inputs) -> list[str]:
        """The likeliest class of each image."""
        return [self.classes[best] for best in self.probabilities(images).argmax(axis=1)]

    def readable(self, paths: Sequence[str], problems: list[str]) -> list[str]:
        """The files that are images. What is wrong with each other is added to `problems`."""
        images, inspection = _as_images(paths), Inspection(self._geometry, problems)
        digests = inspection.digests(images, np.arange(len(paths)))
        return [path for path, digest in zip(paths, digests, strict=True) if digest]

    def evaluate(self, config: ConfigDict) -> dict[str, Any]:
        """Accuracy and loss on the config's evaluation split. Classes are matched by name."""
        validate(config)
        size, channels = self._geometry.size, self._geometry.channels
        settings = dataclasses.replace(DataSettings.of(config), size=size, channels=channels)
        trained_by = self.privacy["group_column"] or ""
        if (
            registry.of(settings.name).has_columns
            and settings.holdout < 1
            and settings.group_column != trained_by
        ):
            console.warn(
                f"The model was trained with data.group_column={trained_by!r}. With another, other "
                "images are held out of a file with no splits, and training images get scored."
            )
        split, names = dataset.load_evaluation(settings)
        used = [names[label] for label in np.unique(split.labels)]
        if unknown := [name for name in used if name not in self.classes]:
            raise UserError(f"The data has classes that the model does not:{listing(unknown)}")
        numbers = np.array([self.classes.index(n) if n in self.classes else -1 for n in names])
        evaluator, weights = self._on_devices
        split = dataclasses.replace(split, labels=numbers[split.labels])
        scores = evaluator.score(weights, split, self._blueprint.task)
        return {**scores.metrics, "evaluation_examples": scores.count}

    @functools.cached_property
    def _on_devices(self) -> tuple[Evaluator, Any]:
        evaluator = Evaluator.of_images(self._model, self._blueprint.preprocessing)
        return evaluator, evaluator.devices.replicate(self._weights)


def _as_images(images: Inputs) -> Images:
    if isinstance(images, str | PathLike):
        raise UserError(f"Give a list of image files, such as [{images!r}].")
    if isinstance(images, np.ndarray) and len(images):
        return array_part(images, np.zeros(len(images), int), "The array of images").images
    return EncodedImages.from_files("", [os.fspath(path) for path in images])
