"""Pretrained weights as a run's starting point, and the privacy that they have already spent."""

import dataclasses
import hashlib
import math

import numpy as np
from ml_collections import ConfigDict

from jax_privacy.errors import UserError
from jax_privacy.experiment.building import Blueprint
from jax_privacy.models import dinov2, pretrained
from jax_privacy.models.loading import require_same_weights
from jax_privacy.models.model import Model
from jax_privacy.models.pretrained import Pretrained
from jax_privacy.privacy.accounting import Mechanism
from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.statement import guarantee_in
from jax_privacy.training.release import Release

_PARENT = "parent model's "


def load(config: ConfigDict) -> Pretrained | None:
    if not config.model.weights:
        return None
    parent = _parent(config)
    if parent is None:
        return pretrained.load(config.model.weights)
    blueprint = Blueprint.of_release(parent, config.model.function)
    inputs = blueprint.preprocessing
    return Pretrained(
        f"a jax-privacy release with {guarantee_in(parent.statement())}",
        blueprint.architecture,
        parent.weights(),
        (inputs.mean, inputs.std),
        inputs.channels,
        blueprint.classes,
    )


def inherited_mechanisms(config: ConfigDict) -> tuple[Mechanism, ...]:
    """A parent may have seen the same records, so all that it spent is spent again here."""
    parent = _parent(config)
    if parent is None:
        return ()
    if faults := parent.faults():
        raise UserError(f"model.weights is {parent.folder}, which fails to verify: {faults[0]}.")
    facts = parent.statement()
    plan = Plan.from_json(facts)
    if not math.isfinite(plan.epsilon):
        is_same_benchmark = facts["data"] == config.data.name not in ("folder", "csv", "npz")
        has_parent = any(each.name.startswith(_PARENT) for each in plan.others)
        if facts["data_is_public"] and not (is_same_benchmark or has_parent):
            return ()
        if config.privacy.mode == "private":
            raise UserError(
                f"model.weights is {parent.folder}, which was trained without noise on this same "
                "data, or on data that is not public, so no ε could hold. Train it privately, or "
                "on other data with data.public=true."
            )
    if (facts["group_column"] or "") != config.data.group_column:
        raise UserError(
            f"model.weights is {parent.folder}, whose budget is per "
            f"{facts['group_column'] or 'image'}, but this run's is per "
            f"{config.data.group_column or 'image'}. They cannot be added; make data.group_column "
            "the same."
        )
    return tuple(dataclasses.replace(each, name=_PARENT + each.name) for each in plan.mechanisms)


def inherited_caveats(config: ConfigDict) -> list[str]:
    parent = _parent(config)
    if parent is None or not inherited_mechanisms(config):
        return []
    reasons = parent.statement()["not_releasable_because"]
    return [f"Its parent model is not releasable. {reason}" for reason in reasons]


def sha256(start: Pretrained) -> str:
    digest = hashlib.sha256()
    for name in sorted(start.weights):
        digest.update(name.encode() + start.weights[name].tobytes())
    return digest.hexdigest()


def fitted(
    start: Pretrained, model: Model, classes: tuple[str, ...], new_head: bool
) -> dict[str, np.ndarray]:
    """Exactly the model's weights. A head is kept only if it is for the same classes."""
    weights = dict(start.weights)
    if dinov2.POSITIONS in weights:
        size = model.input_shape[:2]
        weights[dinov2.POSITIONS] = dinov2.resized_positions(weights[dinov2.POSITIONS], *size)
    head = {name: model.shapes[name].shape for name in model.head_names}
    fits = all(name in weights and weights[name].shape == shape for name, shape in head.items())
    if new_head or not fits or start.classes not in (None, classes):
        # From zero, so that no budget goes on unlearning a random start.
        weights |= {name: np.zeros(shape, np.float32) for name, shape in head.items()}
    require_same_weights(model.shapes, weights, start.source)
    return weights


def _parent(config: ConfigDict) -> Release | None:
    return Release.at(config.model.weights) if config.model.weights else None
