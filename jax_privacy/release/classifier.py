"""A released model, ready to use."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from jax_privacy import console, tasks
from jax_privacy.data import dataset, doubts
from jax_privacy.data.images.indexed import (
    ArrayImages,
    FeatureVectors,
    Images,
    ListedImages,
    in_parallel,
)
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.images.picture import Geometry
from jax_privacy.data.images.volumes import Series
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import arrays
from jax_privacy.data.sources.files import as_examples, image_files
from jax_privacy.data.sources.source import UNCERTAIN
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError, choices, flag, listing
from jax_privacy.models.loading import require_same_weights
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.contents import Release
from jax_privacy.release.trained_on import TrainedOn
from jax_privacy.runtime import devices
from jax_privacy.settings import load_config, validate
from jax_privacy.tasks import quality
from jax_privacy.tasks.pooling import in_order_of_appearance
from jax_privacy.training.evaluation import Cases, Evaluator

# One array of them all; a list of paths, arrays or Pillow images; or one array or Pillow image.
Inputs = np.ndarray | Image.Image | Sequence[Any]


def load_model(
    folder: str | PathLike[str], config: ConfigDict | str | PathLike[str] | None = None
) -> "Classifier":
    """Opens a release/ folder. A model that came from `model.function` needs its config too.

    That may be given by its path. Its data.window is used if the release has none.
    """
    if isinstance(config, str | PathLike):
        config = load_config(config)
    return Classifier(Release.open(os.fspath(folder)), config)


class Classifier:
    """Takes images in any form that `train` does, and preprocesses them as in training.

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
        self._release, self._geometry = release, self._geometry_for(config)
        self._may_stretch = self._blueprint.preprocessing.stretch or bool(
            config and config.data.stretch
        )

    @property
    def task(self) -> tasks.Task:
        return self._blueprint.task

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """A copy, by name. A child model must name the release's folder, so that its ε is added."""
        return {name: each.copy() for name, each in self._weights.items()}

    def losses(self, images: Inputs, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Each image's, by its class's name or number; or by a row of 1, 0 and −1 for several."""
        logits, given = self.logits(images), np.asarray(labels)
        is_single, count = self.task.name == tasks.SINGLE_LABEL.name, len(self.classes)
        if given.dtype.kind in "OU":
            numbers = {name: at for at, name in enumerate(self.classes)}
            given = np.array([numbers.get(str(each), -1) for each in given])
        shape, allowed = (
            (logits.shape[:1], range(count)) if is_single else (logits.shape, (-1, 0, 1))
        )
        if given.shape != shape or not np.isin(given, allowed).all():
            wanted = "a class's name or number" if is_single else f"a row of {count} answers"
            raise UserError(f"labels must have {wanted} for each of the {len(logits):,} images.")
        return self.task.exact_losses(logits, given.astype(int))

    def losses_on(self, split: Split, classes: tuple[str, ...]) -> np.ndarray:
        """The same for a split that is already read, whose labels count these `classes`."""
        self._require_shape(split.read(np.zeros(1, int)).shape[1:])
        labels, (evaluator, weights) = (
            self._as_our_labels(split, classes, UNCERTAIN),
            self._on_devices,
        )
        found = evaluator.outputs(weights, split.read, len(split))
        return np.concatenate([self.task.exact_losses(logits, labels[at]) for at, logits in found])

    def logits(self, images: Inputs) -> np.ndarray:
        """The network's outputs, before any calibration: a row for each image."""
        problems: list[str] = []
        _, found = self._logits_of_readable(images, problems)
        if problems:
            raise UserError(f"These could not be classified:{listing(problems)}")
        return found

    def probabilities(self, images: Inputs, groups: Sequence[Any] | None = None) -> np.ndarray:
        """One row for each image, and one column for each class.

        A model with `task.level=group` takes each image's id in `groups`, and then gives one row
        for each id, in the order in which they first appear.
        """
        return self._probabilities(self.logits(images), groups)

    def predict(self, images: Inputs, groups: Sequence[Any] | None = None) -> list[Any]:
        """Each row's class, by the release's thresholds; or a list, for several labels."""
        found = self.task.predictions(self.probabilities(images, groups), self.classes)
        return [each.label for each in found]

    def predict_files(
        self, paths: Sequence[str], problems: list[str], owners: Mapping[str, str] | None = None
    ) -> list[tuple[str, tasks.Prediction, np.ndarray]]:
        """Each image or volume, or each of their `owners`, with a prediction and probabilities.

        What cannot be read goes in `problems`, and its owner gets no answer.
        """
        items = self._with_series(paths)
        paths = [each.paths[0] if isinstance(each, Series) else each for each in items]
        readable, logits = self._logits_of_readable(items, problems)
        names = np.array([owners[path] for path in paths] if owners else paths, object)
        is_whole = ~np.isin(names[readable], np.delete(names, readable))
        kept = names[readable][is_whole].tolist()
        found = self._probabilities(logits[is_whole], kept if owners else None)
        answered = dict.fromkeys(kept) if owners else kept
        return list(zip(answered, self.task.predictions(found, self.classes), found, strict=True))

    def evaluate(self, config: ConfigDict, data: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """result.json's figures, on the config's evaluation split. Classes are matched by name."""
        validate(config)
        geometry = self._geometry_for(config)
        given = DataSettings.of(config, data)
        settings = dataclasses.replace(
            given,
            name=given.name if data is None else "arrays",
            slices=geometry.slices,
            exclusive=None if self.task.name == tasks.SINGLE_LABEL.name else False,
            size=geometry.size,
            channels=geometry.channels,
            fit=geometry.fit,
            window=geometry.window,
            stretch=self._may_stretch or config.data.stretch,
        )
        split, names, is_everything = dataset.load_evaluation(settings)
        if is_everything or not ("train" in settings.eval_split or self.privacy["data_is_public"]):
            split = self._never_trained_on(split, is_everything)
        self._require_shape(split.read(np.zeros(1, int)).shape[1:])
        # A label that no cell names is absent. One that has no column is unknown.
        labels = self._as_our_labels(split, names, 0 if settings.label_separator else UNCERTAIN)
        evaluator, weights = self._on_devices
        split = dataclasses.replace(split, labels=labels)
        if self.task.pooling and split.groups is None:
            raise UserError(
                "This model answers for a whole patient, but nothing says whose each image is. Set "
                "data.group_column or data.group_pattern."
            )
        scores, split = evaluator.score(weights, split, self.task), Cases.of(split, self.task).split
        calibration, named = self.task.calibration, config.task.positive_class
        positive = calibration.positive if calibration else None
        if named in self.classes and len(self.classes) == 2 and labels.ndim == 1:
            positive = self.classes.index(named)
        found = quality.assess(
            scores, self.classes, split.record_numbers, split.attributes, positive
        )
        return {**scores.metrics, **found, "evaluation_examples": scores.count}

    def _never_trained_on(self, split: Split, is_everything: bool) -> Split:
        trained_on = TrainedOn.beside(self._release)
        if trained_on is None:
            if is_everything:
                console.say(
                    f"Scoring all {len(split):,} images. The model's run folder is not at hand, so "
                    "any that it was trained on are among them."
                )
            return split
        is_trained = trained_on.has(split)
        if is_trained.all():
            problem = "The model was trained on every one of these images, or on their people."
            other = "If these are other people with the same ids", flag("data.group_column", "none")
            raise UserError(problem if split.groups is None else choices(problem, other))
        if is_trained.any():
            console.say(f"Leaving out {is_trained.sum():,} images of records that it trained on.")
        return split.taking(np.flatnonzero(~is_trained))

    def _geometry_for(self, config: ConfigDict | None) -> Geometry:
        """A model that learned from eight-bit images can be given deep ones, with their window."""
        own = self._blueprint.preprocessing.geometry
        given = None if config is None else DataSettings.of(config).window
        if own.window and given and given != own.window:
            low, high = own.window
            raise UserError(
                f"data.window differs from the model's own, {low:g},{high:g}, and the model would "
                "misread such images. Leave it unset."
            )
        return dataclasses.replace(own, window=own.window or given)

    def _as_our_labels(self, split: Split, names: tuple[str, ...], unnamed: int) -> np.ndarray:
        if tasks.for_labels(split.labels).name != self.task.name:
            raise UserError(
                "Of the model and the data, only one has several labels for an image. Give "
                "data.label_column and data.label_separator as they were in training."
            )
        used = [names[label] for label in np.flatnonzero(split.class_sizes(len(names))[0])]
        ours = {name: number for number, name in enumerate(self.classes)}
        if unknown := [name for name in used if name not in ours]:
            raise UserError(f"The data has classes that the model does not:{listing(unknown)}")
        numbers = np.array([ours.get(name, -1) for name in names])
        if split.labels.ndim == 1:
            return np.asarray(numbers[split.labels])
        labels = np.full((len(split), len(ours)), unnamed, np.int32)
        labels[:, numbers[numbers >= 0]] = split.labels[:, numbers >= 0]
        return labels

    def _probabilities(self, logits: np.ndarray, groups: Sequence[Any] | None) -> np.ndarray:
        if groups is not None and not (self.task.pooling and len(groups) == len(logits)):
            raise UserError(
                "groups needs an id for each image, and a model that was trained with "
                "task.level=group."
            )
        if groups is not None and self.task.pooling and len(logits):
            owners = in_order_of_appearance(np.array(groups, str))[1]
            logits = self.task.pooling.logits(
                logits, owners, self.task.name == tasks.SINGLE_LABEL.name
            )
        return self.task.probabilities(logits) if len(logits) else logits

    def _logits_of_readable(
        self, images: Inputs, problems: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the images that can be read, and their logits."""
        source, (evaluator, weights) = self._as_images(images), self._on_devices
        inspection = Inspection(self._geometry, count=len(source))
        is_readable = np.ones(len(source), bool)

        def read(positions: np.ndarray) -> np.ndarray:
            if isinstance(source, ArrayImages):
                return source.read(positions, self._geometry)
            pixels = np.zeros((len(positions), *evaluator.example.shape), np.uint8)
            found = in_parallel(functools.partial(inspection.pixels, source), positions)
            for row, each in enumerate(found):
                if isinstance(each, str):
                    problems.append(each)
                    is_readable[positions[row]] = False
                else:
                    pixels[row] = each
            return pixels

        found = evaluator.outputs(weights, read, len(source), "Predicting")
        logits = np.concatenate([np.zeros((0, len(self.classes))), *(each for _, each in found)])
        doubts.refuse(inspection.doubts(self._may_stretch, may_be_blank=True))
        return np.flatnonzero(is_readable), logits[is_readable]

    def _as_images(self, images: Any) -> Images:
        if isinstance(images, str | PathLike):
            raise UserError(f"Give a list of image files, such as [{images!r}].")
        if not self._blueprint.preprocessing.size:
            is_one = getattr(images, "ndim", 0) == 1
            found = arrays.images_of(images[None] if is_one else images, "images")
            self._require_shape(found.pixels.shape[1:] if isinstance(found, ArrayImages) else ())
            return found
        if self._geometry.slices:
            volumes = [images] if getattr(images, "ndim", 0) == 3 else images
            return ListedImages(list(map(self._as_a_volume, volumes)), "images")
        if arrays.is_one_image(images):
            images = [images]
        elif isinstance(images, np.ndarray) and not len(images):
            images = []
        elif isinstance(images, Iterator):
            images = list(images)
        found = arrays.images_of(images, "images", self._geometry.window)
        if isinstance(found, FeatureVectors):
            self._require_shape(found.pixels.shape[1:])
        return found

    def _with_series(self, paths: Sequence[str]) -> list[Any]:
        examples = as_examples("", paths) if self._geometry.slices else [(x,) for x in paths]
        return [Series(each) if len(each) > 1 else each[0] for each in examples]

    def _as_a_volume(self, item: Any) -> Any:
        """A folder stands for the one DICOM series in it."""
        if not (isinstance(item, str | PathLike) and os.path.isdir(item)):
            return item
        if len(found := self._with_series(image_files([os.fspath(item)], []))) != 1:
            raise UserError(f"{item} holds {len(found):,} volumes. Give a folder for each series.")
        return found[0]

    def _require_shape(self, shape: tuple[int, ...]) -> None:
        inputs = self._blueprint.preprocessing
        if shape != inputs.stored.shape:
            wanted = (
                f"images of shape {inputs.stored.shape}"
                if inputs.size
                else f"float feature vectors of length {inputs.channels:,}"
            )
            raise UserError(f"This model takes {wanted}.")

    @functools.cached_property
    def _on_devices(self) -> tuple[Evaluator, Any]:
        evaluator = Evaluator.of_images(self._model, self._blueprint.preprocessing)
        return evaluator, evaluator.devices.replicate(self._weights)
