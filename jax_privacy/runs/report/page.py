"""Filling in the report's template."""

import collections
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from jax_privacy.privacy.accounting import Guarantee
from jax_privacy.release import prose
from jax_privacy.release.statement import Statement
from jax_privacy.runs.report import charts
from jax_privacy.tasks import Scores

_MOST_CLASSES_IN_A_MATRIX = 30
_CONFUSIONS_LISTED = 30
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jax_privacy.runs.report", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(
    rows: list[dict[str, Any]], scores: Scores | None, classes: Sequence[str], stated: Statement
) -> str:
    return _TEMPLATES.get_template("report.html").render(
        stated=stated,
        guarantee=Guarantee.from_json(stated),
        sections=prose.sections(stated),
        scores=scores,
        **(_measurements(rows, scores, classes) if scores else {}),
    )


def _measurements(
    rows: list[dict[str, Any]], scores: Scores, classes: Sequence[str]
) -> dict[str, Any]:
    curves = [
        charts.learning_curve(rows, "accuracy", "Accuracy, %", factor=100),
        charts.learning_curve(rows, "loss", "Loss"),
    ]
    tables = _by_class if scores.labels.ndim == 1 else _by_label
    return {"classes": classes, "charts": curves, **tables(scores, classes)}


def _by_class(scores: Scores, classes: Sequence[str]) -> dict[str, Any]:
    is_right = scores.labels == scores.predicted
    counts = np.bincount(scores.labels, minlength=len(classes))
    hits = np.bincount(scores.labels[is_right], minlength=len(classes))
    pairs = collections.Counter(zip(scores.labels.tolist(), scores.predicted.tolist(), strict=True))
    mistakes = [(true, said, count) for (true, said), count in pairs.most_common() if true != said]
    return {
        "per_class": list(zip(classes, counts.tolist(), hits.tolist(), strict=True)),
        "matrix": pairs if len(classes) <= _MOST_CLASSES_IN_A_MATRIX else None,
        "mistakes": mistakes[:_CONFUSIONS_LISTED],
    }


def _by_label(scores: Scores, classes: Sequence[str]) -> dict[str, Any]:
    """For each label: the images that have it and how many were found, then the same without."""
    columns = [
        counted.sum(axis=0).tolist()
        for answer in (1, 0)
        for counted in (
            scores.labels == answer,
            (scores.labels == answer) & (scores.predicted == answer),
        )
    ]
    return {"per_label": list(zip(classes, *columns, strict=True))}
