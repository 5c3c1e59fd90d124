"""The report's charts. Each is SVG to put inside the page, which then needs no other file."""

import io
import re
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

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


def _inline(figure: Figure, description: str) -> Markup:
    unsaid = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(file := io.StringIO(), format="svg", metadata=unsaid)
    opening = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', svg := file.getvalue())
    assert opening
    start = Markup('<svg {} role="img" aria-label="{}">').format(Markup(opening[1]), description)
    return start + Markup(svg[opening.end() :])
