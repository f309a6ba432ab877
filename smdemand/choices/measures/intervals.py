"""Tables of estimates with intervals."""

import pandas as pd

from smdemand.core.parameters import critical_value, interval
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array


def estimates(
    estimate: Array, std_err: Array, df: Array, kind: Array | str, alpha: float
) -> pd.DataFrame:
    """Estimates with standard errors, and intervals that respect the range of their `kind`."""
    margin = critical_value(checks.number("alpha", alpha, above=0, below=1), df) * std_err
    lower, upper = interval(estimate, margin, kind)
    return pd.DataFrame({"estimate": estimate, "std_err": std_err, "lower": lower, "upper": upper})


def with_coverage(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """The table, marked so that `smdemand.table` can head its intervals."""
    table.attrs["alpha"] = alpha
    return table
