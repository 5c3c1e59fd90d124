"""A paper's figure beside ours, as long as the run is that paper's experiment."""

import csv
import re
import statistics

import pytest

from jax_privacy.jobs.sweep import definition
from jax_privacy.settings import loading
from jax_privacy.settings.published import Published
from tests import helpers, own
from tests.jobs.sweep.test_tables import table


@pytest.fixture
def paper(here):
    (here / "own.py").write_text(own.CONFIG + 'PUBLISHED = "~12.5", "Someone 2020"\n')


@pytest.mark.parametrize(
    ("figure", "scores", "is_within"),
    [
        ("56.8", [56.0, 57.0], True),
        ("56.8", [56.0, 56.75], True),
        ("56.8", [56.0, 56.7], False),
        ("56.8", [56.9, 57.0], False),
        ("~56.8", [56.0, 56.6], True),
        ("~56.8", [56.0, 56.5], False),
        ("57", [56.0, 56.5], True),
        ("56.8", [56.8], None),
    ],
)
def test_the_spread_is_the_seeds_range_and_allows_for_rounding(figure, scores, is_within):
    assert Published(figure).is_within(scores) is is_within


def test_a_difference_has_its_sign():
    assert [Published("~50").difference(x) for x in (48.76, 49.99, 51)] == ["-1.2", "+0.0", "+1.0"]


@pytest.mark.parametrize("name", loading.shipped("configs"))
def test_each_config_states_the_figure_that_its_header_gives(name):
    header = re.search(
        r"Accuracy: +(about )?([\d.]+)%.*\(published", loading.shipped("configs")[name].read_text()
    )
    paper = loading.load_with_published(name)[1]
    assert (paper and paper.text) == (header and "~" * bool(header[1]) + header[2])


def test_flags_that_change_the_experiment_remove_a_shipped_sweeps_figures():
    def figures(name="cifar10_wrn_16_4", **flags):
        flags = {name.replace("__", "."): value for name, value in flags.items()}
        return [row.published for row in definition.from_file(name, flags, 1).rows]

    table_1 = ["~56.8", "~64.9", "~69.2", "~71.9", "~77.0", "79.5"]
    assert figures() == table_1
    assert figures(data__path="a", training__precision="bfloat16", model__depth="16") == table_1
    assert figures(model__name="cnn", data__train_split="train[:500]") == [""] * 6
    assert figures(training__steps="875") == ["~56.8"] + [""] * 5
    assert all(figures("wrn_28_10_finetune", model__weights="/a/WRN_28_10_IMAGENET32.dill"))
    assert not any(figures("wrn_28_10_finetune", model__weights="timm/resnet18.a1_in1k"))
    stated = {"config": "cifar10_wrn_16_4_eps1", "grid": {"privacy.epsilon": ["1", "2"]}}
    assert [row.published for row in definition.build(stated, {}, 1).rows] == ["~56.8", ""]


@pytest.mark.slow
def test_a_run_ends_with_the_figure_unless_it_is_another_experiment(paper, here, command):
    same = command("train", *own.flags({"seed": 3, "privacy.seed": 987}), "--workdir=a").out
    difference = 100 * helpers.read_json(here / "a" / "result.json")["accuracy"] - 12.5
    assert f"published       ~12.5% (Someone 2020); ours is {difference:+.1f} points" in same
    assert "overrides       privacy.seed=set, seed=3\n" in same

    other = command("train", *own.flags({"training.steps": 1})).out
    assert "not compared, since the experiment was changed by training.steps" in other
    assert "training.steps=1" in other
    assert "~12.5" not in other

    (here / "child.py").write_text(
        "from jax_privacy import load_config\ndef get_config(): return load_config('own.py')"
    )
    assert "published" not in command("train", "--config=child.py").out


@pytest.mark.slow
def test_other_data_under_a_benchmarks_name_is_not_compared(here, command, sweep):
    (here / "own.py").write_text(
        own.CONFIG.replace('"folder"', '"cifar10"') + "PUBLISHED = 12.3456"
    )
    for output in (command("train", *own.flags()).out, sweep([{}]).out):
        assert "since the data is not the benchmark's own" in output
        assert "12.3456" not in output


@pytest.mark.slow
def test_every_table_gives_the_difference_and_the_overrides(paper, here, sweep):
    cells = [{"label": "A"}, {"label": "B", "training.steps": 2}]
    assert sweep(cells, "--seeds=2", "--config.training.conv=patches").status == 0
    folder = here / "sweep"
    runs = csv.DictReader((folder / "runs.csv").read_text().splitlines())
    scores = [100 * float(run["accuracy"]) for run in runs if run["setting"] == "A"]
    points = f"{statistics.mean(scores) - 12.5:+.1f}"
    within = min(scores) <= 12.7

    header, a, b = table(folder / "table.md")
    assert header[7:10] == ["Published %", "Difference", "Within the seeds' spread"]
    assert (a[7:10], b[7:10]) == (["~12.5", points, "yes" if within else "no"], [""] * 3)
    rows = {name: [x for x in cells if x] for name, *cells in table(folder / "paper.md")}
    assert rows["A, published"] == ["~12.5"]
    assert rows["A, difference"] == [f"{points} ({'within' if within else 'outside'} the spread)"]
    assert "B, published" not in rows
    for name in ("table.md", "table.tex", "table.csv", "paper.md", "paper.tex"):
        assert all(x in (folder / name).read_text() for x in (points, "training.conv=patches"))

    assert sweep(cells[:1], "--config.training.steps=1").status == 0
    for name in ("table.md", "table.tex", "paper.md", "paper.tex"):
        text = (folder / name).read_text()
        assert "Overridden for every run: training.steps=1." in text
        assert "Not compared with the published figure" in text
        assert not re.search(r"12\.5\b", text)
