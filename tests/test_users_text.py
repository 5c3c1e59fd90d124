"""Whatever a user names things, each output shows the name and does nothing with it."""

import contextlib
import csv
import io
import itertools
import os
import shutil

import hypothesis
import pytest
from hypothesis import strategies
from markdown_it import MarkdownIt

import jax_privacy
from jax_privacy import files
from jax_privacy.jobs.sweep.tables import markup
from tests import own

PIECES = [*"\\`*_~[]()<>&|#!-+=.:$\"', \t\r\na1é", "<script>", "&lt;", "1. ", "__", "~~", "---"]
TEXT = strategies.lists(strategies.sampled_from(PIECES), min_size=1, max_size=6).map("".join)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def shown(page):
    """Each block's kind and words. Any markup within a block fails."""
    tokens, found = MARKDOWN.parse(page), []
    for opening, token in itertools.pairwise(tokens):
        if token.type == "inline":
            assert {child.type for child in token.children} <= {"text"}
            words = "".join(child.content for child in token.children)
            found.append((opening.tag * (not opening.hidden), words))
    return found


@hypothesis.settings(max_examples=300)
@hypothesis.given(TEXT.filter(str.split))
def test_a_markdown_table_shows_its_title_cells_and_notes_as_typed(text):
    page = markup.markdown(text, [text, "b"], [[text, "c"]], [text])
    text = " ".join(text.split())
    cells = [("th", text), ("th", "b"), ("td", text), ("td", "c")]
    assert shown(page) == [("h1", text), *cells, ("p", text)]
    assert "<blockquote>" not in MARKDOWN.render(page)


@hypothesis.settings(max_examples=300)
@hypothesis.given(TEXT)
def test_a_csv_cell_is_neither_split_nor_a_formula(text):
    ((cell, number),) = csv.reader(io.StringIO(files.csv_line([text, -1.5]), newline=""))
    assert cell in (text, f"'{text}")
    assert not cell.startswith(("=", "@", "+a", "-a", "\t", "\r"))
    assert number == "-1.5"


@pytest.mark.slow
def test_predict_keeps_a_file_name_with_a_carriage_return_in_one_row(here, command):
    jax_privacy.train(own.config(), "run")
    shutil.copy("img/a/0.png", "a\rb.png")
    outcome = command("predict", "--config=own.py", "--model=run", "a\rb.png")
    _, row = csv.reader(io.StringIO(outcome.out, newline=""))
    assert row[0] == "a\rb.png"


@pytest.mark.slow
def test_a_class_whose_name_is_not_utf_8_is_released_and_verified(here, command):
    (here / "img/a").rename(here / "img" / os.fsdecode(b"b\xe9nin"))
    with contextlib.redirect_stderr(io.StringIO()):  # pytest's is stricter than a real one.
        jax_privacy.train(own.config(), "run")
    assert (here / "run/report.html").exists()
    assert (here / "run/release/scores.json").exists()
    assert command("verify", "run/release").status == 0
