"""A sweep's rows one under another, as Markdown, CSV and LaTeX; and its runs, as CSV."""

import math
import statistics
from typing import Any

from jax_privacy import files
from jax_privacy.core.accounting import round_up
from jax_privacy.jobs.sweep.definition import METRICS
from jax_privacy.jobs.sweep.results import RowResult, SweepResult
from jax_privacy.jobs.sweep.tables import comparison, markup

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
# These follow the published figure, in a table that has one.
_COMPARISON = ["Difference", "Within the seeds' spread"]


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


def _parts(found: SweepResult) -> tuple[str, list[str], list[list[str]], list[str]]:
    header, rows = _HEADER, list(map(_cells, found.rows))
    if any(row.published for row in found.rows):
        at = _HEADER.index("Published %") + 1
        header = [*header[:at], *_COMPARISON, *header[at:]]
        for row, cells in zip(found.rows, rows, strict=True):
            cells[at:at] = comparison.of(row, statistics.median)
    notes = [found.scored_on, *found.totals, *comparison.notes(found, "median")]
    return found.title, header, rows, [note for note in notes if note]


def as_markdown(found: SweepResult) -> str:
    return markup.markdown(*_parts(found))


def as_csv(found: SweepResult) -> str:
    names = "setting epsilon delta accountant median min max runs status published"
    names += " balanced_accuracy auc difference within_spread overrides"
    lines: list[list[Any]] = [names.split()]
    for row in found.rows:
        _, epsilon, delta, accountant, median, _, status, *rest = _cells(row)
        figures = ["", "", ""]
        if scores := row.scores("accuracy"):
            figures = [median, *(f"{pick(scores):.2f}" for pick in (min, max))]
        else:
            status = f"{median}: {status}"
        epsilon = epsilon if math.isfinite(row.guarantee.epsilon) else "inf"
        rest += [*comparison.of(row, statistics.median), found.overrides]
        lines.append([row.label, epsilon, delta, accountant, *figures, len(scores), status, *rest])
    return "".join(map(files.csv_line, lines))


def as_latex(found: SweepResult) -> str:
    title, header, rows, notes = _parts(found)
    columns = "lrrlrrl".ljust(len(header), "r")
    return markup.latex(title, header, rows, notes, columns, (r"\hline",) * 3)


def every_run(found: SweepResult) -> str:
    """With the settings that vary, and each figure as result.json has it."""
    varying = found.varying_settings
    figures = ["epsilon", "delta", "accountant", "noise_multiplier", *METRICS, "seconds"]
    results = [each for row in found.rows for each in row.results.values()]
    classes = list(dict.fromkeys(name for each in results for name in each["per_class"]))
    of_classes = [f"sensitivity: {name}" for name in classes]
    lines: list[list[Any]] = [["setting", "run", "split", *varying, *figures, *of_classes]]
    for row in found.rows:
        for name, result in row.results.items():
            cells = [row.label, name, row.split, *map(row.settings.get, varying)]
            own = (result["per_class"].get(each, {}).get("sensitivity") for each in classes)
            lines.append([*cells, *map(result.get, figures), *own])
    return "".join(map(files.csv_line, lines))
