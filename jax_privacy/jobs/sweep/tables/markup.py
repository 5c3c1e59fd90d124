"""Tables in Markdown and LaTeX, whose cells stay text."""

import re
import unicodedata

from jax_privacy.files import markdown_text

# pdfLaTeX stops at a Greek letter in text. Letters that look Latin have no LaTeX command.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
}
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"$\sim$", "^": r"\^{}", "<": "$<$", ">": "$>$", "|": "$|$"},
    **{"±": r"$\pm$", "∞": r"$\infty$", "≤": r"$\le$", "≥": r"$\ge$", "[": "{[}", "*": "{*}"},
    **{sign: f"$\\{name.title() if sign.isupper() else name}$" for sign, name in _GREEK.items()},
    "ε": r"$\varepsilon$",
}


def markdown(title: str, header: list[str], rows: list[list[str]], notes: list[str]) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(_cell, cells))} |"

    table = "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
    heading = markdown_text(title).replace("#", r"\#")
    return "\n\n".join([f"# {heading}", table, *map(_paragraph, notes)]) + "\n"


def _cell(text: str) -> str:
    escaped = markdown_text(text).replace("|", r"\|").replace(r"\& ", "& ")
    # One tilde, as before a figure that was read off a plot, cannot strike anything out.
    return escaped.replace(r"\~", "~") if text.count("~") == 1 else escaped


def _paragraph(text: str) -> str:
    """Its first characters must not begin a heading, a quotation or a list."""
    return re.sub(r"^(\d*)([-+#>]|[.)](?= |$))", r"\1\\\2", markdown_text(text))


def latex(
    title: str,
    header: list[str],
    rows: list[list[str]],
    notes: list[str],
    columns: str,
    rules: tuple[str, str, str],
) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex_text, cells)) + r" \\"

    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\begin{{tabular}}{{{columns}}}",
        rules[0],
        line(header),
        rules[1],
        *map(line, rows),
        rules[2],
        r"\end{tabular}",
        rf"\caption{{{_latex_text(' '.join([f'{title}.', *notes]))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))
