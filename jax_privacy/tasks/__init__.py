"""What a label is: its loss, the probabilities that go with it, and how a model is scored."""

from jax_privacy.tasks.single_label import SINGLE_LABEL
from jax_privacy.tasks.task import Metrics, Scores, Task

TASKS: dict[str, Task] = {task.name: task for task in (SINGLE_LABEL,)}

__all__ = ["SINGLE_LABEL", "TASKS", "Metrics", "Scores", "Task"]
