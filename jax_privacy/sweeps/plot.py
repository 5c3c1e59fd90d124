"""Accuracy against ε: a curve for each label, with published values drawn hollow and dashed."""

import math
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from jax_privacy.sweeps.results import RowResult, SweepResult


def write(found: SweepResult, folder: Path) -> None:
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        figure = _figure(found)
        figure.savefig(folder / "plot.png", dpi=130)
        figure.savefig(folder / "plot.pdf", metadata={"CreationDate": None})


def _figure(found: SweepResult) -> Figure:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    curves: dict[str, list[RowResult]] = {}
    for row in sorted(found.rows, key=lambda row: row.guarantee.epsilon):
        if row.guarantee.epsilon > 0:
            curves.setdefault(", ".join([row.label, *row.remarks]), []).append(row)
    for number, (label, rows) in enumerate(curves.items()):
        colour = f"C{number}"
        private = [row for row in rows if math.isfinite(row.guarantee.epsilon)]
        if measured := [row for row in private if row.accuracies]:
            medians = np.array([row.median for row in measured])
            ends = np.array([(min(row.accuracies), max(row.accuracies)) for row in measured]).T
            epsilons = [row.guarantee.epsilon for row in measured]
            axes.errorbar(
                epsilons,
                medians,
                abs(ends - medians),
                fmt="o-",
                color=colour,
                capsize=3,
                label=f"{label} (measured)",
            )
        if stated := [
            (row.guarantee.epsilon, float(row.published.lstrip("~")))
            for row in private
            if row.published
        ]:
            axes.plot(
                *zip(*stated, strict=True),
                "s--",
                color=colour,
                mfc="none",
                label=f"{label} (published)",
            )
        for row in rows[len(private) :]:
            if row.median is not None:
                axes.axhline(row.median, color=colour, linestyle=":", label=f"{label} (no noise)")

    finite = [
        row.guarantee
        for rows in curves.values()
        for row in rows
        if row.guarantee.epsilon < math.inf
    ]
    if ticks := sorted({float(f"{each.epsilon:.2g}") for each in finite}):
        axes.set(xscale="log", xlim=(ticks[0] / 1.25, ticks[-1] * 1.25))
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    kinds = sorted({f"δ = {each.delta}, {each.accountant}" for each in finite})
    axes.set(
        title=found.title,
        xlabel=f"ε of one run ({'; '.join(kinds)})",
        ylabel="Accuracy, % (median and range)",
    )
    axes.grid(alpha=0.25)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=2, fontsize="small", frameon=False)
    return figure
