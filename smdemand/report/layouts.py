"""A finished table, and its text, HTML, LaTeX and CSV forms."""

import html
import os
import re
import textwrap
import unicodedata

import pandas as pd

from smdemand.core import markup
from smdemand.report import excel, word
from smdemand.report.cells import Cells
from smdemand.report.labels import SYMBOLS
from smdemand.report.numbers import TIMES
from smdemand.report.paths import destination

_LEAST_NOTE_WIDTH = 60
_RULE = "1px solid"
_SUFFIXES = (".docx", ".xlsx", ".tex", ".html", ".csv")
# The symbols in the package's labels, which pdfLaTeX does not know as characters.
_LATEX_SYMBOLS = str.maketrans(
    {SYMBOLS[name]: rf"\ensuremath{{\{name}}}" for name in ("alpha", "beta", "gamma", "lambda")}
    | {TIMES: r"\ensuremath{\times}", "∞": r"\ensuremath{\infty}", "≥": r"\ensuremath{\geq}"}
)
_LATEX_SCRIPTS = {"[₀-₉]+": "textsubscript", "[⁻⁰¹²³⁴-⁹]+": "textsuperscript"}


class Table(Cells):
    """A table for a paper. It prints as text, and a notebook shows it as HTML.

    Attributes
    ----------
    values : DataFrame
        The unrounded numbers, under the names that the package uses in code.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a file, in the format that the suffix names.

        Parameters
        ----------
        path : str or Path
            It ends in ".docx", ".xlsx", ".tex", ".html" or ".csv". A file of that name is replaced.
            Word needs the package python-docx. In Excel, each number is stored unrounded in a cell
            of its own, and no text is a formula.

        Examples
        --------
        >>> import pandas as pd
        >>> import smdemand as smd
        >>> smd.table(pd.DataFrame({"metric": ["pmax"], "estimate": [4.56789]})).save("table.xlsx")
        >>> pd.read_excel("table.xlsx")
          Metric  Estimate
        0   Pmax   4.56789
        """
        file, suffix = destination(path, _SUFFIXES)
        if suffix == ".docx":
            document = word.Document()
            document.add_table(self)
            content = document.to_bytes()
        elif suffix == ".xlsx":
            content = excel.workbook({"Table": self})
        elif suffix == ".html":
            title = html.escape(self.title or "Table")
            head = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>{title}</title>'
            content = f"{head}\n{self.as_html()}\n".encode()
        elif suffix == ".tex":
            content = f"{self.as_latex()}\n".encode()
        else:
            # Without the byte-order mark, Excel reads the file in a legacy encoding.
            content = self.as_csv().encode("utf-8-sig")
        file.write_bytes(content)

    def as_frame(self) -> pd.DataFrame:
        """Give the cells as they are printed.

        Returns
        -------
        DataFrame
            The cells as text, without the headings of sections, the title or the notes.

        Examples
        --------
        >>> import pandas as pd
        >>> import smdemand as smd
        >>> made = smd.table(pd.DataFrame({"metric": ["pmax"], "estimate": [4.56789]}))
        >>> made.as_frame().to_numpy().tolist()
        [['Pmax', '4.568']]
        """
        rows = [list(map(str, row)) for row in self._rows]
        frame = pd.DataFrame(rows, columns=self.header, dtype=object)
        return frame if self.header[0] else frame.iloc[:, 1:].set_axis([r[0] for r in rows])

    def as_text(self) -> str:
        """Lay the table out as plain text.

        Returns
        -------
        str
            What `print` shows.

        Examples
        --------
        >>> import pandas as pd
        >>> import smdemand as smd
        >>> made = smd.table(pd.DataFrame({"metric": ["pmax"], "estimate": [4.56789]}))
        >>> made.as_text().splitlines()[3]
        'Pmax       4.568'
        """
        body = [section.rows for section in self.sections]
        columns = zip(self.header, *(row for rows in body for row in rows), strict=True)
        widths, hanging = [], []
        for numeric, column in zip(self.numeric, columns, strict=True):
            hanging.append(max(len(_stars(cell)) for cell in column) * numeric)
            widths.append(max(_width(_padded(cell, hanging[-1])) for cell in column))
        indent = "  " * any(section.heading for section in self.sections)
        widths[0] += len(indent)

        def line(row: list[str], indent: str = "") -> str:
            cells = []
            for i, cell in enumerate(row):
                cell = _padded(cell, hanging[i]) if i else indent + _padded(cell, hanging[i])
                fill = " " * (widths[i] - _width(cell))
                cells.append(fill + cell if self.numeric[i] else cell + fill)
            return "  ".join(cells).rstrip()

        total = sum(widths) + 2 * (len(widths) - 1)
        lines = [*[self.title] * bool(self.title), "=" * total, line(self.header)]
        for section, ruled in self._ruled():
            lines += ["-" * total] * ruled + [section.heading] * bool(section.heading)
            lines += [line(row, indent * bool(section.heading)) for row in section.rows]
        notes = [textwrap.fill(note, max(total, _LEAST_NOTE_WIDTH)) for note in self.notes]
        return "\n".join([*lines, "=" * total, *notes])

    def as_html(self) -> str:
        """Lay the table out as HTML.

        Returns
        -------
        str
            A ``table`` element that needs no style sheet.

        Examples
        --------
        >>> import pandas as pd
        >>> import smdemand as smd
        >>> made = smd.table(pd.DataFrame({"metric": ["pmax"], "estimate": [4.56789]}))
        >>> made.as_html()[:6]
        '<table'
        """

        def line(row: list[str], tag: str, *, indent: bool = False, numbers: bool = False) -> str:
            cells = []
            for i, cell in enumerate(row):
                style = f"text-align:{'right' if self.numeric[i] else 'left'};padding:0.1em 0.6em"
                style += ";padding-left:1.6em" * (indent and not i)
                text = markup.html_text(cell)
                if numbers and self.numeric[i]:
                    style += ";white-space:nowrap"
                    text = text.replace("-", "&minus;")
                cells.append(f'<{tag} style="{style}">{text}</{tag}>')
            return f"<tr>{''.join(cells)}</tr>"

        def across(text: str, style: str) -> str:
            cell = f'<td colspan="{len(self.header)}" style="text-align:left;{style}">'
            return f"<tr>{cell}{markup.html_text(text)}</td></tr>"

        lines = [f'<table style="border-collapse:collapse;border-top:{_RULE}">']
        if self.title:
            lines.append(f"<caption>{markup.html_text(self.title)}</caption>")
        lines.append(f"<thead>{line(self.header, 'th')}</thead>")
        for section, ruled in self._ruled():
            lines.append(f'<tbody style="border-top:{_RULE}">' if ruled else "<tbody>")
            if section.heading:
                lines.append(across(section.heading, "padding:0.3em 0.6em 0;font-style:italic"))
            lines += [
                line(row, "td", indent=bool(section.heading), numbers=section.numeric)
                for row in section.rows
            ]
            lines.append("</tbody>")
        lines.append(f'<tfoot style="border-top:{_RULE}">')
        lines += [across(note, "padding:0.1em 0.6em;font-size:90%") for note in self.notes]
        return "\n".join([*lines, "</tfoot>", "</table>"])

    def as_latex(self) -> str:
        """Lay the table out as LaTeX.

        Returns
        -------
        str
            A ``table`` float, which needs the booktabs package.

        Examples
        --------
        >>> import pandas as pd
        >>> import smdemand as smd
        >>> made = smd.table(pd.DataFrame({"metric": ["pmax"], "estimate": [4.56789]}))
        >>> "Pmax & 4.568" in made.as_latex()
        True
        """
        starred = [
            numeric and any(_stars(row[i]) for section in self.sections for row in section.rows)
            for i, numeric in enumerate(self.numeric)
        ]
        # Stars hang outside their column, so that the digits line up.
        columns = "".join(
            ("r" if numeric else "l") + r"@{\hspace{2em}}" * stars
            for numeric, stars in zip(self.numeric, starred, strict=True)
        )
        lines = [r"\begin{table}[htbp]", r"\centering"]
        if self.title:
            lines.append(rf"\caption{{{_latex_text(self.title)}}}")
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        lines.append(" & ".join(map(_latex_text, self.header)) + r" \\")
        for section, ruled in self._ruled():
            lines.append(r"\midrule" if ruled else r"\addlinespace")
            if section.heading:
                heading = rf"\textit{{{_latex_text(section.heading)}}}"
                lines.append(rf"\multicolumn{{{len(self.header)}}}{{l}}{{{heading}}} \\")
            for row in section.rows:
                cells = [
                    _latex_numbers(cell) if numeric and section.numeric else _latex_text(cell)
                    for cell, numeric in zip(row, self.numeric, strict=True)
                ]
                lines.append(r"\quad " * bool(section.heading) + " & ".join(cells) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}"]
        if self.notes:
            notes = _latex_text(" ".join(self.notes))
            lines += [r"\par\smallskip", rf"\parbox{{0.9\linewidth}}{{\footnotesize {notes}}}"]
        return "\n".join([*lines, r"\end{table}"])

    def as_csv(self) -> str:
        """Lay the table out as CSV.

        Returns
        -------
        str
            The title, the cells as they are printed, and the notes. No label can start a formula.

        Examples
        --------
        >>> import pandas as pd
        >>> import smdemand as smd
        >>> made = smd.table(pd.DataFrame({"metric": ["pmax"], "estimate": [4.56789]}))
        >>> made.as_csv().splitlines()
        ['Metric,Estimate', 'Pmax,4.568']
        """
        rows = [row for s in self.sections for row in [[s.heading]] * bool(s.heading) + s.rows]
        title = [[self.title]] * bool(self.title)
        return markup.csv_table([*title, self.header, *rows, *([note] for note in self.notes)])

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _stars(cell: str) -> str:
    return cell[len(cell.rstrip("*")) :]


def _padded(cell: str, hanging: int) -> str:
    """A cell on one line, with room for as many stars as its column has."""
    return re.sub(r"[\r\n\t]", " ", cell) + " " * max(hanging - len(_stars(cell)), 0)


def _width(text: str) -> int:
    """The text's width in a terminal."""
    if text.isascii():
        return len(text)
    letters = (letter for letter in text if not unicodedata.combining(letter))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in letters)


def _latex_text(text: str) -> str:
    text = markup.latex_text(text).translate(_LATEX_SYMBOLS)
    for letters, command in _LATEX_SCRIPTS.items():
        text = re.sub(letters, rf"\\{command}{{\g<0>}}", text)
        text = re.sub(letters, lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return text.replace("\N{MINUS SIGN}", r"\ensuremath{-}")


def _latex_numbers(cell: str) -> str:
    """A cell of numbers, with true minus signs and raised stars."""
    stars = _stars(cell)
    text = _latex_text(cell.removesuffix(stars).replace("-", "\N{MINUS SIGN}"))
    return text + rf"\rlap{{$^{{{stars}}}$}}" * bool(stars)
