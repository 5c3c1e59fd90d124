"""A table for a paper: methods down, one setting across, and the mean ± sd in each cell."""

import math
import statistics
from typing import Any

from jax_privacy.jobs.sweep.definition import EPSILON, METRICS
from jax_privacy.jobs.sweep.results import RowResult
from jax_privacy.jobs.sweep.tables import comparison, markup
from jax_privacy.jobs.sweep.tables.pivot import Pivot

_BOOKTABS = (r"\toprule", r"\midrule", r"\bottomrule")


def as_markdown(pivot: Pivot) -> str:
    return markup.markdown(*_parts(pivot))


def as_latex(pivot: Pivot) -> str:
    table = markup.latex(*_parts(pivot), "l" + "c" * len(pivot.places), _BOOKTABS)
    return "% Needs \\usepackage{booktabs}.\n" + table


def _parts(pivot: Pivot) -> tuple[str, list[str], list[list[str]], list[str]]:
    found, places = pivot.found, pivot.places
    header = ["Method", *(_heading(pivot.x, place) for place in places)]
    rows, compares = [], pivot.metric == "accuracy"
    for name, by_place in pivot.methods.items():
        cells = [by_place.get(place) for place in places]
        rows.append([name, *(_cell(row, pivot.metric) for row in cells)])
        if compares and any(row and row.published for row in cells):
            rows.append([f"{name}, published", *(row.published if row else "" for row in cells)])
            rows.append([f"{name}, difference", *map(_difference, cells)])
    counts = sorted({len(row.scores(pivot.metric)) for row in found.rows} - {0}) or [0]
    runs = " to ".join(map(str, dict.fromkeys((counts[0], counts[-1]))))
    finite = [row.guarantee for row in found.rows if math.isfinite(row.guarantee.epsilon)]
    notes = [
        f"{pivot.metric_name}: the mean ± standard deviation of {runs} run(s).",
        found.scored_on,
    ]
    if finite and pivot.x == EPSILON:
        notes.append(f"ε is that of one run ({pivot.accounting}).")
    elif finite:
        notes.append(f"One private run spends up to {max(finite, key=lambda x: x.epsilon)}.")
    notes += [*found.totals, *comparison.notes(found, "mean", compares)]
    return found.title, header, rows, list(filter(None, notes))


def _difference(row: RowResult | None) -> str:
    points, within = comparison.of(row, statistics.mean) if row else ("", "")
    verdict = {"yes": "within the spread", "no": "outside the spread"}.get(within, within)
    return f"{points} ({verdict})" if points else ""


def _heading(x: str, place: Any) -> str:
    value = f"{place:g}".replace("inf", "∞") if isinstance(place, float) else str(place)
    return f"{'ε' if x == EPSILON else x.rpartition('.')[2]} = {value}"


def _cell(row: RowResult | None, metric: str) -> str:
    if row is None:
        return ""
    scores, digits = row.scores(metric), 1 if METRICS[metric] == 100 else 3
    if not scores:
        return "failed" if row.failed else "not measured" if row.results else "not run"
    spread = f" ± {statistics.stdev(scores):.{digits}f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.{digits}f}{spread}"
