"""The content of a table, which each format lays out in its own way."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Section:
    """Rows that belong together, under a heading or none."""

    heading: str
    rows: list[list[str]]
    numeric: bool = True
    """Whether the cells of the table's numeric columns hold numbers here."""


@dataclass(frozen=True, repr=False)
class Cells:
    """A header, sections of rows, a title and notes."""

    header: list[str]
    sections: list[Section]
    numeric: list[bool]
    """For each column, whether it holds numbers, which are set flush right."""
    values: pd.DataFrame
    """The numbers behind the cells, unrounded."""
    title: str
    notes: list[str]

    @property
    def _rows(self) -> list[list[str]]:
        return [row for section in self.sections for row in section.rows]

    def _ruled(self) -> Iterator[tuple[Section, bool]]:
        """Each section, and whether a rule comes before it."""
        for number, section in enumerate(self.sections):
            before = self.sections[number - 1]
            yield section, not number or bool(before.heading and not section.heading)


def xml_text(text: str) -> str:
    """Text without the control characters that Word and Excel files cannot hold."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
