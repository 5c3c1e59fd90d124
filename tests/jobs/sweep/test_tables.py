"""A paper's table, the list of runs and the plot, from sweeps that really ran."""

import csv
import statistics

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from jax_privacy.jobs.sweep import results
from jax_privacy.jobs.sweep.tables import markup, plot
from jax_privacy.jobs.sweep.tables.pivot import Pivot

pytestmark = pytest.mark.slow
SOLVED = "--config.privacy.solve_for=noise_multiplier"


def table(path):
    lines = [line for line in path.read_text().splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def test_methods_go_down_and_epsilon_across(sweep, here, command):
    cells = [{"label": "A & B", "privacy.epsilon": x} for x in (1.0, 8.0, "inf")]
    outcome = sweep(cells, "--seeds=2", SOLVED)
    assert outcome.status == 0, outcome.err
    header, private, noiseless = table(here / "sweep" / "paper.md")
    assert header == ["Method", "ε = 1", "ε = 8", "ε = ∞"]
    assert (private[0], noiseless[0], noiseless[1]) == ("A & B", "A & B, no noise", "")
    runs = list(csv.DictReader((here / "sweep" / "runs.csv").read_text().splitlines()))
    assert len(runs) == 6
    worst = min(float(x) for name, x in runs[0].items() if name.startswith("sensitivity: "))
    assert worst == float(runs[0]["worst_class_accuracy"])
    latex = (here / "sweep" / "paper.tex").read_text()
    assert all(words in latex for words in (r"\toprule", r"A \& B", r"$\pm$", runs[0]["split"]))

    assert command("table", "sweep", "--metric=loss").status == 0
    losses = [float(run["loss"]) for run in runs[:2]]
    expected = f"{statistics.mean(losses):.3f} ± {statistics.stdev(losses):.3f}"
    assert table(here / "sweep" / "paper.md")[1][1] == expected
    assert "Choose one of accuracy" in command("table", "sweep", "--metric=speed").err
    assert "optimizer.learning_rate?" in command("table", "sweep", "--x=optimizer.lr").err


def test_any_setting_goes_across_and_the_legend_has_only_what_varies(sweep, here):
    shared = {"training.ema_decay": 0.5, "optimizer.momentum": 0.25}
    cells = [{"optimizer.learning_rate": rate, **shared} for rate in (0.1, 1.0)]
    cells.append({"label": "_" + "a very long label " * 12, "optimizer.learning_rate": 1.0})
    assert sweep(cells, "--x=optimizer.learning_rate").status == 0
    header = table(here / "sweep" / "paper.md")[0]
    assert header == ["Method", "learning_rate = 0.1", "learning_rate = 1"]

    drawn = plot.figure(Pivot.of(results.read(here / "sweep"), "privacy.epsilon", "accuracy"))
    FigureCanvasAgg(drawn).draw()
    (legend,) = drawn.legends
    *rates, long = (text.get_text() for text in legend.get_texts())
    assert rates == ["own, learning_rate=0.1", "own, learning_rate=1.0"]
    assert long.startswith("_a very")
    assert all(drawn.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
    assert b"/Type3" not in (here / "sweep" / "plot.pdf").read_bytes()


def test_rates_that_are_capped_alike_are_printed_and_noticed(sweep, command):
    cap = "--config.optimizer.max_noise_step=0.1"
    said = sweep([{"optimizer.learning_rate": x} for x in (0.1, 3.0, 30.0)], cap, "--dry_run").err
    assert "caps each one's learning rate at 0.2" in said
    assert ("rate=3.0" in said, "rate=30.0" in said, "rate=0.1" in said) == (True, True, False)
    assert "0.2, where optimizer.max_noise_step" in command("plan", "--config=own.py", cap).out


def test_a_sweep_says_when_finished_runs_leave_its_table(sweep):
    first, second = {"training.steps": 1}, {"training.steps": 2}
    for cells, dropped in (([first], False), ([first, second], False), ([second], True)):
        assert ("1 finished run(s)" in sweep(cells).err) == dropped


def test_greek_letters_reach_latex_as_maths():
    latex = markup.latex("γ=2", ["ε", "Ω"], [["λ ≥ 1", "σ"]], [], "ll", ("", "", ""))
    assert latex.isascii()
    assert all(words in latex for words in (r"$\gamma$=2", r"$\Omega$", r"$\lambda$ $\ge$ 1"))
