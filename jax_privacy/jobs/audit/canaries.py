"""Records that are made to stand out, and the score that says whether each was trained on."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal

from jax_privacy import console, tasks
from jax_privacy.core.plan import Plan
from jax_privacy.core.recipe import Recipe, State
from jax_privacy.data.batch import Batch
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError
from jax_privacy.models.model import SPARE_WEIGHTS, Weights
from jax_privacy.runtime.devices import first_copy
from jax_privacy.training.clipping_rules import flat
from jax_privacy.training.layout import Layout
from jax_privacy.training.objective import Objective
from jax_privacy.tuning import made_up

Logits = Callable[[Split], np.ndarray]
_STRONG_ENOUGH = 0.9


@dataclasses.dataclass(frozen=True)
class _WithGradientCanaries(Objective):
    """A label of -2 - k gives no loss of its own, and makes the record pull on spare weight k."""

    pull: float = 1.0

    def loss(self, weights: Weights, record: Batch, layout: Layout) -> jax.Array:
        return super().loss(weights, record, layout) + self._pulled(weights, record)

    def batched_losses(self, weights: Weights, batch: Batch, layout: Layout) -> jax.Array:
        pulled = jax.vmap(self._pulled, (None, 0))(weights, batch)
        return super().batched_losses(weights, batch, layout) + pulled

    def _pulled(self, weights: Weights, record: Batch) -> jax.Array:
        spare = weights[SPARE_WEIGHTS]
        own = jnp.arange(len(spare)) == -2 - record.labels.ravel()[0]
        return self.pull * jnp.sum(spare * own)


def _share_of_the_bound(recipe: Recipe, pull: float) -> float:
    """How much of the clip norm a canary has on its own weight, once the rule has shaped it."""
    clip_norm, shapes = recipe.plan.clip_norm, recipe.state_shapes.weights
    if clip_norm is None or recipe.clipping_rule is flat:
        return 1.0
    gradient = {name: np.zeros(like.shape, np.float32) for name, like in shapes.items()}
    state = made_up.state(recipe)
    gradient[SPARE_WEIGHTS][0] = pull
    shaped = jax.jit(lambda x, state: recipe.at(state).clipping_rule(x, clip_norm))(gradient, state)
    return float(np.nan_to_num(shaped[SPARE_WEIGHTS][0])) / clip_norm


class GradientCanaries:
    """The strongest test of the mechanism: each gradient is huge, and in a direction of its own."""

    usual_count = 20_000
    scores_training_images = False

    def __init__(
        self, train: Split, classes: int, count: int, generator: np.random.Generator
    ) -> None:
        self._train, self.count = train, count
        self.ordinary = np.arange(len(train))

    def recipe(self, recipe: Recipe) -> Recipe:
        given = recipe.objective
        # Far past the clip norm, so that a fault in clipping shows as well as one in the noise.
        pull = 100 * (recipe.plan.clip_norm or 1)
        fields = {**vars(given), "model": given.model.with_spare_weights(self.count)}
        objective = _WithGradientCanaries(**fields, pull=pull)
        found = dataclasses.replace(
            recipe, objective=objective, trainable=recipe.trainable | {SPARE_WEIGHTS}
        )
        if (share := _share_of_the_bound(found, pull)) < _STRONG_ENOUGH:
            console.warn(
                f"The clipping rule leaves a canary only {share:.0%} of the clip norm, so this "
                "audit will miss most faults. To test the mechanism, audit it with flat clipping."
            )
        return found

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """For each canary, the image that it borrows and its label."""
        labels = np.zeros((self.count, *self._train.labels.shape[1:]), np.int32)
        return np.zeros(self.count, int), (labels.T - 2 - np.arange(self.count)).T

    def scores(self, state: State, logits: Logits) -> np.ndarray:
        return -np.asarray(first_copy(state.weights[SPARE_WEIGHTS]))


class BandedScores:
    """Gradient canaries' scores under correlated noise, where the last weights hide most.

    Each update is weighed by the matched filter CᵀC x, where x marks the turns of its cohort.
    """

    def __init__(self, plan: Plan, cohorts: np.ndarray) -> None:
        turns = np.arange(plan.steps) % plan.bands == np.arange(plan.bands)[:, None]
        mix = functools.partial(scipy.signal.lfilter, plan.mechanism.coefficients, [1.0])
        self._filters, self._cohorts = mix(mix(turns.astype(float))[:, ::-1])[:, ::-1], cohorts
        self._before = self.scores = np.zeros(len(cohorts))

    def note(self, step: int, state: State) -> None:
        now = np.array(first_copy(state.weights[SPARE_WEIGHTS]), np.float64)
        self.scores = self.scores + self._filters[self._cohorts, step] * (self._before - now)
        self._before = now


class MislabelledCanaries:
    """A realistic test of the final model: does it favour the wrong labels that it was shown?"""

    usual_count = 1_000
    scores_training_images = True

    def __init__(
        self, train: Split, classes: int, count: int, generator: np.random.Generator
    ) -> None:
        if count > len(train):
            raise UserError(
                f"--count is {count:,}, but there are {len(train):,} images to mislabel."
            )
        self._train, self._classes, self.count = train, classes, count
        self._taken = generator.choice(len(train), count, replace=False)
        true = train.labels[self._taken]
        if true.ndim == 1:
            self._labels = (true + generator.integers(1, classes, count)) % classes
        else:
            self._labels = (true != 1).astype(true.dtype)
        self.ordinary = np.setdiff1d(np.arange(len(train)), self._taken)

    def recipe(self, recipe: Recipe) -> Recipe:
        return recipe

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        return self._taken, self._labels

    def scores(self, state: State, logits: Logits) -> np.ndarray:
        canaries = Split(lambda at: self._train.read(self._taken[at]), self._labels)
        task = tasks.for_labels(self._labels)
        targets = task.targets(jnp.asarray(self._labels), self._classes)
        return -np.asarray(task.losses(jnp.asarray(logits(canaries)), targets))


KINDS: dict[str, type[GradientCanaries | MislabelledCanaries]] = {
    "gradient": GradientCanaries,
    "mislabelled": MislabelledCanaries,
}


def training_split(
    train: Split, canaries: GradientCanaries | MislabelledCanaries, included: np.ndarray
) -> Split:
    """The ordinary records, and then the included canaries, each a record of its own."""
    images, labels = (each[included] for each in canaries.examples())
    positions = np.concatenate([canaries.ordinary, images])
    groups = None
    if train.groups is not None:
        owners = train.record_numbers[canaries.ordinary]
        groups = np.concatenate([owners, -1 - np.arange(len(images))])
    labels = np.concatenate([train.labels[canaries.ordinary], labels])
    return Split(lambda at: train.read(positions[at]), labels, groups)
