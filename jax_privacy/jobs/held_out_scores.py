"""Scoring a finished model under the guarantee, and listing its records for their owner."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from jax_privacy import files, tasks
from jax_privacy.core import held_out
from jax_privacy.core.gate import Gate
from jax_privacy.data.split import Split
from jax_privacy.errors import UserError
from jax_privacy.measuring.noisy_scores import NoisyScores
from jax_privacy.measuring.tally import Tally
from jax_privacy.release import plain_words
from jax_privacy.stages.data import Data
from jax_privacy.tasks import Scores, Task
from jax_privacy.training.evaluation import Cases

_OWNERS_LIST = "records.csv"


def released(
    data: Data, gate: Gate, task: Task, names: Mapping[str, list[str]], scores: Scores | None
) -> dict[str, Any] | None:
    """scores.json, if the plan has one. Once it has been drawn, the `scores` are not needed.

    `names` are those of the subgroups. Each case's score must depend on its own record alone.
    """
    if not gate.plan.scores_held_out:
        return None
    is_single, thresholds = task.name == tasks.SINGLE_LABEL.name, task.thresholds(len(data.classes))
    centres = thresholds / thresholds.sum() if is_single else thresholds
    tally = Tally(is_single, tuple(centres.tolist()), names)

    def vectors(split: Split) -> scipy.sparse.csr_array:
        assert scores
        cases = Cases.of(split, task)
        return tally.vectors(scores, cases.split.attributes)[cases.of_image]

    return NoisyScores(
        tally,
        gate.sum_of_held_out(vectors, tally.size),
        held_out.noise_of(gate.plan.own_events),
        data.classes,
        task.calibration.positive if task.calibration else data.positive_class,
        unit_of(data),
        "group" if task.pooling else "image",
    ).as_json()


def require_columns(data: Data, names: Mapping[str, list[str]]) -> None:
    if missing := names.keys() - {*data.settings.report_by}:
        raise UserError(
            f"This began with {', '.join(sorted(missing))} in data.report_by, and its scores will "
            "be released by that. Give it again."
        )


def unit_of(data: Data) -> str:
    person = data.config.statement.person.strip() or plain_words.person_of(data.group_name)
    return person or "group" if data.group_name else "image"


def list_records(data: Data, task: Task, scores: Scores | None, private: Path) -> None:
    """Each image with its person and its side, and a held-out one with its scores."""
    found, classes = data.gate.for_the_owner(), data.classes

    def named(label: np.ndarray) -> str:
        return (
            "|".join(np.take(classes, np.flatnonzero(label == 1))) if label.ndim else classes[label]
        )

    def rows(split: Split, side: str) -> Iterator[list[str]]:
        for at in range(len(split)):
            whose = "" if split.groups is None else str(split.groups[at])
            yield [split.name(at), whose, side, named(split.labels[at])]

    chances = None if scores is None else scores.probabilities
    header = [
        "image",
        "person",
        "side",
        "label",
        "predicted",
        *(() if chances is None else classes),
    ]
    lines = [
        header,
        *(row + [""] * (len(header) - len(row)) for row in rows(found.listed, "trained on")),
    ]
    if scores and found.evaluation:
        cases = Cases.of(found.evaluation, task).of_image
        for row, at in zip(rows(found.evaluation, "held out"), cases, strict=True):
            figures = () if chances is None else (f"{x:.6g}" for x in chances[at])
            lines.append([*row, named(scores.predicted[at]), *figures])
    content = "".join(map(files.csv_line, lines))
    files.write_atomically(private / _OWNERS_LIST, content, files.OWNER_ONLY)
