"""One elasticity of mean consumption for each group, over a range of prices.

It is the slope of a Poisson regression of the means on log price. Unlike a regression of their
logs, that allows a mean of zero, and is not ruled by the prices at which little is bought.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smdemand.consumption.fitting.rows import price_levels
from smdemand.consumption.measures.calibration import Calibration, inferred
from smdemand.consumption.measures.covariates import Covariates, codes_in
from smdemand.consumption.measures.forecasts import checked_prices
from smdemand.consumption.measures.groups import Groups, Inferred
from smdemand.consumption.measures.people import people_of
from smdemand.core.parameters import p_value
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, combine_codes, first_rows
from smdemand.numerics.roots import bisect

MOST_PRICES = 1_000
_STEEPEST, _HALVINGS = 1e3, 64
_NO_SLOPE = "nothing was bought, or only at the lowest or the highest price, so it has no slope"
_ONE_BUYER = "nearly all of it was bought by one subject, so it has no standard error"
_LEAST_BUYERS = 1.2


def elasticity_table(
    results: MixedResults,
    by: str | Sequence[str] | None,
    prices: Any,
    at: Any,
    calibrate: bool,
    alpha: float,
) -> pd.DataFrame:
    """See `ConsumptionResults.elasticities`."""
    alpha, covariates = checks.number("alpha", alpha, above=0, below=1), Covariates(results.model)
    by, at = checks.names("by", by), covariates.chosen(at)
    groups, own = Groups.of(results, covariates, by, at, "population"), covariates.observed(by, at)
    calibration = Calibration.of(groups, own, calibrate)
    distinct, used, buyers = _design(groups, own, prices)
    offered = np.tile(distinct, (len(used), 1))

    def slopes(means: Array) -> Array:
        return _poisson_slope(means, np.log(distinct), used)[..., None]

    with np.errstate(all="ignore"):
        if calibration:
            found = inferred(slopes(calibration.at(offered, "mean")), calibration.df()[:, None])
            found, reasons = _for_few_buyers(found, buyers[:, None]), calibration.reasons("mean")
            reasons[(reasons == "") & (buyers < _LEAST_BUYERS)] = _ONE_BUYER
            beyond = calibration.is_beyond(offered)
        else:
            reasons = np.full(len(used), groups.why_undefined("mean") or "", dtype=object)
            everyone = np.arange(len(used))
            found = groups.infer(
                lambda c: slopes(
                    np.nan * offered if reasons[0] else c.at(everyone, offered, "mean")
                )
            )
            lowest, _, highest = results.model.spec.x_range
            beyond = (offered < lowest) | (offered > highest)
        reasons[np.isin(reasons, ["", _ONE_BUYER]) & np.isnan(found[0][:, 0])] = _NO_SLOPE
        p = p_value(found[0] / found[1], found[2])
    falls = results.model.spec.curve.falls
    notes = [
        f"over {len(some)} prices from {some[0]:g} to {some[-1]:g}" if len(some) else ""
        for some in (distinct[row] for row in used)
    ]
    columns = {
        "metric": f"{'own' if falls else 'cross'}_price_elasticity",
        "extrapolated": (beyond & used).any(axis=1, keepdims=True),
        "note": np.array(notes, dtype=object)[:, None],
    }
    table = groups.table(found, columns, np.array("real"), reasons[:, None], alpha)
    cases = [table["std_err"].isna(), table["lower"] > 0, table["upper"] < 0]
    relation = "own" if falls else np.select(cases, ["", "substitute", "complement"], "neither")
    table.insert(table.columns.get_loc("level"), "pvalue", p[:, 0])
    table.insert(table.columns.get_loc("level"), "relation", relation)
    return table


def _design(groups: Groups, own: Sequence[str], prices: Any) -> tuple[Array, Array, Array]:
    """The prices, which of them each group uses, and each group's effective number of buyers."""
    people = people_of(groups.results)
    kind, wanted = codes_in(groups.grid.labels, people.asked.table, own)
    price, size = people.asked.price, kind.max() + 2
    if prices is None:
        paid = price > 0
        distinct, place = np.unique(price_levels(price)[paid], return_inverse=True)
        used = np.zeros((size, len(distinct)), dtype=bool)
        used[kind[paid], place] = True
    else:
        listed = list(prices) if pd.api.types.is_list_like(prices) else [prices]
        distinct = np.unique(checked_prices(groups.results, "prices", listed))
        if not (distinct[0] > 0 and 2 <= len(distinct) <= MOST_PRICES):
            raise ValueError(
                f"prices must hold from 2 to {MOST_PRICES:,} different prices above 0, since an "
                f"elasticity is a slope in log price. It has {checks.listing(distinct)}."
            )
        # The prices offered on either side of those asked for inform them too.
        low = price[price <= distinct[0]].max(initial=0.0)
        paid = (price >= low) & (price <= price[price >= distinct[-1]].min(initial=np.inf))
        used = np.ones((size, len(distinct)), dtype=bool)
    buyer = combine_codes(kind, people.cluster)
    bought, group = np.bincount(buyer, people.answers["mean"] * paid), kind[first_rows(buyer)]
    totals, squares = (np.bincount(group, bought**power, size) for power in (1, 2))
    return distinct, used[wanted], (totals**2 / np.maximum(squares, 1e-300))[wanted]


def _for_few_buyers(found: Inferred, buyers: Array) -> Inferred:
    """A slope rests on those who buy, by their shares. So Kish's count of them sets the
    small-sample correction and the degrees of freedom, where that of all subjects would not do."""
    estimate, errors, df = found
    left = np.where(buyers < _LEAST_BUYERS, np.nan, buyers - 1)
    correction = np.where(np.isinf(df), 1 + 0 * left, buyers / left * df / (df + 1))
    return estimate, errors * np.sqrt(correction), np.where(np.isinf(df), df, np.minimum(df, left))


def _poisson_slope(means: Array, log_price: Array, used: Array) -> Array:
    """The slope at which a power curve has the same quantity-weighted mean of log price."""
    means = np.where(used, means, 0.0)
    total = means.sum(axis=-1)
    centre = means @ log_price / total

    def is_before(slope: Array) -> Array:
        heights = np.where(used, slope[..., None] * log_price, -np.inf)
        return special.softmax(heights, axis=-1) @ log_price < centre

    slope = bisect(is_before, 0 * total - _STEEPEST, 0 * total + _STEEPEST, _HALVINGS)
    low, high = (
        f(np.where(used, log_price, np.nan), axis=-1) for f in (np.fmin.reduce, np.fmax.reduce)
    )
    return np.where((total > 0) & (centre > low + 1e-9) & (centre < high - 1e-9), slope, np.nan)
