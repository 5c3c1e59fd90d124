"""A sweep's table, as Markdown, CSV and LaTeX, and its plot."""

import csv
import io
import math
import re
from pathlib import Path

from jax_privacy import files
from jax_privacy.privacy.accounting import round_up
from jax_privacy.sweeps import plot, results
from jax_privacy.sweeps.results import RowResult, SweepResult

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
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"$\sim$", "^": r"\^{}", "<": "$<$", ">": "$>$", "|": "$|$"},
    **{"ε": r"$\varepsilon$", "δ": r"$\delta$", "σ": r"$\sigma$", "[": "{[}", "*": "{*}"},
}


def write(folder: Path) -> str:
    """Writes every form, whether or not the sweep is finished, and returns the Markdown."""
    return write_found(results.read(folder), folder)


def write_found(found: SweepResult, folder: Path) -> str:
    markdown = _markdown(found)
    for name, text in (("md", markdown), ("csv", _csv(found)), ("tex", _latex(found))):
        files.write_atomically(folder / f"table.{name}", text)
    plot.write(found, folder)
    return markdown


def _status(row: RowResult) -> str:
    done = len(row.accuracies)
    parts = [str(done) if done == row.planned else f"{done} of {row.planned}"]
    return ", ".join(parts + [f"{row.failed} failed"] * bool(row.failed) + row.remarks)


def _cells(row: RowResult) -> list[str]:
    guarantee = row.guarantee
    median, spread = "failed" if row.failed else "not run", ""
    if row.median is not None:
        median, spread = (
            f"{row.median:.2f}",
            f"{min(row.accuracies):.2f} to {max(row.accuracies):.2f}",
        )
    privacy = [round_up(guarantee.epsilon), str(guarantee.delta), guarantee.accountant]
    balanced = "" if row.balanced_accuracy is None else f"{row.balanced_accuracy:.2f}"
    auc = "" if row.auc is None else f"{row.auc:.3f}"
    return [row.label, *privacy, median, spread, _status(row), row.published, balanced, auc]


def _footnotes(found: SweepResult) -> list[str]:
    off_a_plot = any(row.published.startswith("~") for row in found.rows)
    notes = [*found.totals, found.note, "A value with ~ was read off a plot." * off_a_plot]
    return [note for note in notes if note]


def _markdown(found: SweepResult) -> str:
    def line(cells: list[str]) -> str:
        escaped = (re.sub(r"[\\|*`\[<]", r"\\\g<0>", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    table = [line(_HEADER), "|---" * len(_HEADER) + "|", *(line(_cells(row)) for row in found.rows)]
    notes = map(files.markdown_text, _footnotes(found))
    return "\n\n".join([f"# {files.markdown_text(found.title)}", "\n".join(table), *notes]) + "\n"


def _csv(found: SweepResult) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    names = "setting epsilon delta accountant median min max runs status published"
    names += " balanced_accuracy auc"
    writer.writerow(names.split())
    for row in found.rows:
        _, epsilon, delta, accountant, median, _, status, *rest = _cells(row)
        figures = ["", "", ""]
        if row.accuracies:
            figures = [median, *(f"{pick(row.accuracies):.2f}" for pick in (min, max))]
        else:
            status = f"{median}: {status}"
        epsilon = epsilon if math.isfinite(row.guarantee.epsilon) else "inf"
        label = files.csv_text(row.label)
        writer.writerow(
            [label, epsilon, delta, accountant, *figures, len(row.accuracies), status, *rest]
        )
    return text.getvalue()


def _latex(found: SweepResult) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))

    def line(cells: list[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    lines = [
        r"\begin{table}",
        r"\centering",
        r"\begin{tabular}{lrrlrrlrrr}",
        r"\hline",
        line(_HEADER),
        r"\hline",
        *(line(_cells(row)) for row in found.rows),
        r"\hline",
        r"\end{tabular}",
        rf"\caption{{{escape(' '.join([f'{found.title}.', *_footnotes(found)]))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
