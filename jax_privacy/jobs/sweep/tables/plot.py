"""A metric against one setting: a curve for each method. Published values are dashed."""

import io
import math
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from jax_privacy.jobs.sweep.definition import EPSILON
from jax_privacy.jobs.sweep.results import RowResult
from jax_privacy.jobs.sweep.tables.pivot import Pivot

_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # TrueType, since journals refuse matplotlib's usual Type 3 fonts.
    "pdf.fonttype": 42,
}
# In characters of the legend's font.
_LINE = 80


def as_files(pivot: Pivot) -> dict[str, bytes]:
    with matplotlib.rc_context(_STYLE):
        drawn = figure(pivot)
        drawn.savefig(png := io.BytesIO(), format="png", dpi=130)
        drawn.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return {"plot.png": png.getvalue(), "plot.pdf": pdf.getvalue()}


def figure(pivot: Pivot) -> Figure:
    drawn = Figure(figsize=(6.4, 4.0), layout="constrained")
    axes = drawn.subplots()
    places = [x for x in pivot.places if pivot.x != EPSILON or 0 < x < math.inf]
    spots = {x: x if pivot.is_numeric else number for number, x in enumerate(places)}
    entries = [
        entry
        for number, (name, rows) in enumerate(pivot.methods.items())
        for entry in _curves(axes, pivot.metric, name, rows, spots, f"C{number}")
    ]
    if pivot.is_numeric and places and places[0] > 0:
        axes.set(xscale="log", xlim=(places[0] / 1.25, places[-1] * 1.25))
    ticks = [f"{x:.3g}" if isinstance(x, float) else str(x) for x in places]
    axes.set_xticks(list(spots.values()), ticks)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(
        title=textwrap.fill(pivot.found.title, 60),
        xlabel=f"ε of one run ({pivot.accounting})" if pivot.x == EPSILON else pivot.x,
        ylabel=f"{pivot.metric_name} (median and range)",
    )
    axes.grid(alpha=0.25)
    if entries:
        labels = [textwrap.fill(label, _LINE) for _, label in entries]
        columns = min(max(_LINE // (8 + max(map(len, labels))), 1), 4)
        lines = sum(1 + label.count("\n") for label in labels)
        drawn.set_figheight(4.0 + 0.2 * math.ceil(lines / columns))
        legend = drawn.legend(
            [handle for handle, _ in entries],
            ["x"] * len(entries),
            loc="outside lower center",
            ncols=columns,
            fontsize="small",
            frameon=False,
        )
        # Set afterwards, since some versions drop a label that starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
    return drawn


def _curves(
    axes: Axes,
    metric: str,
    name: str,
    rows: dict[Any, RowResult],
    spots: dict[Any, Any],
    colour: str,
) -> list[tuple[Any, str]]:
    """Draws one method, and returns its entries for the legend."""
    entries: list[tuple[Any, str]] = []
    shown = [(spot, rows[x]) for x, spot in spots.items() if x in rows]
    published = [(spot, float(row.published.lstrip("~"))) for spot, row in shown if row.published]
    published = published if metric == "accuracy" else []
    if measured := [(spot, scores) for spot, row in shown if (scores := row.scores(metric))]:
        low, middle, high = np.array([np.quantile(x, [0, 0.5, 1]) for _, x in measured]).T
        curve = axes.errorbar(
            [spot for spot, _ in measured],
            middle,
            [middle - low, high - middle],
            fmt="o-",
            color=colour,
            capsize=3,
        )
        entries.append((curve, f"{name} (measured)" if published else name))
    if published:
        (line,) = axes.plot(*zip(*published, strict=True), "s--", color=colour, mfc="none")
        entries.append((line, f"{name} (published)"))
    if math.inf in rows and (scores := rows[math.inf].scores(metric)):
        entries.append((axes.axhline(float(np.median(scores)), color=colour, linestyle=":"), name))
    return entries
