"""A sweep's rows one under another, as Markdown, CSV and LaTeX; and its runs, as CSV."""

import math
import statistics
from typing import Any

from jax_privacy import files
from jax_privacy.privacy.accounting import round_up
from jax_privacy.sweeps.definition import METRICS
from jax_privacy.sweeps.results import RowResult, SweepResult
from jax_privacy.sweeps.tables import markup

_HEADER = [
    "Setting",
    "ε of one run",
    "δ",
    "Accountant",
    "Median %",
    "Range",
    "Runs",
    "Published %",
    "Balanced %",
    "AUC",
]


def _status(row: RowResult) -> str:
    done = len(row.scores("accuracy"))
    parts = [str(done) if done == row.planned else f"{done} of {row.planned}"]
    if row.failed:
        parts.append(f"{row.failed} failed")
    return ", ".join(parts + row.remarks)


def _cells(row: RowResult) -> list[str]:
    guarantee = row.guarantee
    median, spread = "failed" if row.failed else "not run", ""
    if scores := row.scores("accuracy"):
        median, spread = (
            f"{statistics.median(scores):.2f}",
            f"{min(scores):.2f} to {max(scores):.2f}",
        )
    privacy = [round_up(guarantee.epsilon), str(guarantee.delta), guarantee.accountant]
    balanced, auc = (
        "" if (found := row.median(metric)) is None else f"{found:.{digits}f}"
        for metric, digits in (("balanced_accuracy", 2), ("auc", 3))
    )
    return [row.label, *privacy, median, spread, _status(row), row.published, balanced, auc]


def _footnotes(found: SweepResult) -> list[str]:
    notes = [found.scored_on, *found.totals, found.note]
    if any(row.published.startswith("~") for row in found.rows):
        notes.append("A value with a tilde was read off a plot.")
    return [note for note in notes if note]


def as_markdown(found: SweepResult) -> str:
    return markup.markdown(found.title, _HEADER, list(map(_cells, found.rows)), _footnotes(found))


def as_csv(found: SweepResult) -> str:
    names = "setting epsilon delta accountant median min max runs status published"
    names += " balanced_accuracy auc"
    lines: list[list[Any]] = [names.split()]
    for row in found.rows:
        _, epsilon, delta, accountant, median, _, status, *rest = _cells(row)
        figures = ["", "", ""]
        if scores := row.scores("accuracy"):
            figures = [median, *(f"{pick(scores):.2f}" for pick in (min, max))]
        else:
            status = f"{median}: {status}"
        epsilon = epsilon if math.isfinite(row.guarantee.epsilon) else "inf"
        lines.append([row.label, epsilon, delta, accountant, *figures, len(scores), status, *rest])
    return "".join(map(files.csv_line, lines))


def as_latex(found: SweepResult) -> str:
    rows, rules = list(map(_cells, found.rows)), (r"\hline",) * 3
    return markup.latex(found.title, _HEADER, rows, _footnotes(found), "lrrlrrlrrr", rules)


def every_run(found: SweepResult) -> str:
    """With the settings that vary, and each figure as result.json has it."""
    varying = found.varying_settings
    figures = ["epsilon", "delta", "accountant", "noise_multiplier", *METRICS, "seconds"]
    lines: list[list[Any]] = [["setting", "run", "split", *varying, *figures]]
    for row in found.rows:
        for name, result in row.results.items():
            cells = [row.label, name, row.split, *map(row.settings.get, varying)]
            lines.append([*cells, *map(result.get, figures)])
    return "".join(map(files.csv_line, lines))
