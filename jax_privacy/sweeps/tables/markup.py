"""Tables in Markdown and LaTeX, whose cells stay text."""

import re

from jax_privacy.files import markdown_text

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"$\sim$", "^": r"\^{}", "<": "$<$", ">": "$>$", "|": "$|$"},
    **{"±": r"$\pm$", "∞": r"$\infty$", "≤": r"$\le$"},
    **{"ε": r"$\varepsilon$", "δ": r"$\delta$", "σ": r"$\sigma$", "[": "{[}", "*": "{*}"},
}


def markdown(title: str, header: list[str], rows: list[list[str]], notes: list[str]) -> str:
    def line(cells: list[str]) -> str:
        escaped = (re.sub(r"[\\|*`\[<]", r"\\\g<0>", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    table = "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
    return "\n\n".join([f"# {markdown_text(title)}", table, *map(markdown_text, notes)]) + "\n"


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
