"""Wide choice data, with a row per task, to long data, with a row per alternative on offer."""

import difflib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.design import as_numbers
from smdemand.core.variables import as_frame
from smdemand.numerics import checks


def choices_to_long(
    frame: Any,
    *,
    choice: str | None,
    alternatives: Sequence[Any],
    attributes: Sequence[str],
    available: str | None = None,
    worst: str | None = None,
    pattern: str = "{attribute}_{alt}",
) -> pd.DataFrame:
    """Reshape choice data that have a row per task.

    Parameters
    ----------
    frame : DataFrame
        The wide data.
    choice : str or None
        The column that holds the chosen alternative's label; None for a scenario with no choices.
    alternatives : list
        The labels, as they stand in `choice` and in the names of the columns. The first is the
        reference level of `alt`.
    attributes : list of str
        The attributes, such as "price" for the columns price_1 and price_2. An alternative that
        lacks the column gets a blank, which a fit takes as having no such attribute.
    available : str, optional
        The attribute that is 0 where an alternative was not on offer. Those rows are left out.
    worst : str, optional
        For best-worst choice, the column that holds the worst alternative's label, or a blank.
    pattern : str
        How a column's name is made, such as "{alt}.{attribute}".

    Returns
    -------
    DataFrame
        The other columns, `task` (the row's number from 1, unless there is such a column), `alt`,
        `chosen`, any `worst`, and the attributes.

    Examples
    --------
    >>> import pandas as pd
    >>> import smdemand as smd
    >>> wide = pd.DataFrame({"mode": ["car"], "cost_car": [4], "cost_bus": [2]})
    >>> smd.choices_to_long(wide, choice="mode", alternatives=["car", "bus"], attributes=["cost"])
       task  alt  chosen  cost
    0     1  car       1     4
    1     1  bus       0     2
    """
    frame = as_frame("frame", frame)
    if not frame.columns.is_unique:
        repeated = checks.listing(frame.columns[frame.columns.duplicated()])
        raise ValueError(f"frame has several columns called {repeated}. Rename all but one.")
    labels = pd.Index(list(alternatives) if pd.api.types.is_list_like(alternatives) else [])
    if len(labels) < 2 or not labels.is_unique:
        raise ValueError(
            f"alternatives must list two or more different labels, not {alternatives!r}."
        )
    if not isinstance(pattern, str) or "{attribute}" not in pattern or "{alt}" not in pattern:
        raise ValueError(f"pattern={pattern!r} must hold both {{attribute}} and {{alt}}.")
    attributes = checks.names("attributes", attributes)
    stubs = {
        stub: _columns(frame, stub, labels, pattern)
        for stub in attributes + checks.names("available", available)
    }
    wide = [name for names in stubs.values() for name in names if name in frame.columns]
    _check_near_misses(frame.columns, stubs, labels, pattern)
    rows = np.repeat(np.arange(len(frame)), len(labels))
    places = np.tile(np.arange(len(labels)), len(frame))
    made: dict[str, Any] = {} if "task" in frame.columns else {"task": rows + 1}
    # Numbers in rising order stay numbers. Other labels keep their order as categories.
    in_order = pd.api.types.is_numeric_dtype(labels) and labels.is_monotonic_increasing
    made["alt"] = labels[places] if in_order else pd.Categorical.from_codes(places, labels)
    if choice is not None:
        made["chosen"] = (_places("choice", frame, choice, labels)[rows] == places).astype(int)
    if worst is not None:
        made["worst"] = (_places("worst", frame, worst, labels)[rows] == places).astype(int)
    for stub, names in stubs.items():
        present = np.array([name in frame.columns for name in names])
        stacked = pd.concat(
            [frame[name] for name in names if name in frame.columns], ignore_index=True
        )
        sources = np.where(
            present[places], (np.cumsum(present) - 1)[places] * len(frame) + rows, -1
        )
        made[stub] = stacked.reindex(sources).reset_index(drop=True)
    others = frame.drop(
        columns=[*wide, *checks.names("choice", choice), *checks.names("worst", worst)]
    )
    if clashing := [name for name in made if name in others.columns]:
        raise ValueError(
            f"frame already has a column {clashing[0]!r}, which the long data need. Rename it."
        )
    long = others.iloc[rows].reset_index(drop=True).assign(**made)
    if available is None:
        return long
    listed = np.array([name in frame.columns for name in stubs[available]])[places]
    offered = np.where(listed, as_numbers(repr(available), long.pop(available)), 1)
    wrong = ~np.isin(offered, [0, 1]) | (
        (offered == 0) & (made.get("chosen", 0) + made.get("worst", 0) > 0)
    )
    if wrong.any():
        first = wrong.argmax()
        raise ValueError(
            f"{stubs[available][places[first]]!r} is {offered[first]:g} at row "
            f"{checks.listing(frame.index[rows[[first]]])}. It must be 0 or 1, and 1 for the "
            "chosen alternative."
        )
    return long[offered == 1].reset_index(drop=True)


def _columns(frame: pd.DataFrame, stub: str, labels: pd.Index, pattern: str) -> list[str]:
    names = [pattern.replace("{attribute}", stub).replace("{alt}", str(label)) for label in labels]
    if not frame.columns.isin(names).any():
        raise ValueError(
            f"frame has no column for {stub!r}, such as {names[0]!r}. Check pattern=. "
            f"{checks.suggestion(names[0], frame.columns)}"
        )
    return names


def _check_near_misses(
    present: pd.Index, stubs: dict[str, list[str]], labels: pd.Index, pattern: str
) -> None:
    """Refuse a column that was surely meant for an alternative, which would else lack it."""
    spelt = {"".join(str(name).casefold().split()): name for name in present}
    wanted = {name for names in stubs.values() for name in names}
    for stub, names in stubs.items():
        before, _, after = "".join(
            pattern.replace("{attribute}", stub).casefold().split()
        ).partition("{alt}")
        ends = {
            text[len(before) : len(text) - len(after)]: name
            for text, name in spelt.items()
            if text.startswith(before) and text.endswith(after) and name not in wanted
        }
        for label, name in zip(labels, names, strict=True):
            close = difflib.get_close_matches("".join(str(label).casefold().split()), ends, 1, 0.8)
            if close and name not in present:
                raise ValueError(
                    f"frame has no column {name!r}, but has {ends[close[0]]!r}. Rename it; or drop "
                    f"it, if {label!r} has no {stub!r}."
                )


def _places(argument: str, frame: pd.DataFrame, choice: str, labels: pd.Index) -> Any:
    """Each task's place among the labels; -1 for a worst that is blank."""
    column = frame[checks.one_of(argument, choice, frame.columns)]
    places = labels.astype(object).get_indexer(column.astype(object))
    unknown = (places < 0) & (column.notna().to_numpy() | (argument == "choice"))
    if unknown.any():
        row = unknown.argmax()
        raise ValueError(
            f"{choice!r} is {checks.listing(column.iloc[[row]])} at row "
            f"{checks.listing(frame.index[[row]])}, which is not among the alternatives "
            f"{checks.listing(labels)}. Add it to them, or drop the row."
        )
    return places
