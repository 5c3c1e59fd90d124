"""The report's charts. Each is a data URL, so that the page needs no other file."""

import base64
import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    # With a fixed salt and no date, the same figures give the same file.
    "svg.hashsalt": "report",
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
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
