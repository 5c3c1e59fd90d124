"""Rewrites the tables of docs/settings.md from the schema: python scripts/settings_page.py"""

import re
from pathlib import Path

from jax_privacy.settings.schema import SETTINGS

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
# The header of a table of settings, and its rows. The first names their section.
TABLE = re.compile(r"(\| Setting \| Default \| Meaning \|\n.*\n)\| `(\w+\.)?.*\n(?:\|.*\n)*")


def row(setting):
    mark = "† " * setting.may_change
    return f"| `{setting.name}` | `{setting.default!r}` | {mark}{setting.help} |\n"


def table(found):
    section = (found[2] or "").rstrip(".")
    return found[1] + "".join(
        row(x) for x in SETTINGS.values() if x.name.rpartition(".")[0] == section
    )


def rewritten():
    return TABLE.sub(table, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(rewritten(), encoding="utf-8")
