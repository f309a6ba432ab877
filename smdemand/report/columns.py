"""What one fit puts in a table: its estimates, its facts and its notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from smdemand.core.parameters import critical_value, interval, p_value
from smdemand.core.results import Results
from smdemand.numerics.arrays import Array
from smdemand.report import prose
from smdemand.report.labels import Terms

NUMBERS = ["estimate", "std_err", "lower", "upper", "pvalue"]


@dataclass(frozen=True)
class Column:
    """One fit's column of a table."""

    rows: pd.DataFrame
    """By parameter: `NUMBERS`, its printed `label`, and the `section` that it is printed in."""
    facts: dict[str, str]
    notes: list[str] = field(default_factory=list)


def column_of(fit: Results, fits: Sequence[Results], alpha: float) -> Column:
    """A fit's column among these fits. A class with a `_table_column` method makes its own."""
    if hasattr(fit, "_table_column"):
        return fit._table_column(fits, alpha)
    terms = Terms(fit.model._designs())
    return plain_column(fit, alpha, terms, {name: terms(name) for name in fit.params.index})


def plain_column(fit: Results, alpha: float, terms: Terms, names: Mapping[str, str]) -> Column:
    """The fit's own parameters. `names` has the printed name of each, and of any other words."""
    rows = estimates(fit.params, fit.bse.to_numpy(), fit.inference.df, fit._kinds, alpha)
    rows["section"] = np.where(fit._kinds == "real", "Coefficients", "Other parameters")
    rows["label"] = rows.index.map(names.get)
    return Column(rows, dict(fit._facts()), prose.table_notes(fit._notes(), terms, names))


def estimates(
    values: pd.Series, std_err: Array, df: Array, kinds: Array, alpha: float
) -> pd.DataFrame:
    """`NUMBERS` for some parameters. Only those without bounds are tested."""
    centre = values.to_numpy()
    ends = interval(centre, critical_value(alpha, df) * std_err, kinds)
    p = np.where(kinds == "real", p_value(centre / std_err, df), np.nan)
    return pd.DataFrame(np.column_stack([centre, std_err, *ends, p]), values.index, NUMBERS)


def not_finite(fit: Results) -> list[str]:
    """The coefficients that are infinite at the maximum, whose stored values are arbitrary."""
    flagged = fit.params.index[fit.estimate.at_bound & (fit._kinds == "real")]
    return [name for name in flagged if name not in fit.estimate.held]
