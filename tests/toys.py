"""The real trainer and updater, on a model whose gradient is simply its input."""

import dataclasses

import haiku as hk
import jax.numpy as jnp
import numpy as np
import optax

from jax_privacy.core.gate import Gate
from jax_privacy.core.plan import Plan
from jax_privacy.core.recipe import Recipe
from jax_privacy.core.records import Records
from jax_privacy.core.secret import Secret
from jax_privacy.core.trainer import Trainer
from jax_privacy.core.updater import Updater
from jax_privacy.data.dataset import Dataset
from jax_privacy.data.split import Split
from jax_privacy.models import initializers
from jax_privacy.models.model import Model
from jax_privacy.runtime.devices import first_copy
from jax_privacy.tasks.single_label import SingleLabel
from jax_privacy.training.layout import Layout
from jax_privacy.training.objective import Objective
from tests.helpers import flat


@dataclasses.dataclass(frozen=True)
class GivenViews:
    """A stored input is its own views, already normalised."""

    multiplicity: int

    def __call__(self, image, words):
        return image

    def for_scoring(self, images):
        return images[:, 0]


class OutputAsLoss(SingleLabel):
    def losses(self, logits, targets):
        return logits[:, 0]


def two_equal_layers(x, mode):
    total = 0
    for name, half in zip("ab", jnp.split(x, 2, axis=1), strict=True):
        with hk.name_scope(name):
            total += half @ hk.get_parameter("w", (half.shape[1], 1), init=initializers.ZEROS)
    return total


def records_of(inputs, labels=None, groups=None, images_per_group=1, weights=None):
    labels = np.zeros(len(inputs), np.int32) if labels is None else labels
    return Records(Split(inputs.__getitem__, labels, groups), images_per_group, weights)


def gate_of(split, plan=None, seed=0, slots=1, folder=None, held_out=None):
    data = Dataset(split, split, held_out, (), (), False, None, False, False, ())
    gate = Gate.around(data, slots, seed)
    return gate.opened(plan, folder) if plan else gate


def gate_for(inputs, plan=None, labels=None, groups=None, **options):
    labels = np.zeros(len(inputs), np.int32) if labels is None else labels
    return gate_of(Split(inputs.__getitem__, labels, groups), plan, **options)


def recipe_for(plan, objective, records, optimizer=None, ema_decay=0.0, trainable=None):
    names = frozenset(trainable or objective.model.shapes)
    return Recipe(plan, objective, optimizer or optax.sgd(1.0), ema_decay, names, records.shapes)


def trainer_for(recipe, records, layout, secret=0, updater=None):
    start = recipe.initial_state(recipe.objective.model.initial_weights(0))
    secret = Secret.from_seed(secret) if isinstance(secret, int) else secret
    return Trainer(updater or Updater(recipe, layout), records, secret, start)


def toy(
    gradients,
    batch_size=None,
    sigma=0.0,
    clip_norm=1.0,
    steps=1,
    secret=0,
    groups=None,
    recipe_options=None,
    mechanism=None,
    clip_quantile=0.0,
    **layout,
):
    """A trainer on given gradients: (records, size), or (records, views, size)."""
    gradients = np.asarray(gradients, np.float32)
    if gradients.ndim == 2:
        gradients = gradients[:, None]
    records = records_of(gradients, groups=groups, images_per_group=5)
    plan = Plan(len(records), batch_size or len(records), steps, sigma, clip_norm, 1e-5, "rdp")
    plan = dataclasses.replace(
        plan, mechanism=mechanism or plan.mechanism, clip_quantile=clip_quantile
    )
    model = Model(two_equal_layers, gradients.shape[2:])
    objective = Objective(model, GivenViews(gradients.shape[1]), task=OutputAsLoss())
    recipe = recipe_for(plan, objective, records, **(recipe_options or {}))
    layout = Layout(**{"devices": 1, "per_device_batch_size": 8, "conv": "patches", **layout})
    return trainer_for(recipe, records, layout, secret)


def weights_of(trainer):
    return flat(first_copy(trainer.state.weights)).astype(np.float64)


def noisy_sums(trainer):
    """What each remaining update added up, read back from the weights under plain SGD."""
    plan = trainer.updater.recipe.plan
    sizes = [plan.batch_size_at(step) for step in range(trainer.step, plan.steps)]
    with trainer:
        trail = [weights_of(trainer)]
        while trainer.step < plan.steps:
            trainer.update()
            trail.append(weights_of(trainer))
    return -np.diff(trail, axis=0) * np.reshape(sizes, (-1, 1))
