"""What `train`, a search, `evaluate` and `attack` print when they finish."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from jax_privacy.core import claims, statistics
from jax_privacy.core.accounting import Guarantee
from jax_privacy.data.dataset import Dataset
from jax_privacy.errors import UserError
from jax_privacy.release import plain_words
from jax_privacy.release.contents import Release
from jax_privacy.settings import published
from jax_privacy.settings.published import Published
from jax_privacy.stored.runs import Result
from jax_privacy.tasks import quality

Row = tuple[str, str]
# Guessing among even 100,000 classes has a loss of under 12.
_LOSS_OF_A_DIVERGED_RUN = 50


def of(result: Result, unit: str, workdir: Path, comparison: Sequence[Row] = ()) -> str:
    release = _release(workdir)
    accuracy = "not measured, since there is no evaluation split"
    if result["accuracy"] is not None:
        # With five classes or fewer it is always 100%, which says nothing.
        top5 = None if result["accuracy_top5"] == 1 else result["accuracy_top5"]
        beside = {"top-5": top5, "last weights": result["accuracy_last"]}
        if any(each["name"] == statistics.CALIBRATION for each in result["other_mechanisms"]):
            del beside["last weights"]  # Those are not calibrated, and so cannot be compared.
        notes = ", ".join(f"{name} {x:.2%}" for name, x in beside.items() if x is not None)
        accuracy = f"{result['accuracy']:.2%}" + (f" ({notes})" if notes else "")
    scope = "" if result["epsilon"] is None else f" per {unit}"
    speed = f"{result['examples_per_second']:,.1f} examples/s"
    rows = [
        ("accuracy", accuracy),
        *comparison,
        *_quality(result),
        *_released(release),
        ("privacy", f"{Guarantee.from_json(result)}{scope}"),
        *_total(release, scope),
        ("time", f"{result['seconds']:,.0f} s in updates, {speed}"),
        *(("report", report) for report in workdir.expanduser().glob("report.html")),
        ("model", workdir / "release"),
        *(("not releasable", reason) for reason in result["not_releasable_because"]),
    ]
    return "\n".join(f"{name:<16}{value}" for name, value in rows)


def beside(paper: Published, result: Result, changed: dict[str, str], data: Dataset) -> list[Row]:
    """The paper's figure beside ours, or why they cannot be compared; and what was overridden."""
    if reason := published.obstacle(changed, data.differs_from_benchmark):
        verdict = f"not compared, since {reason}"
    else:
        verdict = f"{paper.text}%" + (f" ({paper.source})" if paper.source else "")
        if result["accuracy"] is not None:
            difference = paper.difference(100 * result["accuracy"])
            verdict += f"; ours is {difference} points. For the seeds' spread, sweep with --seeds=3"
    return [("published", verdict), *[("overrides", published.in_words(changed))] * bool(changed)]


def of_evaluation(found: dict[str, Any], cases: str) -> str:
    """What `Classifier.evaluate` gives, as tables."""
    titles, of_a_part = quality.TITLES, ("auc", "sensitivity", "specificity")
    blocks = [_aligned((title, quality.in_words(found, name)) for name, title in titles.items())]
    for title, parts in [("Class", found["per_class"]), *found["by"].items()]:
        rows = [
            (
                name,
                f"{own['images']:,}",
                *(quality.in_words(own, x) for x in of_a_part),
            )
            for name, own in parts.items()
        ]
        blocks += [
            _aligned([(title, cases.capitalize(), *map(titles.__getitem__, of_a_part)), *rows])
        ] * bool(rows)
    notes = [f"Scored {found['evaluation_examples']:,} {cases}. In brackets are 95% intervals."]
    if found["positive_class"] is not None:
        notes.append(f"The positive class is {found['positive_class']!r}.")
    notes += [found["shortcoming"], "These figures have no noise, and so no privacy guarantee."]
    return "\n\n".join([*blocks, "\n".join(filter(None, notes))])


def of_attack(found: Mapping[str, Any], folder: Path) -> str:
    def row(name: str, auc: str, rates: dict[str, float]) -> list[str]:
        return [name, auc, *(f"{each:.2%}" for each in rates.values())]

    rates = list(map(float, found["true_positive_rates"]))
    rows = [["True positives, at false ones of", "AUC", *(f"{each:.1%}" for each in rates)]]
    rows += [
        row(k, f"{x['auc']:.3f}", x["true_positive_rates"]) for k, x in found["by_method"].items()
    ]
    if found["epsilon"] is not None:
        rows.append(
            row(f"The most at {Guarantee.from_json(cast(Any, found))}", "", found["promised_rates"])
        )
    notes = [f"It told {found['members']:,} trained records from {found['others']:,} others."]
    if vague := [each for each in rates if each * found["others"] < 10]:
        notes.append(f"Up to {vague[-1]:.1%}, a rate rests on under ten of those, and is rough.")
    if not found["data_is_public"]:
        notes.append("These figures have no noise, and are for your eyes only.")
    return "\n".join([_aligned(rows), "", *notes, f"The curve is in {folder / 'attack.png'}."])


def _aligned(rows: Iterable[Sequence[str]]) -> str:
    cells = [["".join(filter(str.isprintable, cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    return "\n".join("".join(map(str.ljust, row, widths)).rstrip() for row in cells)


class _Stated(NamedTuple):
    statement: claims.Statement
    scores: dict[str, Any] | None


def _release(workdir: Path) -> _Stated | None:
    try:
        release = Release.open(workdir)
        return _Stated(release.statement(), release.scores())
    except (UserError, LookupError):  # Deleted or damaged, which is for `verify` to tell.
        return None


def _released(release: _Stated | None) -> list[Row]:
    if not (release and (scores := release.scores)):
        return []
    named = {"accuracy": "accuracy", "AUC": "auc"}.items()
    known = [f"{x} {quality.in_words(scores, k)}" for x, k in named if scores[k] is not None]
    shown = ", ".join(known) or "too few cases were held out for an accuracy or an AUC"
    return [
        ("", "Those figures are exact, and for your eyes only."),
        ("to publish", f"{shown}; the rest is in release/README.md"),
    ]


def _total(release: _Stated | None, scope: str) -> list[Row]:
    if release is None:
        return []
    stated = release.statement
    rows = [("not counted", each) for each in plain_words.exceptions(stated)]
    if total := plain_words.total_if_larger(stated):
        runs, date = stated["total"]["runs"], stated["particulars"]["date"]
        counted = f"for the {runs:,} runs that privacy.md lists" + f", as of {date}" * bool(date)
        rows.insert(0, ("to quote", f"{total}{scope}, {counted}"))
    return rows


def _quality(result: Result) -> list[Row]:
    if not result["intervals"]:
        return []
    names = {"balanced": "balanced_accuracy", "AUC": "auc"}
    if result["positive_class"] is not None or result["accuracy_top5"] is None:
        names |= {name: name for name in ("sensitivity", "specificity")}
    rows = {row: quality.in_words(result, name) for row, name in names.items()}
    if result["positive_class"] is not None:
        rows["sensitivity"] += f" for {result['positive_class']!r}"
    if result["shortcoming"]:
        rows["warning"] = result["shortcoming"]
        if result["loss"] is None or result["loss"] > _LOSS_OF_A_DIVERGED_RUN:
            rows["warning"] += " Training diverged, so lower optimizer.learning_rate."
            if result["clip_norm"] is None:
                rows["warning"] += " For a baseline at the same rate, set privacy.mode=clip_only."
    return list(rows.items())
