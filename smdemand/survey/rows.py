"""Which rows of a table are people's answers: not blanks, totals, notes or repeats."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core import variables
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within, first_rows
from smdemand.survey.cells import BLANKS, UNCALCULATED, as_text
from smdemand.survey.series import telling_apart
from smdemand.survey.table import NO_VALUE, Table, filled_rows

_SUMMARY = re.compile(
    r"(grand )?(totals?|sum|means?|average|avg|median|sd|sem|std ?dev|count):?", re.IGNORECASE
)
_LAST_ROWS = 10
REPEATS_ALLOWED = ("keep", "mean")


def place(table: Table, row: int, name: str) -> str:
    """Where a cell is, as messages give it."""
    return f"Row {table.frame.index[row]}, column {name!r}"


def of_people(
    table: Table, ids: list[str], answers: list[str], skip: list[Any]
) -> tuple[Table, list[Any]]:
    """The table without empty rows or those to `skip`, and the dropped rows that held data."""
    frame = table.frame
    if unknown := [row for row in skip if row not in frame.index]:
        raise ValueError(
            f"skip_rows has {checks.listing(unknown)}, which is not a row of the data. "
            "Give rows as the error messages do."
        )
    wanted = ~frame.index.isin(skip) if skip else np.ones(len(frame), dtype=bool)
    # R writes NA in every cell of an empty row, and for a missing id among numbers.
    anything = filled_rows(frame[[*answers, *ids]], na_is_blank=True)
    named = [_has_id(frame[name], anything) for name in ids] or [filled_rows(frame)]
    unnamed = np.flatnonzero(wanted & ~np.all(named, axis=0))
    answered = unnamed[filled_rows(frame[answers].iloc[unnamed], na_is_blank=True)]
    if len(answered):
        name = next(name for name, mask in zip(ids, named, strict=True) if not mask[answered[0]])
        raise ValueError(
            f"{place(table, answered[0], name)} is blank, but the row has answers. Fill in the id, "
            "choose another column with id=, or leave such rows out with "
            f"skip_rows=[{checks.listing(frame.index[answered], 30)}]."
        )
    lost = ~wanted
    lost[unnamed] = filled_rows(frame.iloc[unnamed], na_is_blank=True)
    wanted[unnamed] = False
    if not wanted.any():
        raise ValueError("The table has a header but no rows of data.")
    people = table if wanted.all() else replace(table, frame=frame.iloc[wanted])
    _refuse_second_header(people, ids)
    _refuse_footer(people, ids)
    return people, frame.index[lost].tolist()


def _has_id(column: pd.Series, anything: Array) -> Array:
    """Among ids that are text, NA may be someone's initials."""
    codes, cells = pd.factorize(column)
    texts = [*map(as_text, cells.tolist()), ""]
    named = np.array([text != "" for text in texts])[codes]
    if BLANKS.isdisjoint(texts):
        return named
    is_na = np.array([text in BLANKS for text in texts])[codes]
    numbered = all(text.isdecimal() for text in texts if text and text not in BLANKS)
    return named & ~(is_na & (numbered | ~anything))


def without_repeats(table: Table, keys: pd.DataFrame, duplicates: str, used: list[str]) -> Array:
    """Which rows to keep, where `keys` ought to tell them all apart."""
    if duplicates in REPEATS_ALLOWED:
        return np.ones(len(keys), dtype=bool)
    codes = pd.Series(variables.group_codes(keys, keys.columns))
    kept = ~codes.duplicated("last" if duplicates == "last" else "first").to_numpy()
    if duplicates == "error" and not kept.all():
        row = int(kept.argmin())
        same = np.flatnonzero(codes == codes[row])
        values = ", ".join(f"{name} {as_text(keys[name].iloc[row])!r}" for name in keys)
        ids = [name for name in keys if name != "price"]
        raise ValueError(
            f"{place(table, row, ids[0])} repeats {values} from row {table.frame.index[same[0]]}."
            f"{telling_apart(table.frame.iloc[same], [*ids, *used])} If they are separate sessions "
            f"or conditions, add the column that says so, as in id={[*ids, 'session']}. For "
            "repeated sessions, pass duplicates='keep' or 'mean'; to keep one, 'first' or 'last'."
        )
    return np.asarray(kept)


def averaged(long: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean answer for each value of `keys`, without the columns that differ among repeats."""
    codes = pd.factorize(variables.group_codes(long, keys))[0]
    steady = [
        name for name in long if name == "y" or constant_within(pd.factorize(long[name])[0], codes)
    ]
    means = long["y"].groupby(codes).mean().to_numpy()
    return long[steady].iloc[first_rows(codes)].assign(y=means).reset_index(drop=True)


def refuse_uncalculated(table: Table, names: list[str]) -> None:
    """Refuse a formula with no value in these columns. It would pass for a blank or a zero."""
    for name in (name for name in table.uncalculated if name in names):
        if len(rows := np.flatnonzero(table.frame[name] == UNCALCULATED)):
            raise ValueError(f"{place(table, int(rows[0]), name)} has {NO_VALUE}")


def refuse_nameless(table: Table, names: list[str]) -> None:
    """Refuse a value with no header: a stray separator has often shifted its row."""
    for name in names:
        filled = filled_rows(table.frame[[name]])
        if filled.any():
            row = int(filled.argmax())
            raise ValueError(
                f"Row {table.frame.index[row]} has {table.frame[name].iloc[row]!r:.60} in {name}, "
                "which has no header. Check that the row has not slipped. Then name the column, "
                "or leave it out by listing the others in covariates=."
            )


def _refuse_second_header(table: Table, ids: list[str]) -> None:
    """Refuse a header among the data, as in files joined end to end. Its prices are no answers."""
    frame = table.frame
    rows = np.arange(len(frame))
    for name in ids[:1] or table.names:
        codes, cells = pd.factorize(frame[name].iloc[rows])
        rows = rows[np.array([*(as_text(cell) == name for cell in cells.tolist()), False])[codes]]
        if not len(rows):
            return
    raise ValueError(
        f"Row {frame.index[rows[0]]} repeats the header, so it is not a person. If the columns "
        "and prices below it are the same, leave it out with "
        f"skip_rows=[{checks.listing(frame.index[rows], 30)}]. If not, read each table on its own."
    )


def _refuse_footer(table: Table, ids: list[str]) -> None:
    """Refuse a row of totals or a note below the data, which would be read as a person."""
    frame = table.frame
    start = max(1, len(frame) - _LAST_ROWS)
    for name in ids[:1]:
        texts = [as_text(cell) for cell in frame[name].iloc[start:]]
        first = as_text(frame[name].iloc[0])
        for row, text in enumerate(texts, start):
            unlike = first.isdecimal() != text.isdecimal() or (" " in text and " " not in first)
            alone = unlike and not filled_rows(frame.iloc[[row]].drop(columns=name)).any()
            # Initials such as SD are ids, unless the ids above are of another kind.
            summary = _SUMMARY.fullmatch(text) and (len(text) > 3 or not first.isalpha())
            if summary or alone:
                raise ValueError(
                    f"{place(table, row, name)} has {text!r:.60}, which looks like a total or a "
                    "note rather than a person. Leave it out with "
                    f"skip_rows=[{checks.listing(frame.index[[row]])}], or change the id."
                )
