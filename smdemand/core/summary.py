"""The printed summary, as statsmodels' two summary classes with safe HTML and LaTeX.

Both are drawn from their `tables` and `extra_txt` each time, so edits to those show.
"""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

from smdemand.core import markup

type Facts = Sequence[tuple[str, str]]
_LEAST_WIDTH, _LEAST_GAP = 78, 2
_TESTS = ("t", "z", "P>|t|", "P>|z|")


class _Block(NamedTuple):
    """A table as text."""

    rows: list[list[str]]
    header: int
    """The number of rows of headings."""

    @property
    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.rows, strict=True)]

    @property
    def is_facts(self) -> bool:
        """Whether it is two columns of names, each with its values."""
        return not self.header and len(self.rows[0]) == 4

    def lines(self, total: int, stub: int) -> list[str]:
        """The rows in `total` characters, of which the first column takes at least `stub`."""
        first, *rest = self.widths
        if self.is_facts:
            b, c = rest[0] + (total - first - sum(rest) - 5) // 2, rest[1]
            d = total - first - b - c - 5
            return [f"{w:<{first}} {x:>{b}}   {y:<{c}} {z:>{d}}" for w, x, y, z in self.rows]
        gap = (total - stub - sum(rest)) // max(len(rest), 1)
        stub = total - sum(rest) - gap * len(rest)
        lines = [
            name.ljust(stub) + "".join(c.rjust(w + gap) for c, w in zip(cells, rest, strict=True))
            for name, *cells in self.rows
        ]
        return lines[: self.header] + ["-" * total] * bool(self.header) + lines[self.header :]


class _Rendering:
    """One layout for both classes: a title, then tables, then notes."""

    title: str | None

    def _parts(self) -> tuple[list[_Block], list[str]]:
        raise NotImplementedError

    def _content(self) -> tuple[str, list[_Block], list[str]]:
        blocks, notes = self._parts()
        return self.title or "", [block for block in blocks if block.rows and block.rows[0]], notes

    def as_text(self) -> str:
        """The summary as plain text.

        Returns
        -------
        str
            The title, the tables and the notes.

        Examples
        --------
        >>> import smdemand as smd
        >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
        >>> res.summary(title="Drinks").as_text().split()[0]
        'Drinks'
        """
        title, blocks, notes = self._content()
        # The tables share the width of their first column, so that their names line up.
        stub = max((block.widths[0] for block in blocks if not block.is_facts), default=0)
        needed = (
            (block.widths[0] if block.is_facts else stub)
            + sum(block.widths[1:])
            + _LEAST_GAP * len(block.widths)
            for block in blocks
        )
        total = max([_LEAST_WIDTH, *needed])
        lines = [title.center(total)]
        for block in blocks:
            lines += ["=" * total, *block.lines(total, stub)]
        lines += ["=" * total, *(textwrap.fill(note, total) for note in notes)]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """The summary as HTML.

        Returns
        -------
        str
            The tables and the notes, with all text escaped.

        Examples
        --------
        >>> import smdemand as smd
        >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
        >>> "<caption>A &amp; B</caption>" in res.summary(title="A & B").as_html()
        True
        """
        title, blocks, notes = self._content()
        parts = [
            markup.html_table(rows, header=header, caption="" if number else title)
            for number, (rows, header) in enumerate(blocks)
        ]
        return "\n".join(parts + [f"<p>{markup.html_text(note)}</p>" for note in notes])

    def as_latex(self, label: str = "") -> str:
        """The summary as LaTeX, for the booktabs package.

        Parameters
        ----------
        label : str, optional
            With a label, the summary is a floating table that `\\ref` can refer to.

        Returns
        -------
        str
            The tables and the notes, with all text escaped.

        Examples
        --------
        >>> import smdemand as smd
        >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
        >>> "label{fit}" in res.summary().as_latex(label="fit")
        True
        """
        title, blocks, notes = self._content()
        parts = [markup.latex_table(rows, header=header) for rows, header in blocks]
        parts += map(markup.latex_text, notes)
        if not label:
            return "\n\n".join([markup.latex_text(title), *parts])
        caption = rf"\caption{{{markup.latex_text(title)}}}\label{{{label}}}"
        return "\n\n".join([r"\begin{table}", caption, *parts, r"\end{table}"])

    def as_csv(self) -> str:
        """The summary as CSV.

        Returns
        -------
        str
            The title, the rows of each table, and then the notes.

        Examples
        --------
        >>> import smdemand as smd
        >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
        >>> res.summary(title="Drinks").as_csv().splitlines()[0]
        'Drinks'
        """
        title, blocks, notes = self._content()
        rows = [row for block in blocks for row in block.rows]
        return markup.csv_table([[title], *rows, *([note] for note in notes)])

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__


class Summary(_Rendering, summary.Summary):
    """What `summary()` returns. `tables` holds the header, then each table, as `SimpleTable`s."""

    def __init__(
        self, title: str, facts: Facts, frames: Sequence[pd.DataFrame], notes: Sequence[str]
    ) -> None:
        super().__init__()
        self.tables = [_Table(_Block(_in_two_columns(facts), 0))]
        self.tables += [_Table(_block_of(frame, {})) for frame in frames]
        self.title, self.extra_txt = title, "\n".join(notes)

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes below the tables.

        Parameters
        ----------
        etext : list of str
            The notes. Those of the fit are kept.

        Examples
        --------
        >>> import smdemand as smd
        >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
        >>> summary = res.summary()
        >>> summary.add_extra_txt(["A note."])
        >>> summary.as_text().splitlines()[-1]
        'A note.'
        """
        self.extra_txt = "\n".join([*self._parts()[1], *_as_list(etext)])

    def _parts(self) -> tuple[list[_Block], list[str]]:
        return list(map(_block_in, self.tables)), (self.extra_txt or "").splitlines()


class Summary2(_Rendering, summary2.Summary):
    """What `summary2()` returns. `tables` holds the header, then each table, as DataFrames."""

    def __init__(
        self,
        title: str,
        facts: Facts,
        frames: Sequence[pd.DataFrame],
        notes: Sequence[str],
        float_format: str | None = None,
    ) -> None:
        super().__init__()
        self.add_df(pd.DataFrame(_in_two_columns(facts)), index=False, header=False)
        for frame in frames:
            self.add_df(frame, float_format=float_format)
        self.title, self.extra_txt = title, list(notes)

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes below the tables.

        Parameters
        ----------
        etext : list of str
            The notes. Those of the fit are kept.

        Examples
        --------
        >>> import smdemand as smd
        >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
        >>> summary = res.summary2()
        >>> summary.add_extra_txt(["A note."])
        >>> summary.as_text().splitlines()[-1]
        'A note.'
        """
        self.extra_txt += _as_list(etext)

    def _parts(self) -> tuple[list[_Block], list[str]]:
        # Users drop and insert tables without minding `settings`, which go by position.
        in_step = len(self.settings) == len(self.tables)
        blocks = []
        for number, frame in enumerate(self.tables):
            labelled = not isinstance(frame.columns, pd.RangeIndex)
            settings = self.settings[number] if in_step else {"index": labelled, "header": labelled}
            blocks.append(_block_of(frame, settings))
        return blocks, list(map(str, _as_list(self.extra_txt)))


class _Table(SimpleTable):
    """A `SimpleTable` that escapes its cells."""

    def __init__(self, block: _Block) -> None:
        super().__init__(block.rows)
        self._header = block.header

    def as_html(self) -> str:
        return markup.html_table(_block_in(self).rows, header=self._header)

    def as_latex_tabular(self, center: bool = True) -> str:
        return markup.latex_table(_block_in(self).rows, header=self._header)

    def as_csv(self) -> str:
        return markup.csv_table(_block_in(self).rows)


def _as_list(notes: str | Sequence[str]) -> list[str]:
    return [notes] if isinstance(notes, str) else list(notes)


def _in_two_columns(facts: Facts) -> list[list[str]]:
    half, pairs = (len(facts) + 1) // 2, [(f"{name}:", value) for name, value in facts]
    return [[*a, *b] for a, b in zip_longest(pairs[:half], pairs[half:], fillvalue=("", ""))]


def _block_in(table: SimpleTable) -> _Block:
    rows = [[str(cell.data).strip() for cell in row] for row in table]
    width = max(map(len, rows), default=0)
    header = getattr(table, "_header", sum(row.datatype == "header" for row in table))
    return _Block([row + [""] * (width - len(row)) for row in rows], header)


def _block_of(frame: pd.DataFrame, settings: Mapping[str, Any]) -> _Block:
    """A frame as text, under the settings of statsmodels' `add_df`."""
    style, header = settings.get("float_format"), int(settings.get("header", True))

    def cell(column: Any, value: Any) -> str:
        if not isinstance(value, float | np.floating):
            return str(value)
        if np.isnan(value):
            return ""
        if style or column in _TESTS:
            return ((style or "%.3f") % value).strip()
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(float(value)) < 1e6 else f"{value:.2e}"

    rows = [["", *map(str, frame.columns)]] * header
    rows += [
        [str(name), *map(cell, frame.columns, row, strict=True)]
        for name, *row in frame.itertuples()
    ]
    return _Block(rows if settings.get("index", True) else [row[1:] for row in rows], header)
