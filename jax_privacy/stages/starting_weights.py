"""Pretrained weights as a run's starting point."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jax_privacy.core.accounting import Guarantee
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError, choices, flag
from jax_privacy.models import pretrained
from jax_privacy.models.architecture import Arrays, BuiltIn
from jax_privacy.models.loading import require_same_weights
from jax_privacy.models.model import Model
from jax_privacy.models.pretrained import Pretrained
from jax_privacy.release import verification
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.contents import Release
from jax_privacy.release.plain_words import DECLARED_PUBLIC
from jax_privacy.settings import conditions
from jax_privacy.stages import from_config
from jax_privacy.stages.lineage import OWN_RELEASE, is_same_benchmark


def load(config: ConfigDict) -> Pretrained | None:
    if not config.model.weights:
        return None
    parent = Release.at(config.model.weights)
    if parent is None:
        return _foreign(config)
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
        has_same_numbers=is_same_benchmark(
            parent.statement()["data"], DataSettings.of(config).name
        ),
    )


def _foreign(config: ConfigDict) -> Pretrained:
    path = Path(config.model.weights).expanduser()
    if path.is_file() and verification.version_of_weights(path):
        raise UserError(
            f"{path} is from one of our releases, whose budget must be added to this run's. Give "
            "the release's whole folder as model.weights."
        )
    if conditions.has_own_weights(config):
        found = pretrained.load(config.model.weights, is_own=True)
        return dataclasses.replace(found, source=found.source + DECLARED_PUBLIC)
    try:
        return pretrained.load(config.model.weights)
    except pretrained.UnknownNames:
        if not conditions.ARRAYS[0](config):
            raise
    problem = (
        f"{path} holds no published network, so it is taken for your own weights. ε does not cover "
        "whatever they were trained on."
    )
    answer = "If that was public data, and none of this", flag("model.weights_are_public", "true")
    raise UserError(choices(problem, answer))


def sha256(start: Pretrained) -> str:
    digest = hashlib.sha256()
    for name in sorted(start.weights):
        digest.update(name.encode() + start.weights[name].tobytes())
    return digest.hexdigest()


def own(start: Pretrained, config: ConfigDict, blueprint: Blueprint, model: Model) -> Arrays:
    """What a file of bare arrays gives: every weight, or exactly those that model.load names."""
    new = {*model.head_names} if config.model.new_head else set()
    names = from_config.weight_names(config, "model.load", model) - new
    wanted = {x: model.shapes[x] for x in names if not blueprint.architecture.is_measured(x)}
    is_whole = config.model.load.strip() == "all"
    given = {k: x for k, x in start.weights.items() if (k not in new if is_whole else k in wanted)}
    try:
        require_same_weights(wanted, given, config.model.weights)
    except UserError as error:
        fix = "To load a part, name it in model.load. For another head, set model.new_head=true."
        raise UserError(f"{error}\n{fix}") from None
    return given | {name: np.zeros(model.shapes[name].shape, np.float32) for name in new}


def for_model(
    start: Pretrained, blueprint: Blueprint, model: Model, new_head: bool | None
) -> Arrays:
    """Exactly the model's weights, from those of a known architecture."""
    assert start.architecture
    shape = blueprint.preprocessing.image_shape
    weights = dict(start.architecture.adapted(start.weights, shape, start.input_shape))
    if not start.is_release:  # These are only a place for what will be measured.
        measured = {
            name: x for name, x in model.shapes.items() if blueprint.architecture.is_measured(name)
        }
        weights |= {name: np.zeros(like.shape, np.float32) for name, like in measured.items()}
    head = {name: model.shapes[name].shape for name in model.head_names}
    if _why_a_new_head(start, blueprint, model, new_head):
        # From zero, so that no budget goes on unlearning a random start.
        weights |= {name: np.zeros(shape, np.float32) for name, shape in head.items()}
    elif start.classes and start.classes != blueprint.classes:
        order = [start.classes.index(name) for name in blueprint.classes]
        weights |= {name: weights[name][..., order] for name in head}
    require_same_weights(model.shapes, weights, start.source)
    return weights


def in_words(start: Pretrained, config: ConfigDict, blueprint: Blueprint, model: Model) -> str:
    new_head = config.model.new_head
    if start.architecture:
        reason = _why_a_new_head(start, blueprint, model, new_head)
    else:
        is_loaded = {*model.head_names} <= from_config.weight_names(config, "model.load", model)
        reason = (
            "model.new_head says so" if new_head else "model.load leaves it out" * (not is_loaded)
        )
    return f"{start.source}, " + (f"with a new head, since {reason}" if reason else "with its head")


def _why_a_new_head(
    start: Pretrained, blueprint: Blueprint, model: Model, new_head: bool | None
) -> str:
    """Or nothing, if the pretrained one is kept."""
    ours, its = blueprint.classes, start.classes or blueprint.classes
    fits = all(
        name in start.weights and start.weights[name].shape == model.shapes[name].shape
        for name in model.head_names
    )
    is_same = its == ours or (not start.is_release and sorted(its) == sorted(ours))
    if new_head:
        return "model.new_head says so"
    if not (fits and is_same):
        return "its own is for other classes"
    if isinstance(blueprint.architecture, BuiltIn) and blueprint.architecture != start.architecture:
        return "its own is for other settings"
    has_names = start.classes and (start.has_same_numbers or not all(map(str.isdecimal, its)))
    if new_head is None and not has_names:
        return "its classes are only numbered. If they are these, set model.new_head=false"
    return ""
