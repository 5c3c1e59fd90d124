"""What `train` prints when a run is finished."""

from collections.abc import Sequence
from pathlib import Path

from jax_privacy.core import claims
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
    accuracy = "not measured, since there is no evaluation split"
    if result["accuracy"] is not None:
        # With five classes or fewer it is always 100%, which says nothing.
        top5 = None if result["accuracy_top5"] == 1 else result["accuracy_top5"]
        beside = {"top-5": top5, "last weights": result["accuracy_last"]}
        notes = ", ".join(f"{name} {x:.2%}" for name, x in beside.items() if x is not None)
        accuracy = f"{result['accuracy']:.2%}" + (f" ({notes})" if notes else "")
    scope = "" if result["epsilon"] is None else f" per {unit}"
    speed = f"{result['examples_per_second']:,.1f} examples/s"
    rows = [
        ("accuracy", accuracy),
        *comparison,
        *_quality(result),
        ("privacy", f"{Guarantee.from_json(result)}{scope}"),
        *_total(workdir, scope),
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


def _total(workdir: Path, scope: str) -> list[Row]:
    try:
        stated = Release.open(workdir).statement()
    except (UserError, LookupError):  # Deleted or damaged, which is for `verify` to tell.
        return []
    rows = [("not counted", each) for each in plain_words.exceptions(stated)]
    if total := claims.total_if_larger(stated):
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
