"""`table_one`: who took part, and what they bought, by group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.core.columns import without_blanks
from smdemand.core.sides import amounts, side_names, two_sides
from smdemand.core.variables import as_frame, gather, group_codes
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within, first_rows
from smdemand.report import numbers
from smdemand.report.cells import Section
from smdemand.report.labels import capitalised, level_text, words
from smdemand.report.layouts import Table
from smdemand.report.raw_plot import MOST_GROUPS
from smdemand.report.tables import checked_digits, finished
from smdemand.survey.measures import observed

_MOST_LEVELS, _MOST_DEFAULT_LEVELS = 100, 10
_LEAST_FOR_IDENTIFIERS = 30  # Among this many subjects, whole numbers that all differ are labels.
_MEASURES = {
    "intensity": "Intensity",
    "omax": "Omax",
    "pmax": "Pmax",
    "first_zero": "Breakpoint",
    "reached_zero": "Reached zero consumption",
    "all_zero": "Bought nothing at any price",
}
_MEASURES_NOTE = (
    "Intensity is consumption at the lowest price, Omax the most spent at any price, and Pmax that "
    "price (0 if nothing was spent). The breakpoint is the lowest price with no consumption, among "
    "those who reached one."
)


def table_one(
    formula: str | None,
    data: Any,
    *,
    id: str = "id",
    by: str | None = None,
    variables: str | Sequence[str] | None = None,
    average: str = "mean",
    digits: int = 2,
    rename: Mapping[str, str] | None = None,
    title: str = "",
    notes: str | Sequence[str] | None = None,
) -> Table:
    """Describe the sample by group, as the first table of a paper does.

    Parameters
    ----------
    formula : str or None
        Consumption and price, as in ``"y ~ price"``, for the observed demand measures. None leaves
        those measures out.
    data : DataFrame
        Long data. Each subject counts once in a group, however many rows they have.
    id : str
        The column that identifies the subjects.
    by : str, optional
        The column whose values are the groups. It may vary within a subject, as a visit does.
    variables : str or list of str, optional
        The characteristics to describe. By default they are the columns with one value for each
        subject, apart from identifiers and text with more than 10 different values.
    average : {"mean", "median"}
        Describe numbers by their mean and SD, or by their median and quartiles.
    digits : int
        The number of decimals. Percentages have one.
    rename : dict, optional
        New labels for rows and columns. A key is the printed label, or the name of a variable.
    title : str
        The caption of the table.
    notes : str or list of str, optional
        Sentences to add below the table.

    Returns
    -------
    Table
        A column for each group, and one for everyone if no subject is in two groups.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("alcohol")
    >>> list(smd.table_one("y ~ price", data, by="group").as_frame().columns)
    ['heavy', 'light', 'All']
    """
    median = checks.one_of("average", average, ["mean", "median"]) == "median"
    digits, frame = checked_digits(digits), as_frame("data", data).reset_index(drop=True)
    for argument, value in (("id", id), ("by", "" if by is None else by)):
        if not isinstance(value, str):
            raise TypeError(f"{argument} must be the name of one column, not {value!r:.60}.")
    named = {"id": [id], "by": checks.names("by", by)}
    keys = gather(frame, {}, named | {"variables": checks.names("variables", variables)}).frame
    if keys[id].isna().any():
        raise ValueError(
            f"id={id!r} is missing in {keys[id].isna().sum():,} rows. Fill those rows or drop them."
        )
    subject, group = group_codes(keys, [id]), group_codes(keys, named["by"])
    if (n_groups := int(group.max()) + 1) > MOST_GROUPS:
        raise ValueError(
            f"by={by!r} makes {n_groups:,} groups; the limit is {MOST_GROUPS}. Merge them, as with "
            "pd.cut."
        )
    unit = pd.factorize(subject * n_groups + group, sort=True)[0]
    heads = first_rows(unit)
    groups = [group[heads] == number for number in range(n_groups)]
    header = [] if by is None else list(map(_level, keys[by].iloc[first_rows(group)]))
    if by is None or len(heads) == subject.max() + 1:
        header, groups = [*header, "All"], [*groups[: len(header)], np.ones(len(heads), bool)]

    used = (
        [id, by, *(name for side in side_names(formula) for name in side)] if formula else [id, by]
    )
    names = checks.names("variables", variables)
    if variables is None:
        names = [n for n in frame if n not in used and _is_characteristic(frame[n], subject)]
    summary = _Summary(groups, median, digits)
    sections = [Section("", [summary.counts("n", np.ones(len(heads), dtype=bool), None)])]
    rows = []
    for name in names:
        column = without_blanks(frame[name])
        if not constant_within(pd.factorize(column)[0], unit):
            raise ValueError(
                f"variables has {name!r}, which varies within a subject's rows. Pass by={name!r} "
                "to compare its values, or leave it out."
            )
        rows += summary.variable(str(name), column.iloc[heads].reset_index(drop=True))
    sections += [Section("Characteristics", rows)] * bool(rows)
    own = [f"Values are {'median [quartiles]' if median else 'mean (SD)'} or n (%)."]
    if formula is not None:
        rows, more = _measures(formula, frame, unit, summary, capture_context(1) or {})
        sections.append(Section("Observed demand", rows))
        own += more
    values = pd.DataFrame.from_dict(summary.values, orient="index", columns=header)
    values.index = pd.MultiIndex.from_tuples(values.index, names=["variable", "statistic"])
    made = Table(["", *header], sections, [False] + [True] * len(header), values, "", own)
    printed = {str(name): capitalised(words(name)) for name in names} | _MEASURES
    return finished(made, rename, title, notes, printed)


class _Summary:
    """Rows of the table, from a value for each subject in each group."""

    def __init__(self, groups: list[Array], median: bool, digits: int) -> None:
        self.groups, self.median, self.digits = groups, median, digits
        self.values: dict[tuple[str, str], list[float]] = {}

    def variable(self, name: str, column: pd.Series) -> list[list[str]]:
        label, known = capitalised(words(name)), column.notna().to_numpy()
        levels = pd.factorize(column, sort=True)[1]
        if column.dtype != "category" and len(levels) and set(levels) <= {0, 1}:
            rows = [self.counts(label, column.isin([1, True]).to_numpy(), known)]
        elif pd.api.types.is_numeric_dtype(column):
            rows = [self.amounts(label, column.to_numpy(dtype=float, na_value=np.nan))]
        elif len(levels) > _MOST_LEVELS:
            raise ValueError(
                f"variables has {name!r}, with {len(levels):,} different values; the limit is "
                f"{_MOST_LEVELS}. If it holds numbers, convert it with pd.to_numeric."
            )
        else:
            rows = [
                self.counts(f"{label}: {_level(level)}", column.isin([level]).to_numpy(), known)
                for level in levels
            ]
        return rows if known.all() else [*rows, self.counts(f"{label}: missing", ~known, None)]

    def counts(self, label: str, marked: Array, among: Array | None) -> list[str]:
        """How many are marked, with their percentage of those in `among`."""
        counts = self.values[label, "n"] = [float(marked[own].sum()) for own in self.groups]
        cells = [numbers.joined("{n}", n=numbers.exact(count)) for count in counts]
        if among is None:
            return [label, *cells]
        totals = [among[own].sum() or np.nan for own in self.groups]
        shares = self.values[label, "percent"] = list(100 * np.divide(counts, totals))
        percents = (numbers.rounded(share, 1, like=1) for share in shares)
        both = zip(cells, percents, strict=True)
        return [
            label,
            *(numbers.joined("{n} ({percent}%)", n=n, percent=p) if p else n for n, p in both),
        ]

    def amounts(self, label: str, values: Array) -> list[str]:
        """The average and the spread of the values that are known."""
        each = [pd.Series(values[own]) for own in self.groups]
        if self.median:
            template, places = (
                "{median} [{lower}, {upper}]",
                {"median": 0.5, "lower": 0.25, "upper": 0.75},
            )
            found = {name: [own.quantile(q) for own in each] for name, q in places.items()}
        else:
            template = "{mean} ({SD})"
            found = {"mean": [own.mean() for own in each], "SD": [own.std() for own in each]}
        self.values |= {(label, name): row for name, row in found.items()}
        like, row = float(pd.Series(values).abs().mean()), [label]
        for own in zip(*found.values(), strict=True):
            cells = [numbers.rounded(value, self.digits, like=like) for value in own]
            parts = dict(zip(found, cells, strict=True))
            row.append(numbers.joined(template, **parts) if all(cells) else cells[0])
        return row


def _measures(
    formula: str, frame: pd.DataFrame, unit: Array, summary: _Summary, context: Mapping[str, Any]
) -> tuple[list[list[str]], list[str]]:
    """The rows of observed measures, and their notes."""
    given = gather(frame, {"formula": formula}, {}, context)
    y, price = (amounts(side, given.frame, given.context) for side in two_sides(formula))
    answers = pd.DataFrame({"y": y, "price": price, "unit": unit})
    found = observed("y ~ price", answers, by="unit", duplicates="mean").reindex(np.unique(unit))
    found["all_zero"] = found["reached_zero"] & found["bp1"].isna()
    answered = (found["n"] > 0).to_numpy()
    rows = [
        summary.counts(label, found[name].to_numpy(dtype=bool), answered)
        if name in ("reached_zero", "all_zero")
        else summary.amounts(label, found[name].to_numpy(dtype=float))
        for name, label in _MEASURES.items()
    ]
    rows += [] if answered.all() else [summary.counts("Gave no answers", ~answered, None)]
    repeated = answers.dropna().duplicated(["unit", "price"]).any()
    averaged = "A subject's several answers at one price were averaged first."
    return rows, [_MEASURES_NOTE] + [averaged] * bool(repeated)


def _level(value: Any) -> str:
    return "Missing" if pd.api.types.is_scalar(value) and pd.isna(value) else level_text(value)


def _is_characteristic(column: pd.Series, subject: Array) -> bool:
    """Whether a column describes the subjects, and could not serve to identify them."""
    try:
        codes, levels = pd.factorize(without_blanks(column))
    except TypeError:  # Its cells are lists or the like.
        return False
    if not len(levels) or column.dtype.kind in "mMc" or not constant_within(codes, subject):
        return False
    count = int((codes[first_rows(subject)] >= 0).sum())
    if pd.api.types.is_numeric_dtype(column):
        whole = not (np.asarray(levels, dtype=float) % 1).any()
        return not (whole and len(levels) == count >= _LEAST_FOR_IDENTIFIERS)
    return len(levels) <= min(_MOST_DEFAULT_LEVELS, count / 2)
