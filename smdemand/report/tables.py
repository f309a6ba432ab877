"""`table`: fits, or a frame of metrics or contrasts, laid out for a journal."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from smdemand.core.results import Results
from smdemand.numerics import checks
from smdemand.report import numbers
from smdemand.report.cells import Section
from smdemand.report.columns import NUMBERS, Column, column_of, not_finite
from smdemand.report.frame_tables import frame_table
from smdemand.report.labels import SYMBOLS, capitalised, substituted
from smdemand.report.layouts import Table

MOST_FITS = 100
_FACTS = {"LL-Null": "Null log-likelihood"}


def table(
    results: Any,
    *,
    errors: str = "se",
    digits: int = 3,
    stars: bool = True,
    alpha: float | None = None,
    rename: Mapping[str, str] | None = None,
    title: str = "",
    notes: str | Sequence[str] | None = None,
) -> Table:
    """Lay out one fit, several fits side by side, or a DataFrame, as a table for a paper.

    Parameters
    ----------
    results : results, list or dict of results, or DataFrame
        A dict's keys head the columns. A DataFrame, such as `metrics` or `contrast` gives, keeps
        its own rows; several in a dict are stacked.
    errors : {"se", "ci", "none"}
        What stands under each estimate when fits are side by side. One fit shows both.
    digits : int
        Decimals. A small value, such as alpha, gets as many more as show two figures.
    stars : bool
        Mark p-values below 0.05, 0.01 and 0.001, when fits are side by side.
    alpha : float, optional
        The significance level: a fit's intervals have a confidence of 1 - alpha. It is 0.05 by
        default.
    rename : dict, optional
        New labels for rows, columns and headings. A key is the printed label, or the name in code,
        such as "q0_Intercept".
    title : str
        The caption of the table.
    notes : str or list of str, optional
        Sentences to add below the table.

    Returns
    -------
    Table
        It prints as text, and `save` writes it as Word, Excel, LaTeX, HTML or CSV. The unrounded
        numbers are in `values`.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("alcohol").query("id <= 40")
    >>> res = smd.demand("y ~ price", data, k=2, re="id", censor=0.5).fit()
    >>> list(smd.table(res).as_frame().columns)
    ['Estimate', 'SE', '95% CI', 'p']
    """
    checks.one_of("errors", errors, ["se", "ci", "none"])
    digits = checked_digits(digits)
    checks.flag("stars", stars)
    named, alone = named_results(results)
    if all(isinstance(item, pd.DataFrame) for item in named.values()):
        if alpha is not None:
            raise ValueError(
                f"alpha={alpha} is for fits: a DataFrame's intervals are already computed. "
                "Pass it to metrics or contrast instead."
            )
        made, printed = frame_table(named, alone, digits)
    else:
        alpha = checks.number("alpha", 0.05 if alpha is None else alpha, above=0, below=1)
        made, printed = _fit_table(named, alone, errors, digits, stars, alpha)
    return finished(made, rename, title, notes, printed)


def checked_digits(digits: int) -> int:
    """The number of decimals, checked."""
    return checks.count("digits", digits, least=1, most=12)


def finished(
    made: Table,
    rename: Mapping[str, str] | None,
    title: str,
    notes: str | Sequence[str] | None,
    printed: Mapping[str, str],
) -> Table:
    """The table with the user's labels, title and notes. `printed` maps names in code to labels."""
    if not isinstance(title, str):
        raise TypeError(f"title must be text, not {title!r:.60}.")
    if rename is not None and not isinstance(rename, Mapping):
        raise TypeError(f"rename must be a dict of old and new labels, not {rename!r:.60}.")
    made = replace(made, title=title, notes=made.notes + checks.names("notes", notes))
    if not rename:
        return made
    known = {text for row in made._rows for text in row if not numbers.numbers_in(text)}
    known |= {*made.header, *printed, *(section.heading for section in made.sections)}
    for old in map(str, rename):
        if old not in known:
            raise ValueError(
                f"rename has {old!r}, which is not in the table. "
                f"{checks.suggestion(old, sorted(known - {''}))}"
            )
    labels = {printed.get(str(old), str(old)): str(new) for old, new in rename.items()}

    def renamed(row: list[str]) -> list[str]:
        return [text if numbers.numbers_in(text) else labels.get(text, text) for text in row]

    sections = [
        replace(each, heading=renamed([each.heading])[0], rows=list(map(renamed, each.rows)))
        for each in made.sections
    ]
    return replace(made, header=renamed(made.header), sections=sections)


def named_results(results: Any) -> tuple[dict[str, Any], bool]:
    """The fits or frames by name, and whether there is just one, with no name."""
    if isinstance(results, Mapping):
        named = {str(name): item for name, item in results.items()}
        if len(named) < len(results):
            raise ValueError(f"Two names in results print alike: {checks.listing(results)}.")
    else:
        items = results if isinstance(results, list | tuple) else [results]
        named = {f"({number})": item for number, item in enumerate(items, 1)}
    checks.count("The number of results", len(named), most=MOST_FITS)
    if not all(isinstance(item, pd.DataFrame) for item in named.values()):
        for item in named.values():
            if not isinstance(item, Results):
                advice = " Call .fit() first." if hasattr(item, "fit") else ""
                advice = " Pass its .table." if hasattr(item, "table") else advice
                raise TypeError(
                    "results must be fits from smdemand, or else DataFrames, but it holds a "
                    f"{type(item).__name__}.{advice}"
                )
    return named, len(named) == 1 and not isinstance(results, Mapping)


def _fit_table(
    fits: dict[str, Results], alone: bool, errors: str, digits: int, stars: bool, alpha: float
) -> tuple[Table, dict[str, str]]:
    columns = {name: column_of(fit, list(fits.values()), alpha) for name, fit in fits.items()}
    rows = [
        column.rows.assign(estimate=column.rows["estimate"].drop(not_finite(fit), errors="ignore"))
        for fit, column in zip(fits.values(), columns.values(), strict=True)
    ]
    printed = {name: label for frame in rows[::-1] for name, label in frame["label"].items()}
    printed = {name: capitalised(text) for name, text in printed.items()}
    coverage = f"{100 * (1 - alpha):g}%"
    if alone:
        header, notes = ["", "Estimate", "SE", f"{coverage} CI", "p"], []
    else:
        header = ["", *fits]
        under = {
            "se": "Standard errors are in parentheses.",
            "ci": f"{coverage} confidence intervals are in brackets.",
            "none": "",
        }
        notes = list(filter(None, [f"{under[errors]} {numbers.STARS_NOTE * stars}".strip()]))
    sections = []
    for heading in _merged(frame["section"].unique() for frame in rows):
        lines = []
        for name in _merged(frame.index[frame["section"] == heading] for frame in rows):
            if alone:
                lines.append([printed[name], *_in_full(rows[0].loc[name], digits)])
            else:
                cells = [_stacked(frame, name, errors, digits, stars) for frame in rows]
                above, below = zip(*cells, strict=True)
                lines += [[printed[name], *above]] + [["", *below]] * any(below)
        sections.append(Section(heading, lines))
    sections += _closing(fits, columns, len(header))
    values = pd.concat({name: c.rows[NUMBERS] for name, c in columns.items()})
    values = values.rename_axis(["fit", "parameter"])
    notes += _shared_notes(columns) + _about_likelihoods(fits)
    numeric = [False] + [True] * (len(header) - 1)
    printed |= {name: _fact(name) for column in columns.values() for name in column.facts}
    values = values.droplevel(0) if alone else values
    return Table(header, sections, numeric, values, "", notes), printed


def _merged(orders: Iterable[Iterable[str]]) -> list[str]:
    """Every name once. A new name goes before the first placed name that follows it."""
    merged: list[str] = []
    for order in orders:
        place = len(merged)
        for name in reversed(list(order)):
            if name in merged:
                place = merged.index(name)
            else:
                merged.insert(place, name)
    return merged


def _in_full(row: pd.Series, digits: int) -> numbers.Estimate:
    return numbers.Estimate.of(row[NUMBERS], digits)


def _fact(name: str) -> str:
    return _FACTS.get(name, substituted(name, SYMBOLS).removeprefix("No. ").replace(">=", "≥"))


def _stacked(rows: pd.DataFrame, name: str, errors: str, digits: int, stars: bool) -> list[str]:
    """An estimate, and what stands under it."""
    if name not in rows.index:
        return ["", ""]
    estimate, std_err, limits, _ = _in_full(rows.loc[name], digits)
    under = {"se": numbers.marked(std_err, "(", ")"), "ci": limits, "none": ""}[errors]
    return [numbers.marked(estimate, after=numbers.stars(rows.at[name, "pvalue"]) * stars), under]


def _closing(fits: dict[str, Results], columns: dict[str, Column], width: int) -> list[Section]:
    def padded(row: list[str]) -> list[str]:
        return row + [""] * (width - len(row))

    facts = [column.facts for column in columns.values()]
    described = [
        [_fact(name), *(numbers.read(some.get(name, "")) for some in facts)]
        for name in _merged(facts)
    ]
    if not all(fit.converged for fit in fits.values()):
        described.append(["Converged", *("yes" if f.converged else "NO" for f in fits.values())])
    measured = [
        [label, *(numbers.rounded(getattr(fit, name), 1, like=1) for fit in fits.values())]
        for label, name in (("Log-likelihood", "llf"), ("AIC", "aic"), ("BIC", "bic"))
    ]
    return [
        Section("", list(map(padded, described)), numeric=False),
        Section("", list(map(padded, measured))),
    ]


def _shared_notes(columns: dict[str, Column]) -> list[str]:
    """Each note once, with the names of its fits unless it holds for all."""
    notes = []
    for note in _merged(column.notes for column in columns.values()):
        names = [name for name, column in columns.items() if note in column.notes]
        notes.append(note if len(names) == len(columns) else f"{', '.join(names)}: {note}")
    return notes


def _about_likelihoods(fits: dict[str, Results]) -> list[str]:
    for (name, one), (other_name, other) in combinations(fits.items(), 2):
        if refusal := one._why_not_comparable(other):
            return [
                f"Log-likelihood, AIC and BIC do not compare across all the columns. For {name} "
                f"and {other_name}, {refusal.reason}."
            ]
    return []
