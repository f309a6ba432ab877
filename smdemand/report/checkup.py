"""What `check` returns: findings in plain words."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields

import pandas as pd

from smdemand.core import markup

SEVERITIES = ("problem", "caution", "note")
_WIDTH = 88


@dataclass(frozen=True)
class Finding:
    """One thing to know about a fit."""

    name: str
    severity: str
    """A "problem" makes the results unusable, a "caution" may change a conclusion, and a "note"
    is a fact to report."""
    message: str
    advice: str
    affects: str = ""
    """The numbers that it bears on."""


class Checkup:
    """The findings about a fit, worst first. `name in checkup` tests for one."""

    def __init__(self, findings: Iterable[Finding], checked: Iterable[str]) -> None:
        self.findings = sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
        self.checked = list(checked)

    @property
    def ok(self) -> bool:
        """True if there is nothing worse than a note."""
        return all(finding.severity == "note" for finding in self.findings)

    def as_frame(self) -> pd.DataFrame:
        """Give the findings as a table.

        Returns
        -------
        DataFrame
            A row for each finding, with its name, severity, message, advice and what it affects.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 10")
        >>> found = smd.demand("y ~ price", data, k=2, re="id").fit().check().as_frame()
        >>> found.set_index("name").loc["few_subjects", "severity"]
        'note'
        """
        columns = [field.name for field in fields(Finding)]
        return pd.DataFrame(list(map(asdict, self.findings)), columns=columns)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __contains__(self, name: object) -> bool:
        return any(finding.name == name for finding in self.findings)

    def __repr__(self) -> str:
        blocks = self._opening()
        for finding in self.findings:
            heading = f"{finding.severity.title()} ({finding.name}): {finding.message}"
            lines = [heading, *(f"  {label}: {text}" for label, text in _details(finding))]
            blocks.append("\n".join(map(_wrapped, lines)))
        return "\n\n".join([*blocks, _wrapped(self._closing())])

    def _repr_html_(self) -> str:
        blocks = self._opening()
        for finding in self.findings:
            heading = f"<b>{finding.severity.title()} ({finding.name}):</b>"
            blocks.append(
                f"{heading} {markup.html_text(finding.message)}"
                + "".join(
                    f"<br><i>{label}:</i> {markup.html_text(text)}"
                    for label, text in _details(finding)
                )
            )
        return "\n".join(f"<p>{block}</p>" for block in [*blocks, self._closing()])

    def _opening(self) -> list[str]:
        clean = "No problems or cautions. Notes follow." if self.findings else "No problems found."
        return [clean] * self.ok

    def _closing(self) -> str:
        return f"Checked: {', '.join(self.checked)}."


def _details(finding: Finding) -> list[tuple[str, str]]:
    return [("Affects", finding.affects)] * bool(finding.affects) + [("Try", finding.advice)]


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
