"""What a label is: its loss, the probabilities that go with it, and how a model is scored."""

import numpy as np

from jax_privacy.tasks.multi_label import MULTI_LABEL
from jax_privacy.tasks.single_label import SINGLE_LABEL
from jax_privacy.tasks.task import Metrics, Prediction, Scores, Task

_ALL: tuple[Task, ...] = (SINGLE_LABEL, MULTI_LABEL)
TASKS: dict[str, Task] = {task.name: task for task in _ALL}

__all__ = ["SINGLE_LABEL", "TASKS", "Metrics", "Prediction", "Scores", "Task", "for_labels"]


def for_labels(labels: np.ndarray) -> Task:
    return SINGLE_LABEL if labels.ndim == 1 else MULTI_LABEL
