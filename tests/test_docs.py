import ast
import re
import runpy

import pytest

from jax_privacy.settings.base import base_config
from jax_privacy.settings.flat import flatten
from jax_privacy.settings.schema import MAY_CHANGE
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_has_every_setting_and_its_default():
    rows = re.findall(
        r"^\| `([a-z_.]+)` \| `(.*?)` \| (†?)", (ROOT / "docs/settings.md").read_text(), re.M
    )
    expected = {name: repr(value) for name, value in flatten(base_config()).items()}
    assert {name: default for name, default, _ in rows} == expected
    assert {name for name, _, mark in rows if mark} == set(MAY_CHANGE)
    rewritten = runpy.run_path(ROOT / "scripts/settings_page.py")["rewritten"]()
    assert rewritten == (ROOT / "docs/settings.md").read_text(), "run scripts/settings_page.py"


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


def test_the_core_keeps_to_its_ceiling():
    assert sum(map(lines_of_code, ROOT.glob("jax_privacy/core/*.py"))) <= 2000


def test_the_code_that_is_trusted_outside_the_core_has_the_sizes_that_are_stated():
    page = (ROOT / "docs/privacy.md").read_text().partition("## The code that must be trusted")[2]
    rows = re.findall(r"^\|.*\| (`.*`) \| ([\d,]+) \|$", page, re.M)
    for names, stated in rows:
        paths = [ROOT / "jax_privacy" / name for name in re.findall(r"`(.*?)`", names)]
        files = [x for path in paths for x in (path.rglob("*.py") if path.is_dir() else [path])]
        assert sum(map(lines_of_code, files)) == pytest.approx(
            int(stated.replace(",", "")), rel=0.15
        )
    assert len(rows) > 3


def test_nothing_says_to_install_this_package_by_a_name_that_no_index_has():
    sources = [*PAGES, *ROOT.glob("jax_privacy/**/*.py"), *ROOT.glob("examples/*.py")]
    asking = re.compile(r"install\W+jax-privacy|jax-privacy-images\[")
    assert [each.name for each in sources if asking.search(each.read_text())] == []
