"""Filling in the report's template."""

import collections
import re
from typing import Any

import jinja2
from markupsafe import Markup

from jax_privacy.core.accounting import Guarantee
from jax_privacy.core.claims import Statement
from jax_privacy.release import card, prose
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.report import charts
from jax_privacy.tasks import Scores, quality
from jax_privacy.tasks.answers import Answers

_MOST_CLASSES_IN_A_MATRIX = 30
_CONFUSIONS_LISTED = 30
# Accuracy leads the page unless the commonest class is this many times an even share.
_UNEVEN = 1.3
# Users' text is escaped, so it can hold no such tag.
_PRIVACY_SECTION = re.compile(r'<section id="(guarantee|statement)">.*?</section>', re.DOTALL)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jax_privacy.report", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(
    rows: list[dict[str, Any]],
    scores: Scores | None,
    figures: quality.Quality,
    blueprint: Blueprint,
    stated: Statement,
    released: dict[str, Any] | None = None,
) -> str:
    return _TEMPLATES.get_template("report.html").render(
        **_privacy(stated),
        scores=scores,
        in_words=quality.in_words,
        titles=quality.TITLES,
        released=released,
        about=released and card.about(released),
        curve=Markup(re.sub(r' xmlns="[^"]*"', "", card.curve(released), count=1))
        if released and released["roc"]
        else "",
        cases=f"{stated['particulars']['person'] or 'group'}s"
        if blueprint.task.pooling
        else "images",
        **(_measurements(rows, scores, figures, blueprint) if scores else {}),
    )


def restated(html: str, stated: Statement) -> str:
    """A report with a later statement. The rest stays, since its scores are not stored."""
    template = _TEMPLATES.get_template("report.html")

    def section(found: re.Match[str]) -> str:
        block = template.blocks[found[1]](template.new_context(_privacy(stated)))
        return f'<section id="{found[1]}">\n{"".join(block)}</section>'

    return _PRIVACY_SECTION.sub(section, html)


def _privacy(stated: Statement) -> dict[str, Any]:
    return {
        "stated": stated,
        "guarantee": Guarantee.from_json(stated["total"]),
        "sections": prose.sections(stated),
    }


def _measurements(
    rows: list[dict[str, Any]], scores: Scores, figures: quality.Quality, blueprint: Blueprint
) -> dict[str, Any]:
    classes, is_single = blueprint.classes, scores.labels.ndim == 1
    named = figures["positive_class"]
    positive = None if named is None else classes.index(named)
    answers = Answers(scores.labels, scores.predicted, scores.probabilities, len(classes), positive)
    is_uneven = (figures["commonest_class_accuracy"] or 0) * len(classes) > _UNEVEN
    pairs: collections.Counter[tuple[int, int]] = collections.Counter()
    if is_single:
        pairs.update(zip(scores.labels.tolist(), scores.predicted.tolist(), strict=True))
    mistakes = [(true, said, count) for (true, said), count in pairs.most_common() if true != said]
    return {
        "classes": classes,
        "is_single": is_single,
        "is_calibrated": blueprint.task.calibration is not None,
        "figures": {**figures, **scores.metrics},
        "headline": ("balanced_accuracy" if is_uneven else "accuracy") if is_single else "auc",
        "quality_charts": [*charts.roc(answers, classes), *charts.calibration(answers, classes)],
        "learning_curves": [
            charts.learning_curve(rows, "accuracy", "Accuracy, %", factor=100),
            charts.learning_curve(rows, "loss", "Loss"),
        ],
        "matrix": pairs if len(classes) <= _MOST_CLASSES_IN_A_MATRIX else None,
        "mistakes": mistakes[:_CONFUSIONS_LISTED],
    }
