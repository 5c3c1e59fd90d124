"""Scoring a run's weights for its owner, in the layout that trains them."""

import dataclasses
from typing import Any

import jax

from jax_privacy.core.trainer import Trainer
from jax_privacy.core.updater import Updater
from jax_privacy.data.split import Split
from jax_privacy.models.model import Weights
from jax_privacy.tasks import Scores, Task
from jax_privacy.training.evaluation import Evaluator


def evaluator_for(updater: Updater) -> Evaluator:
    """With no more views at once than training takes, so it fits wherever that does."""
    layout, recipe = updater.layout, updater.recipe
    views = min(layout.views_per_chunk or recipe.views_per_record, recipe.views_per_record)
    example = jax.ShapeDtypeStruct(recipe.record.inputs.shape[1:], recipe.record.inputs.dtype)
    model, view = recipe.objective.model, recipe.objective.views.for_scoring
    size = layout.per_device_batch_size * views
    return Evaluator(model, view, example, updater.devices, layout.backend, size)


@dataclasses.dataclass
class Scorer:
    """Scores a run's released and last weights on its evaluation split, if it has one."""

    split: Split | None
    _evaluator: tuple[Updater, Evaluator] | None = None
    _latest: tuple[int, Scores] | None = None

    def figures(self, trainer: Trainer) -> dict[str, Any]:
        scores = self.released(trainer)
        if scores is None:
            return {}
        last = self._score(trainer, trainer.state.last) if trainer.state.average else scores
        return {**scores.metrics, **{f"{name}_last": x for name, x in last.metrics.items()}}

    def released(self, trainer: Trainer) -> Scores | None:
        if self.split is None:
            return None
        if self._latest is None or self._latest[0] != trainer.step:
            self._latest = trainer.step, self._score(trainer, trainer.state.released)
        return self._latest[1]

    def calibrated(self, trainer: Trainer, task: Task) -> Scores | None:
        """The released weights' scores, by a task that may have gained a calibration."""
        if self.split is None or task.calibration is None:
            return self.released(trainer)
        return self._score(trainer, trainer.state.released, task)

    def _score(self, trainer: Trainer, weights: Weights, task: Task | None = None) -> Scores:
        assert self.split is not None
        if self._evaluator is None or self._evaluator[0] is not trainer.updater:
            self._evaluator = trainer.updater, evaluator_for(trainer.updater)
        return self._evaluator[1].score(
            weights, self.split, task or trainer.updater.recipe.objective.task
        )
