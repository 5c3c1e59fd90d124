"""The part of a release's README that says how well the model does, and its ROC curve."""

import html
from collections.abc import Iterable, Mapping
from typing import Any

from jax_privacy.files import markdown_text, to_json
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.contents import CURVE, SCORES, SCORES_VERSION
from jax_privacy.tasks import quality

_COLOURS = ("#1f5fa8", "#d95f02", "#1b9e77", "#c2185b", "#7570b3", "#8c6d31", "#17a2b8", "#555555")
_OF_A_PART = ("auc", "sensitivity", "specificity")
_SIDE, _LEFT, _TOP = 280, 52, 12


def text(blueprint: Blueprint, scores: Mapping[str, Any] | None) -> str:
    blocks = [results(scores)] if scores else []
    untested = [
        "Images from any other site, device, protocol or period than those of its own data.",
        "Images of none of its classes, or of poor quality: it answers for those all the same.",
        "Any group of people that has no row above." if scores else "This release gives no scores.",
        "Use in care. Nothing here shows that acting on its answers helps anyone.",
    ]
    blocks += ["## Intended input", _input(blueprint), "## What it was not tested on"]
    return "\n\n".join([*blocks, "\n".join(f"- {each}" for each in untested)])


def files_of(scores: Mapping[str, Any] | None) -> dict[str, str]:
    """The text of each file that a release has for its scores."""
    found = {SCORES: to_json(scores, SCORES_VERSION)} if scores else {}
    return found | ({CURVE: curve(scores)} if scores and scores["roc"] else {})


def results(scores: Mapping[str, Any]) -> str:
    heading = f"{scores['unit'].capitalize()}s, about"
    parts = {"Class": scores["per_class"]} | scores["by"]
    overall = [
        (title, quality.in_words(scores, name))
        for name, title in quality.TITLES.items()
        if name in scores
    ]
    blocks = ["## How well it does", markdown_text(about(scores))]
    blocks.append(_table(("Figure", "Value (95% interval)"), overall))
    blocks += [f"![ROC curve]({CURVE})"] * bool(scores["roc"])
    for title, rows in parts.items():
        names = [*["accuracy"] * (rows is not scores["per_class"]), *_OF_A_PART]
        cells = [
            (name, f"{own['records']:,}", *(quality.in_words(own, x) for x in names))
            for name, own in rows.items()
        ]
        blocks += [_table((title, heading, *map(quality.TITLES.__getitem__, names)), cells)] * bool(
            cells
        )
    return "\n\n".join(blocks)


def about(scores: Mapping[str, Any]) -> str:
    unit, positive = scores["unit"], scores["positive_class"]
    sentences = [
        f"These figures come from about {scores['records']:,} {unit}s that were not trained on.",
        "They are worked out from noisy counts, which the privacy guarantee covers, so they may be "
        "published. The intervals allow for that noise as well as for the size of the sample.",
        f"The positive class is “{positive}”."
        if positive is not None
        else "All but the accuracy are means over the classes that have enough cases.",
    ]
    if scores["level"] == "group":
        sentences.append(f"Each {unit} has one prediction, pooled over their images.")
    elif unit != "image":
        sentences.append(f"Each image has a prediction, and each {unit} has the same weight.")
    return " ".join(sentences)


def curve(scores: Mapping[str, Any]) -> str:
    """SVG that is the same on every machine, so that `verify` can draw it again."""

    def point(x: float, y: float) -> str:
        return f"{_LEFT + _SIDE * x:.0f},{_TOP + _SIDE * (1 - y):.0f}"

    def label(x: float, y: float, words: str, more: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{html.escape(words)}</text>'

    curves, bottom = list(scores["roc"].items())[: len(_COLOURS)], _TOP + _SIDE
    middle, turned = 'text-anchor="middle"', f'transform="rotate(-90 14 {_TOP + _SIDE // 2})"'
    parts = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<path d="M{point(0, 1)} {point(0, 0)} {point(1, 0)}" fill="none" stroke="#333"/>',
        f'<path d="M{point(0, 0)} {point(1, 1)}" stroke="#999" stroke-dasharray="2 3"/>',
        label(_LEFT + _SIDE / 2, bottom + 36, "1 − specificity", middle),
        label(14, _TOP + _SIDE / 2, "sensitivity", f"{middle} {turned}"),
    ]
    for tick in (0, 0.25, 0.5, 0.75, 1):
        parts.append(label(_LEFT + _SIDE * tick, bottom + 17, f"{tick:g}", middle))
        parts.append(label(_LEFT - 6, bottom + 4 - _SIDE * tick, f"{tick:g}", 'text-anchor="end"'))
    for at, ((name, rates), colour) in enumerate(zip(curves, _COLOURS, strict=False)):
        points = map(point, rates["false_positive_rates"], rates["true_positive_rates"])
        line = f'fill="none" stroke="{colour}" stroke-width="2"'
        parts.append(f'<path d="M{point(0, 0)} {" ".join(points)}" {line}/>')
        shown, up = "".join(filter(str.isprintable, name))[:28], 15 * (len(curves) - at) - 6
        parts.append(label(_LEFT + _SIDE, bottom - up, shown, f'text-anchor="end" fill="{colour}"'))
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 345 340" width="345" role="img" '
        f'aria-label="ROC curve" font-family="sans-serif" font-size="12">\n{chr(10).join(parts)}\n'
        "</svg>\n"
    )


def _input(blueprint: Blueprint) -> str:
    inputs, pooling = blueprint.preprocessing, blueprint.task.pooling
    if not inputs.size:
        sentences = [f"Feature vectors of length {inputs.channels:,}."]
    else:
        what = f"Volumes, of which it sees {inputs.slices} slice(s)" if inputs.slices else "Images"
        colours = "grey" if inputs.channels == 1 else "colour"
        sentences = [f"{what}, at {inputs.size[1]}×{inputs.size[0]} pixels in {colours}."]
    if inputs.window:
        low, high = inputs.window
        sentences.append(f"Values from {low:g} to {high:g} become black to white.")
    if pooling:
        sentences.append("It gives one answer for all the images of a person or other group.")
    return " ".join(sentences)


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(markdown_text(x).replace('|', '&#124;') for x in cells)} |"

    return "\n".join([line(header), "|" + "---|" * len([*header]), *map(line, rows)])
