import ast
import re

import pytest

from jax_privacy.settings.base import LAYOUT_AND_LOGGING, base_config
from jax_privacy.settings.flat import flatten
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_has_every_setting_and_its_default():
    rows = re.findall(
        r"^\| `([a-z_.]+)` \| `(.*?)` \| (†?)", (ROOT / "docs/settings.md").read_text(), re.M
    )
    expected = {name: repr(value) for name, value in flatten(base_config()).items()}
    assert {name: default for name, default, _ in rows} == expected
    assert {name for name, _, mark in rows if mark} == set(LAYOUT_AND_LOGGING)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert anchor in {
                heading.lower().replace(".", "").replace(" ", "-") for heading in headings
            }


def lines_of_code(path):
    text = path.read_text()
    docstrings = {
        line
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for line in range(node.lineno, node.end_lineno + 1)
    }
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return sum(line[:1] not in ("", "#") and number not in docstrings for number, line in lines)


def test_the_trusted_code_has_the_size_that_is_stated():
    page = (ROOT / "docs/privacy.md").read_text()
    counted = set()
    for part in re.search(r"(?s)\*\*The mechanism\*\*.*?Beneath", page)[0].split("**The guards**"):
        names = re.findall(r"`([\w/]+(?:/|\.py))`", part)
        paths = [ROOT / "jax_privacy" / name for name in names if name != "private/"]
        listed = {
            file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])
        }
        stated = int(re.search(r"about\s+([\d,]+)\s+lines", part)[1].replace(",", ""))
        assert sum(map(lines_of_code, listed - counted)) == pytest.approx(stated, rel=0.05)
        counted |= listed
