"""Tables and notes as text, HTML, LaTeX or CSV, with users' text escaped."""

import csv
import html
import io
import re
from collections.abc import Sequence

type Rows = Sequence[Sequence[str]]

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row break, LaTeX would take a leading [ or * as an option.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\n": " ",
    }
)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?\**", re.IGNORECASE)


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return text.translate(_LATEX)


def html_text(text: str) -> str:
    """Text that a browser prints as it stands. MathJax leaves a dollar sign alone in a span."""
    return html.escape(text).replace("$", "<span>$</span>")


def html_table(rows: Rows, *, header: int = 1, caption: str = "") -> str:
    """A table whose first `header` rows and first column are headings."""
    lines = ['<table class="simpletable">']
    if caption:
        lines.append(f"<caption>{html_text(caption)}</caption>")
    for number, row in enumerate(rows):
        tags = ["th" if number < header or not column else "td" for column in range(len(row))]
        cells = (f"<{tag}>{html_text(cell)}</{tag}>" for tag, cell in zip(tags, row, strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join([*lines, "</table>"])


def latex_table(rows: Rows, *, header: int = 1) -> str:
    """A booktabs tabular, with the first column flush left."""
    lines = [" & ".join(map(latex_text, row)) + r" \\" for row in rows]
    if header:
        lines.insert(header, r"\midrule")
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([begin, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"])


def csv_table(rows: Rows) -> str:
    """CSV in which no text cell can start a spreadsheet formula."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [
            "'" + cell
            if cell.lstrip()[:1] in tuple("=+-@") and not _NUMBER.fullmatch(cell)
            else cell
            for cell in row
        ]
        for row in rows
    )
    return output.getvalue()
