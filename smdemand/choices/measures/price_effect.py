"""Whether the effect of price can turn utility into money."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from smdemand.numerics.arrays import Array

NO_MEAN = "The mean does not exist when the price coefficient can be near zero."
INFINITE = "It rests on a coefficient that has no finite estimate."


class PriceFault(NamedTuple):
    """For one class, the values at which the marginal utility of money is of no use."""

    wrong_sign: Array
    unsure: Array
    """Where it is not told from zero. A ratio then has no bounded interval (Fieller 1954)."""
    where: str = ""

    def among(self, number: int, count: int) -> PriceFault:
        """The fault in a table that has `count` classes, of which this is one."""
        own = (np.arange(count) == number)[:, None]
        return PriceFault(own & self.wrong_sign.ravel(), own & self.unsure.ravel(), self.where)

    def repeated(self, count: int) -> PriceFault:
        """The fault in a table that has `count` rows for each of its own."""
        return PriceFault(self.wrong_sign.repeat(count), self.unsure.repeat(count), self.where)


def with_faults(table: pd.DataFrame, faults: Sequence[PriceFault], *, pooled: bool) -> pd.DataFrame:
    """The table without the numbers that these faults spoil, and with a column that says why.

    If `pooled`, each fault holds for every row. Otherwise each has an entry for each row.
    """
    table = table.assign(reason=table.get("reason", ""))
    for kind in ("unsure", "wrong_sign"):
        for fault in faults:
            found = getattr(fault, kind)
            rows = np.full(len(table), found.any()) if pooled else found.ravel()
            if kind == "wrong_sign":
                table.loc[rows, ["estimate", "std_err", "lower", "upper"]] = np.nan
                text = "A higher price does not lower utility{}, so money is no measure of value."
            else:
                table.loc[rows, ["std_err", "lower", "upper"]] = np.nan, -np.inf, np.inf
                text = "The effect of price is not told from zero{}, so the interval has no bounds."
            table.loc[rows, "reason"] = text.format(fault.where)
    return table
