"""Draws the README's plot from the stored cifar10_best table."""

import csv
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

FOLDER = Path(__file__).parents[2] / "experiments" / "results" / "cifar10_best"
OURS = "Ours, filter bank + linear (measured): a quarter of an hour on two CPU cores"
# Accuracy by ε. docs/results.md says which were read off plots.
PUBLISHED = {
    "Tang et al., DP-RandP: hours on a GPU, with pre-training on synthetic images": {
        1: 72.3,
        8: 85.3,
    },
    "De et al., WRN-16-4: 160 minutes on an A100 at ε=1": {
        1: 56.8,
        2: 64.9,
        3: 69.2,
        4: 71.9,
        6: 77.0,
        8: 79.5,
    },
    "De et al., WRN-40-4": {2: 65.9, 3: 70.6, 4: 74.1, 6: 78.7, 8: 81.4},
    "Tramèr and Boneh, scattering + CNN: 60 epochs": {2.4: 69.3},
}


def main() -> None:
    table = csv.DictReader((FOLDER / "table.csv").read_text().splitlines())
    rows = sorted((row for row in table if row["median"]), key=lambda row: float(row["epsilon"]))
    figure = Figure(figsize=(6.4, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        *([float(row[key]) for row in rows] for key in ("epsilon", "median")), "o-", label=OURS
    )
    for label, points in PUBLISHED.items():
        axes.plot(list(points), list(points.values()), "s--", mfc="none", label=label)
    axes.set(title="CIFAR-10 with no outside data; dashed lines are published", xscale="log")
    axes.set(xlabel="ε (δ = 1e-05)", ylabel="Test accuracy, %")
    axes.set_xticks([1, 2, 3, 4, 6, 8], list("123468"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", fontsize="small", frameon=False)
    figure.savefig(FOLDER / "beside_published.png", dpi=130)


if __name__ == "__main__":
    main()
