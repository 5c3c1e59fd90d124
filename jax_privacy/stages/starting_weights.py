"""Pretrained weights as a run's starting point."""

import hashlib

import numpy as np
from ml_collections import ConfigDict

from jax_privacy.core.accounting import Guarantee
from jax_privacy.models import pretrained
from jax_privacy.models.architecture import Arrays, BuiltIn
from jax_privacy.models.loading import require_same_weights
from jax_privacy.models.model import Model
from jax_privacy.models.pretrained import Pretrained
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.contents import Release

OWN_RELEASE = "a jax-privacy release"


def load(config: ConfigDict) -> Pretrained | None:
    if not config.model.weights:
        return None
    parent = Release.at(config.model.weights)
    if parent is None:
        return pretrained.load(config.model.weights)
    blueprint = Blueprint.of_release(parent, config)
    inputs = blueprint.preprocessing
    return Pretrained(
        f"{OWN_RELEASE} with {Guarantee.from_json(parent.statement())}",
        blueprint.architecture,
        parent.weights(),
        (inputs.mean, inputs.std),
        inputs.channels,
        blueprint.classes,
        is_release=True,
        input_shape=inputs.image_shape,
    )


def sha256(start: Pretrained) -> str:
    digest = hashlib.sha256()
    for name in sorted(start.weights):
        digest.update(name.encode() + start.weights[name].tobytes())
    return digest.hexdigest()


def for_model(start: Pretrained, blueprint: Blueprint, model: Model, new_head: bool) -> Arrays:
    """Exactly the model's weights. The head is kept only if its classes and settings are."""
    shape = blueprint.preprocessing.image_shape
    weights = dict(start.architecture.adapted(start.weights, shape, start.input_shape))
    if isinstance(blueprint.architecture, BuiltIn) and blueprint.architecture != start.architecture:
        new_head = True
    if not start.is_release:  # These are only a place for what will be measured.
        measured = {
            name: x for name, x in model.shapes.items() if blueprint.architecture.is_measured(name)
        }
        weights |= {name: np.zeros(like.shape, np.float32) for name, like in measured.items()}
    head = {name: model.shapes[name].shape for name in model.head_names}
    fits = all(name in weights and weights[name].shape == shape for name, shape in head.items())
    known = start.classes or blueprint.classes
    if (
        fits
        and not start.is_release
        and known != blueprint.classes
        and sorted(known) == sorted(blueprint.classes)
    ):
        order = [known.index(name) for name in blueprint.classes]
        weights |= {name: weights[name][..., order] for name in head}
        known = blueprint.classes
    if new_head or not fits or known != blueprint.classes:
        # From zero, so that no budget goes on unlearning a random start.
        weights |= {name: np.zeros(shape, np.float32) for name, shape in head.items()}
    require_same_weights(model.shapes, weights, start.source)
    return weights
