"""Headings, paragraphs, tables and figures as a Word document."""

import copy
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

lazy from docx.enum.style import WD_STYLE_TYPE
lazy from docx.enum.text import WD_ALIGN_PARAGRAPH
lazy from docx.oxml import parse_xml
lazy from docx.oxml.ns import nsdecls
lazy from docx.shared import Pt, RGBColor
lazy from matplotlib.figure import Figure

from smdemand.report.cells import Cells, xml_text
from smdemand.report.numbers import TIMES, numbers_in

MOST_CELLS = 50_000
_FONT = "Times New Roman"
# Lengths are in points. A letter of a table's text is about this wide.
_PAGE_WIDTH, _PAGE_HEIGHT, _LETTER, _PADDING = 468, 560, 4.9, 12
_LONGEST_LINE = 36  # A longer label is wrapped.
_SLACK = 16  # Room for an indent, and for wide letters.
_ROWS_KEPT_TOGETHER = 32


class Document:
    """A document in a manuscript's plain style, to which parts are added in order."""

    def __init__(self, title: str = "") -> None:
        try:
            import docx
        except ImportError as error:
            raise ImportError(
                "Writing a Word file needs python-docx, which is smdemand's extra 'docx': "
                "pip install python-docx"
            ) from error
        self._document = document = docx.Document()
        about = document.core_properties
        about.author, about.comments, about.title = "", "", xml_text(title)[:255]
        about.created = about.modified = datetime.now(UTC)
        page = document.sections[0]
        page.left_margin = page.right_margin = Pt(72)
        styles = {"Body": (11, 0, 8), "Title": (18, 0, 12), "Heading 1": (13, 16, 6)}
        styles |= {"Caption": (11, 14, 6), "Table Text": (10, 1, 1), "Table Note": (9, 4, 8)}
        styles |= {"Reference": (11, 0, 4), "Code": (9, 0, 8)}
        self._styles = {}
        for name, (size, before, after) in styles.items():
            style = self._style("Normal" if name == "Body" else name)
            # The template's theme fonts would override a font that is set by name.
            style.element.get_or_add_rPr().clear()
            style.font.name, style.font.size = "Courier New" if name == "Code" else _FONT, Pt(size)
            style.font.color.rgb = RGBColor(0, 0, 0)
            style.font.bold = name in ("Title", "Heading 1", "Caption")
            spacing = style.paragraph_format
            spacing.space_before, spacing.space_after = Pt(before), Pt(after)
            spacing.line_spacing = 1.15 if name == "Body" else 1.0
            self._styles[name] = style
        hanging = self._styles["Reference"].paragraph_format
        hanging.left_indent, hanging.first_line_indent = Pt(24), Pt(-24)
        if title:
            self.add(title, "Title")

    def add(self, text: str, style: str = "Body") -> Any:
        """A paragraph. In a "Reference", text between asterisks is in italics."""
        paragraph = self._document.add_paragraph(style=self._styles[style])
        for number, piece in enumerate(text.split("*") if style == "Reference" else [text]):
            paragraph.add_run(xml_text(piece)).italic = bool(number % 2) or None
        return paragraph

    def add_figure(self, figure: Figure, caption: str, note: str) -> None:
        """A figure, no larger than the page, between its caption and its note."""
        figure.savefig(image := io.BytesIO(), format="png", dpi=200)
        width, height = 72 * figure.get_size_inches()
        self.add(caption, "Caption").paragraph_format.keep_with_next = True
        paragraph = self.add("")
        paragraph.paragraph_format.keep_with_next = True
        shrink = min(1, _PAGE_WIDTH / width, _PAGE_HEIGHT / height)
        paragraph.add_run().add_picture(image, width=Pt(width * shrink))
        self.add(note, "Table Note")

    def add_table(self, table: Cells) -> None:
        """A table with horizontal rules. One that is too wide is continued below."""
        if (size := len(table._rows) * len(table.header)) > MOST_CELLS:
            raise ValueError(
                f"The table has {size:,} cells; the limit for Word is {MOST_CELLS:,}. Use .xlsx."
            )
        for number, widths in enumerate(_blocks(table)):
            if table.title or number:
                caption = f"{table.title} (continued)".strip() if number else table.title
                self.add(caption, "Caption").paragraph_format.keep_with_next = True
            self._add_block(table, widths)
        self.add(" ".join(table.notes), "Table Note")

    def to_bytes(self) -> bytes:
        """The file."""
        self._document.save(output := io.BytesIO())
        return output.getvalue()

    def _style(self, name: str) -> Any:
        styles = self._document.styles
        return styles[name] if name in styles else styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)

    def _add_block(self, table: Cells, widths: dict[int, float]) -> None:
        made = self._document.add_table(0, len(widths))
        made.autofit, space = False, nsdecls("w")
        for column, width in zip(made.columns, widths.values(), strict=True):
            column.width = Pt(width)
        rules = {
            side: parse_xml(
                f'<w:tcBorders {space}><w:{side} w:val="single" w:sz="6" w:color="000000"/>'
                "</w:tcBorders>"
            )
            for side in ("top", "bottom")
        }
        together = len(table._rows) <= _ROWS_KEPT_TOGETHER

        def add_row(texts: list[str], rule: str, kind: str) -> Any:
            row = made.add_row()
            row._tr.get_or_add_trPr().append(parse_xml(f"<w:cantSplit {space}/>"))
            cells = [row.cells[0].merge(row.cells[-1])] if kind == "heading" else row.cells
            for i, cell in zip(widths, cells, strict=False):
                paragraph, text = cell.paragraphs[0], xml_text(texts[i])
                # Setting `style` would search every style of the document for each cell.
                paragraph._p.style = self._styles["Table Text"].style_id
                if numbers_in(texts[i]):
                    text = _unbroken(text).replace("-", "\N{MINUS SIGN}")
                run, layout = paragraph.add_run(text), paragraph.paragraph_format
                if kind in ("header", "heading"):
                    run.bold, run.italic = kind == "header", kind == "heading"
                if together or kind in ("header", "heading"):
                    layout.keep_with_next = True
                if table.numeric[i] and kind != "heading":
                    layout.alignment = WD_ALIGN_PARAGRAPH.RIGHT
                elif kind == "indented" and not i:
                    layout.left_indent = Pt(8)
                if rule:
                    cell._tc.get_or_add_tcPr().append(copy.deepcopy(rules[rule]))
            return row

        add_row(table.header, "top", "header")._tr.trPr.append(parse_xml(f"<w:tblHeader {space}/>"))
        for section, ruled in table._ruled():
            if section.heading:
                add_row([section.heading], "top" * ruled, "heading")
            for number, texts in enumerate(section.rows):
                first = ruled and not number and not section.heading
                last = add_row(texts, "top" * first, "indented" if section.heading else "plain")
        for cell in last.cells:
            own = cell._tc.get_or_add_tcPr()
            if own[-1].tag == rules["top"].tag:
                own[-1].append(copy.deepcopy(rules["bottom"][0]))
            else:
                own.append(copy.deepcopy(rules["bottom"]))


def _unbroken(text: str) -> str:
    """A cell of numbers that can wrap only before a bracket, or between two powers of ten."""
    breaks = r"(?<!,) (?![\[(])" if TIMES in text else r" (?![\[(])"
    return re.sub(breaks, "\N{NO-BREAK SPACE}", text)


def _blocks(table: Cells) -> Iterator[dict[int, float]]:
    """The widths of as many columns as fit the page, each time with those that label the rows."""
    least, most = [], []
    for i, name in enumerate(table.header):
        texts = [row[i] for row in table._rows]
        pieces = [p for t in texts for p in (_unbroken(t) if numbers_in(t) else t).split(" ")]
        most.append(_LETTER * min(max(map(len, [*texts, name])), _LONGEST_LINE) + _PADDING + _SLACK)
        shortest = max(*map(len, pieces), *(1.15 * len(word) for word in name.split(" ")))
        shortest = _LETTER * min(shortest, _LONGEST_LINE) + _PADDING
        least.append(
            shortest if table.numeric[i] else max(shortest, min(most[-1], 75 if i else 110))
        )
        most[-1] = max(most[-1], least[-1])
    n_labels = min(max([*table.numeric, True].index(True), 1), 2)
    labels, rest = list(range(n_labels)), list(range(n_labels, len(least)))
    while True:
        own = labels + rest[:1]
        for i in rest[1:]:
            if sum(least[j] for j in [*own, i]) > _PAGE_WIDTH:
                break
            own.append(i)
        low, high = (sum(widths[i] for i in own) for widths in (least, most))
        share = min(max((_PAGE_WIDTH - low) / (high - low + 1e-9), 0), 1)
        yield {i: least[i] + share * (most[i] - least[i]) for i in own}
        if not (rest := rest[len(own) - n_labels :]):
            return
