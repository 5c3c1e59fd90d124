"""How a sweep's rows compare with published figures, for every table."""

from collections.abc import Callable, Sequence

from jax_privacy.jobs.sweep.results import RowResult, SweepResult
from jax_privacy.settings.published import Published

_WITHIN = {True: "yes", False: "no", None: "one run"}


def of(row: RowResult, centre: Callable[[Sequence[float]], float]) -> tuple[str, str]:
    """The difference in points, and whether the figure is within the seeds' range; or nothing."""
    published, scores = Published.of(row.published), row.scores("accuracy")
    if not (published and scores):
        return "", ""
    return published.difference(centre(scores)), _WITHIN[published.is_within(scores)]


def notes(found: SweepResult, centre: str, is_shown: bool = True) -> list[str]:
    """`centre` names the figure of ours that a difference is taken from."""
    lines = [f"Overridden for every run: {found.overrides}." if found.overrides else ""]
    withheld = dict.fromkeys(row.not_compared for row in found.rows if row.not_compared)
    lines += [f"Not compared with the published figure, since {reason}." for reason in withheld]
    if is_shown and any(row.published for row in found.rows):
        lines.append(
            f"A difference is our {centre} less the published figure, in points. The figure is "
            "within the seeds' spread if it lies between our lowest and highest run, allowing for "
            "its rounding."
        )
    if is_shown and any(row.published.startswith("~") for row in found.rows):
        lines.append("A value with a tilde was read off a plot, and is allowed 0.2 points.")
    # The note tells where the published figures are from, so it goes when they all have.
    is_moot = withheld and not any(row.published for row in found.rows)
    return [line for line in (*lines, "" if is_moot else found.note) if line]
