"""The report's charts. Each is SVG to put inside the page, which then needs no other file."""

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jax_privacy.tasks import resampling
from jax_privacy.tasks.answers import Answers

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    # With a fixed salt and no date, the same figures give the same file.
    "svg.hashsalt": "report",
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
}
# There are only so many colours to tell curves by.
_MOST_CURVES = 10


def learning_curve(rows: list[dict[str, Any]], metric: str, title: str, factor: float = 1) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.5, 2.7))
        axes = figure.add_axes((0.13, 0.17, 0.84, 0.72))
        for label, name in (("released weights", metric), ("last weights", f"{metric}_last")):
            found = [row for row in rows if row.get(name) is not None]
            axes.plot(
                [row["step"] for row in found],
                [factor * row[name] for row in found],
                "o-" if name == metric else ".--",
                markersize=4,
                markevery=slice(-50, None),
                label=label,
            )
        axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
        axes.set(xlabel="update", xlim=(0, 1.03 * max(rows[-1]["step"], 1)))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.legend(frameon=False, fontsize="small")
        return _inline(figure, f"{title}, by update")


def roc(answers: Answers, classes: Sequence[str]) -> list[Markup]:
    """No chart, or one with a curve for each of the first classes."""
    rankings = [each for each in answers.rankings() if answers.positive in (None, each[0])]
    if not rankings:
        return []
    with matplotlib.rc_context(_STYLE):
        figure, axes = _square("ROC curve", "1 − specificity", "sensitivity")
        for _, _, is_true, chances in rankings[:_MOST_CURVES]:
            axes.plot(*resampling.roc_curve(is_true, chances), linewidth=1.3)
        _name_curves(axes, [classes[number] for number, *_ in rankings], "lower right")
        return [_inline(figure, "ROC curve")]


def calibration(answers: Answers, classes: Sequence[str]) -> list[Markup]:
    if not (forecasts := answers.forecasts()):
        return []
    with matplotlib.rc_context(_STYLE):
        figure, axes = _square("Calibration", "probability given", "share that were so")
        for _, is_true, chances in forecasts[:_MOST_CURVES]:
            bins = int(np.clip(len(chances) // 40, 2, 10))
            parts = np.array_split(np.argsort(chances, kind="stable"), min(bins, len(chances)))
            given, seen = ([each[part].mean() for part in parts] for each in (chances, is_true))
            axes.plot(given, seen, "o-", markersize=3, linewidth=1.3)
        names = ["the likeliest class" if answers.positive is None else classes[answers.positive]]
        if answers.labels.ndim > 1:
            names = [
                x for number, x in enumerate(classes) if (answers.labels[:, number] >= 0).any()
            ]
        _name_curves(axes, names, "upper left")
        return [_inline(figure, "Calibration curve")]


def _square(title: str, across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.5, 3.9))
    axes = figure.add_axes((0.14, 0.13, 0.83, 0.79))
    axes.axline((0, 0), (1, 1), color="grey", linestyle=":", linewidth=1)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up)
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    return figure, axes


def _name_curves(axes: Axes, names: Sequence[str], corner: Any) -> None:
    shown = ["".join(filter(str.isprintable, name))[:28] for name in names[:_MOST_CURVES]]
    # The first line is the diagonal.
    axes.legend(axes.lines[1:], shown, loc=corner, frameon=False, fontsize="x-small")


def _inline(figure: Figure, description: str) -> Markup:
    unsaid = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    # The browser draws the text, so it does not matter which letters our font lacks.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(file := io.StringIO(), format="svg", metadata=unsaid)
    opening = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', svg := file.getvalue())
    assert opening
    start = Markup('<svg {} role="img" aria-label="{}">').format(Markup(opening[1]), description)
    return start + Markup(svg[opening.end() :])
