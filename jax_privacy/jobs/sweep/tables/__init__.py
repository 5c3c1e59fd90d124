"""A sweep's results as tables and a plot."""

from pathlib import Path

from jax_privacy import files
from jax_privacy.jobs.sweep import results
from jax_privacy.jobs.sweep.results import SweepResult
from jax_privacy.jobs.sweep.tables import listing, paper, plot
from jax_privacy.jobs.sweep.tables.pivot import Pivot


def write(folder: Path, x: str | None = None, metric: str | None = None) -> str:
    """Writes every form, whether or not the sweep is finished, and returns the Markdown listing."""
    return write_found(results.read(folder), folder, x, metric)


def write_found(
    found: SweepResult, folder: Path, x: str | None = None, metric: str | None = None
) -> str:
    pivot = Pivot.of(found, x or found.x, metric or found.metric)
    texts = {
        "table.md": listing.as_markdown(found),
        "table.csv": listing.as_csv(found),
        "table.tex": listing.as_latex(found),
        "runs.csv": listing.every_run(found),
        "paper.md": paper.as_markdown(pivot),
        "paper.tex": paper.as_latex(pivot),
    }
    mode = files.ANYONE if found.is_public else files.OWNER_ONLY
    contents: dict[str, str | bytes] = {**texts, **plot.as_files(pivot)}
    for name, content in contents.items():
        files.write_atomically(folder / name, content, mode)
    return texts["table.md"]
