"""What users bring from statsmodels: `subset=`, `missing=`, and keywords of its other models."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.variables import Variables
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_OPTIMISER = "Leave it out: every fit uses Newton's method, with exact derivatives."
_TOLERANCE = "Leave it out: the fit sets its own tolerances. maxiter= limits the steps."
_ANY_MODEL = {
    "reml": "Leave it out: the fit is by maximum likelihood, and use_t=True corrects its standard "
    "errors and tests for small samples.",
    "method": _OPTIMISER,
    "optimizer": _OPTIMISER,
    **dict.fromkeys(["tol", "gtol", "xtol", "ftol"], _TOLERANCE),
    "full_output": "Leave it out: the results always have mle_retvals.",
    "drop_cols": "Leave the term out of the formula instead.",
}
_BY_FUNCTION = {
    "fit": {
        "groups": "For clustered standard errors, write cov_type='cluster', cov_kwds={{'groups': "
        "{value}}}. Random effects are an argument of the model."
    },
    "choice": {
        "groups": "Write task={value} for the choice sets, and id= for the people.",
        "re_formula": "Write random={{'price': 'normal'}}, naming each coefficient that varies.",
    },
}
_MIXED = {
    "groups": "Write re={value} for random effects.",
    "re_formula": "Write the effects and their group in re=, as in re='{a} | id' or, for a "
    "slope, re='{a} + {b} + {b}:dose | id'.",
    "vc_formula": "Write nested effects as re='id/visit', or independent blocks as a list in re=.",
    "family": "Choose the distribution with censor=, zeros= or errors=.",
}


def refuse_keywords(
    function: str | Callable[..., Any],
    keywords: Mapping[str, Any],
    known: Iterable[str] = (),
    parts: tuple[str, str] = ("q0", "alpha"),
) -> None:
    """Raise for the first keyword that is not `known`, with what to write instead.

    Given the function itself, its own arguments serve as suggestions. `parts` are for examples.
    """
    for name, value in keywords.items():
        if name in known:
            continue
        if not isinstance(function, str):
            known = [each for each in inspect.signature(function).parameters if each != "others"]
            function = function.__name__
        advice = _BY_FUNCTION.get(function, _MIXED).get(name)
        if advice is not None:
            column = value if isinstance(value, str) else getattr(value, "name", None) or "id"
            advice = advice.format(value=repr(column), a=parts[0], b=parts[1])
        similar = dict.fromkeys([*known, *["subset"] * (function != "fit")])
        advice = advice or _ANY_MODEL.get(name) or checks.suggestion(name, similar)
        raise TypeError(f"{name}= is not an argument of {function}. {advice}")


def chosen_rows(variables: Variables, subset: Any, missing: str) -> Variables:
    """The rows in `subset`. Unless `missing` is "drop", none of them may have a missing value."""
    if subset is not None:
        variables = variables.take(positions_of(subset, variables.frame.index))
    if checks.one_of("missing", missing, ["drop", "raise", "none"]) != "drop":
        blank = np.argwhere(variables.frame.isna().to_numpy())
        if len(blank):
            frame, (row, column) = variables.frame, blank[0]
            raise ValueError(
                f"missing={missing!r}, and {frame.columns[column]!r} is missing at row "
                f"{checks.listing(frame.index[[row]])}. Pass missing='drop' to leave such rows out."
            )
    return variables


def positions_of(subset: Any, index: pd.Index) -> Array:
    """The positions of the rows that a mask, or a list of row labels, selects."""
    try:
        rows = pd.Series(np.arange(len(index)), index).loc[subset]
    except LookupError, TypeError, ValueError, pd.errors.IndexingError:
        rows = None
    if not isinstance(rows, pd.Series) or not rows.is_unique:
        raise ValueError(
            "subset must be a mask of True and False over the rows, such as data.age > 30, or "
            f"their labels, each once; not {subset!r:.60}."
        )
    if rows.empty:
        raise ValueError("subset selects no rows. Check its condition.")
    return rows.to_numpy()
