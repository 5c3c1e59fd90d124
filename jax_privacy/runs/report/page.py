"""report.html: one page with no scripts and no outside files."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jax_privacy.privacy.accounting import Guarantee
from jax_privacy.release import prose
from jax_privacy.training.evaluation import Scores

_MOST_CLASSES_IN_A_MATRIX = 30
_COLOURS = ("#1f5fa8", "#d9822b")
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #e2e2e2 }
th:first-child { text-align: left }
svg { width: 27rem; max-width: 100%; font-size: 12px }
.wide { overflow-x: auto } .matrix { font-size: 13px } .matrix td { text-align: center }
.notice { background: #fff6dd; border-left: 4px solid #d9a400; padding: .6rem 1rem }
"""


def render(
    rows: list[dict[str, Any]], scores: Scores | None, classes: Sequence[str], facts: dict[str, Any]
) -> str:
    body = [
        _tag("h1", "Training report"),
        _tag("p", f"Privacy: {Guarantee.from_json(facts)} per {facts['unit']}."),
    ]
    if not facts["releasable"]:
        reasons = " ".join(facts["not_releasable_because"])
        body.append(_tag("p", f"Do not release this model. {reasons}", "notice"))
    if scores is None:
        body.append(_tag("p", "There was no evaluation split, so nothing was measured."))
    else:
        body += _measurements(rows, scores, classes)
    body.append(_tag("h2", "Privacy statement"))
    if facts["sweep"]:
        body.append(
            _tag("p", "If the sweep has grown, release/privacy.md has a later total.", "notice")
        )
    for heading, paragraphs, items in prose.sections(facts):
        entries = "".join(
            _tag("li", f"{name}: {value}" if name else value) for name, value in items
        )
        body += [
            _tag("h3", heading),
            *(_tag("p", each) for each in paragraphs),
            f"<ul>{entries}</ul>",
        ]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Training report</title><style>{_STYLE}</style>"
    )
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
        + "\n".join(body)
        + "\n</body></html>\n"
    )


def _measurements(rows: list[dict[str, Any]], scores: Scores, classes: Sequence[str]) -> list[str]:
    notice = (
        f"Every figure in this part comes from the {scores.count:,} evaluation images, which the "
        "guarantee does not cover. Share this page only with people who may see that data."
    )
    counts, hits = scores.confusion.sum(axis=1), scores.confusion.diagonal()
    per_class = [
        _row(name, [f"{count:,}", f"{hit / count:.1%}" if count else "no images"])
        for name, count, hit in zip(classes, counts, hits, strict=True)
    ]
    return [
        _tag("h2", f"Accuracy: {hits.sum() / scores.count:.2%}"),
        _tag("p", notice, "notice"),
        _chart(rows, "accuracy", "Accuracy, %", 100) + _chart(rows, "loss", "Loss", 1),
        _tag("h3", "Accuracy per class"),
        _table(["Class", "Images", "Accuracy"], per_class),
        *_confusions(scores.confusion, classes),
    ]


def _confusions(confusion: np.ndarray, classes: Sequence[str]) -> list[str]:
    if len(classes) > _MOST_CLASSES_IN_A_MATRIX:
        errors = confusion * ~np.eye(len(classes), dtype=bool)
        worst = zip(
            *np.unravel_index(np.argsort(-errors, axis=None)[:30], errors.shape), strict=True
        )
        lines = [
            _row(classes[a], [classes[b], str(errors[a, b])]) for a, b in worst if errors[a, b]
        ]
        return [
            _tag("h3", "The commonest confusions"),
            _table(["True", "Predicted", "Images"], lines),
        ]
    lines = []
    for name, counts in zip(classes, confusion, strict=True):
        shades = 0.55 * np.sqrt(counts / max(counts.sum(), 1))
        cells = (
            f'<td style="background: rgba(31, 95, 168, {shade:.2f})">{count}</td>'
            for count, shade in zip(counts, shades, strict=True)
        )
        lines.append(f"<tr>{_tag('th', name)}{''.join(cells)}</tr>")
    return [
        _tag("h3", "Confusion matrix"),
        _table(["True ↓ Predicted →", *classes], lines, "matrix"),
    ]


def _chart(rows: list[dict[str, Any]], key: str, title: str, factor: float) -> str:
    curves = {
        label: [(row["step"], factor * row[name]) for row in rows if row.get(name) is not None]
        for label, name in (("released weights", key), ("last weights", f"{key}_last"))
    }
    values = [value for points in curves.values() for _, value in points] or [0]
    margin = 0.1 * (max(values) - min(values)) or 1
    low, high, end = min(values) - margin, max(values) + margin, max(rows[-1]["step"], 1)

    def place(step: float, value: float) -> tuple[float, float]:
        return round(50 + 350 * step / end, 1), round(210 - 170 * (value - low) / (high - low), 1)

    parts = [f'<text x="0" y="16" font-weight="bold">{title}</text>']
    for value in np.linspace(low, high, 5):
        y = place(0, value)[1]
        parts.append(f'<path d="M50 {y}H400" stroke="#e2e2e2"/>')
        parts.append(f'<text x="44" y="{y + 4}" text-anchor="end">{value:.3g}</text>')
    parts += [
        f'<text x="{x}" y="230" text-anchor="middle">{text}</text>'
        for x, text in ((50, 0), (225, "update"), (400, end))
    ]
    for number, (label, points) in reversed(list(enumerate(curves.items()))):
        places, colour = [place(*point) for point in points], _COLOURS[number]
        path = " ".join(f"{x},{y}" for x, y in places)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in places[-50:]]
        parts.append(f'<text x="{170 + 130 * number}" y="16" fill="{colour}">● {label}</text>')
    return f'<svg viewBox="0 0 430 240" role="img" aria-label="{title}">{"".join(parts)}</svg>'


def _table(header: Sequence[str], rows: Iterable[str], kind: str = "") -> str:
    head = "".join(_tag("th", name) for name in header)
    return f'<div class="wide"><table class="{kind}"><tr>{head}</tr>{"".join(rows)}</table></div>'


def _row(name: str, cells: Sequence[str]) -> str:
    return f"<tr>{_tag('th', name)}{''.join(_tag('td', cell) for cell in cells)}</tr>"


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{html.escape(text)}</{name}>"
