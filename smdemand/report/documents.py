"""A fit's report, as a Word document, a workbook or a PDF supplement."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

lazy from matplotlib import pyplot, rc_context
lazy from matplotlib.backends.backend_pdf import PdfPages
lazy from matplotlib.figure import Figure

from smdemand.report import excel, word
from smdemand.report.axes import literal
from smdemand.report.layouts import Table
from smdemand.report.paths import destination
from smdemand.report.prose import Methods
from smdemand.report.references import cited_in


class Illustration(NamedTuple):
    """A figure, with the words above and below it."""

    figure: "Figure"  # noqa: UP037  # Unquoted, it would load matplotlib with this module.
    title: str
    note: str


class Report(ABC):
    """What one kind of fit puts in its report. Each part is computed only if it is written."""

    title: str

    @abstractmethod
    def methods(self) -> Methods:
        """The description of the analysis."""

    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """The tables of the paper, each under a short name for its sheet."""

    @abstractmethod
    def long_tables(self) -> dict[str, Table]:
        """The tables that only the workbook has."""

    @abstractmethod
    def illustration(self) -> Illustration:
        """The main figure."""

    @abstractmethod
    def pages(self) -> Iterator[Figure]:
        """The pages of the supplement. A figure may be drawn anew once it has been saved."""

    def write(self, path: Any) -> None:
        """Write the format that the suffix names. A failure leaves any earlier file as it was."""
        writers = {".docx": self._word, ".xlsx": self._workbook, ".pdf": self._supplement}
        file, suffix = destination(path, list(writers))
        file.write_bytes(writers[suffix]())

    def _word(self) -> bytes:
        document, methods = word.Document(self.title), self.methods()
        document.add("Methods", "Heading 1")
        for paragraph in methods.paragraphs:
            document.add(paragraph)
        document.add("Results", "Heading 1")
        for number, table in enumerate(self.tables().values(), 1):
            document.add_table(replace(table, title=f"Table {number}. {table.title}"))
        with _unseen_figures():
            figure, title, note = self.illustration()
            document.add_figure(figure, f"Figure 1. {title}", note)
        document.add("References", "Heading 1")
        for reference in cited_in(" ".join(methods.paragraphs)):
            document.add(reference, "Reference")
        document.add("Code that repeats the fit", "Heading 1")
        document.add(methods.call, "Code")
        return document.to_bytes()

    def _workbook(self) -> bytes:
        methods = self.methods()
        references = [each.replace("*", "") for each in cited_in(" ".join(methods.paragraphs))]
        text = [self.title, *methods.paragraphs, methods.call, *references]
        return excel.workbook({**self.tables(), **self.long_tables(), "Methods": text})

    def _supplement(self) -> bytes:
        output = io.BytesIO()
        # TrueType fonts keep the text searchable, and journals ask for them.
        with (
            _unseen_figures(),
            rc_context({"pdf.fonttype": 42, "savefig.bbox": None}),
            PdfPages(output, metadata={"Title": self.title}) as pdf,
        ):
            for page in self.pages():
                pdf.savefig(page)
        return output.getvalue()


def checked_title(title: str | None, default: str) -> str:
    """The user's title for a report, or else the default."""
    if not isinstance(title, str | None):
        raise TypeError(f"title must be text, not {title!r:.60}.")
    return default if title is None else title


def captioned(illustration: Illustration) -> Figure:
    """A figure as a page of the supplement, under its title."""
    figure = illustration.figure
    shown = [text.get_text() for text in figure.texts if text.get_position()[1] > 0.9]
    figure.suptitle("\n".join([literal(illustration.title), *shown]), fontsize="medium")
    return figure


@contextmanager
def _unseen_figures() -> Iterator[None]:
    """Figures that are made inside are not shown in a window or a notebook, and are closed."""
    before = set(pyplot.get_fignums())
    try:
        with pyplot.ioff():
            yield
    finally:
        for number in set(pyplot.get_fignums()) - before:
            pyplot.close(number)
