"""What a price policy would do: who stops buying, and how consumption and spending move."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.measures.calibration import Calibration, exact_reach, inferred
from smdemand.consumption.measures.corrections import QUANTITIES
from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.groups import Groups
from smdemand.consumption.measures.metrics import BUYERS
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

MOST_FORECASTS = 200_000
_NO_SPREAD = 1e-7  # A share's standard error below this is rounding.
# Each metric's underlying prediction, and the scale of its interval.
_AT_A_PRICE = {
    "prob_zero": ("prob_zero", "probability"),
    "mean": ("mean", "positive"),
    "expenditure": ("mean", "positive"),
}
_CHANGES = {
    "share_stopping": ("prob_zero", "probability"),
    "prob_zero_change": ("prob_zero", "real"),
    "mean_change": ("mean", "real"),
    "mean_ratio": ("mean", "positive"),
    "expenditure_change": ("mean", "real"),
    "expenditure_ratio": ("mean", "positive"),
}
# Another good's price says nothing of spending on this one, and may bring buyers to it.
_OWN_PRICE_ONLY = ("expenditure", "expenditure_change", "expenditure_ratio", "share_stopping")


def forecast_table(
    results: MixedResults,
    price: Any,
    *,
    current: float | None,
    by: str | Sequence[str] | None,
    at: Any,
    level: str,
    weights: str,
    calibrate: bool,
    alpha: float,
) -> pd.DataFrame:
    """See `ConsumptionResults.forecast`."""
    new = checked_prices(
        results, "price", list(price) if pd.api.types.is_list_like(price) else [price]
    )
    now = None if current is None else checked_prices(results, "current", [current])
    prices = new if now is None else np.concatenate([new, now])
    alpha, covariates = checks.number("alpha", alpha, above=0, below=1), Covariates(results.model)
    by, at = checks.names("by", by), covariates.chosen(at)
    groups = Groups.of(results, covariates, by, at, level, weights)
    n_groups = len(groups.fitted)
    if (size := len(groups.fitted.predictors) * len(new)) > MOST_FORECASTS:
        raise ValueError(
            f"price has {len(new):,} values, which make {size:,} forecasts; the limit is "
            f"{MOST_FORECASTS:,}. Use fewer prices or groups."
        )
    calibration = Calibration.of(groups, covariates.observed(by, at), calibrate)
    wanted = _AT_A_PRICE | (_CHANGES if now is not None else {})
    # A new price that is the current one is computed once, so that its changes are exactly 0.
    distinct, place = np.unique(prices, return_inverse=True)
    everyone, offered = np.arange(n_groups), np.tile(distinct, (n_groups, 1))

    def forecast(zero: Array, mean: Array) -> Array:
        zero, mean = zero[..., place], mean[..., place]
        found = [zero, mean, prices * mean]
        if now is not None:
            found += [(zero - zero[..., -1:]) / (1 - zero[..., -1:]), zero - zero[..., -1:]]
            for amount in (mean, prices * mean):
                before = amount[..., -1:]
                found += [amount - before, amount / np.where(before > 0, before, np.nan)]
        return np.stack(found, axis=-1)[..., : len(new), :]

    if calibration:
        why = {which: calibration.reasons(which) for which in QUANTITIES}
        with np.errstate(all="ignore"):
            versions = forecast(*(calibration.at(offered, which) for which in QUANTITIES))
            found = inferred(versions, calibration.df()[:, None, None])
        beyond = calibration.is_beyond(offered)[:, place]
    else:
        undefined = {which: groups.why_undefined(which) or "" for which in QUANTITIES}
        why = {
            which: np.full(n_groups, reason, dtype=object) for which, reason in undefined.items()
        }
        found = groups.infer(
            lambda curves: forecast(
                *(
                    offered * np.nan if reason else curves.at(everyone, offered, which)
                    for which, reason in undefined.items()
                )
            )
        )
        lowest, _, highest = results.model.spec.x_range
        beyond = ((offered < lowest) | (offered > highest))[:, place]
    estimate, names = found[0], np.array([*wanted])
    reasons = np.column_stack([why[which] for which, _ in wanted.values()])[:, None]
    nothing = np.isnan(estimate) & (reasons == "")
    reasons = np.where(nothing, "it is relative to the current value, which is 0", reasons)
    kinds = np.array([kind for _, kind in wanted.values()])
    # A price cut has a negative share stopping, and a sure outcome has no log-odds.
    signed = (kinds == "positive") & results.model.spec.curve.can_be_negative
    kinds = np.where(
        signed | (estimate <= 0) | ((kinds == "probability") & (estimate >= 1)), "real", kinds
    )
    columns: dict[str, Any] = {"price": new[:, None]} | ({} if now is None else {"current": now[0]})
    columns["metric"] = names
    columns["extrapolated"] = beyond[:, : len(new), None] | (
        beyond[:, -1:, None] & np.isin(names, [*_CHANGES])
    )
    columns["note"] = BUYERS * bool(level == "typical" and results.model.spec.family.mixture)
    table = groups.table(found, columns, kinds, reasons, alpha)
    if calibration:
        _allow_for_sure_answers(table, estimate, calibration, offered[:, place], alpha)
    if not results.model.spec.curve.falls:
        table = table[~table["metric"].isin(_OWN_PRICE_ONLY)].reset_index(drop=True)
    return table


def _allow_for_sure_answers(
    table: pd.DataFrame, estimate: Array, calibration: Calibration, prices: Array, alpha: float
) -> None:
    """Widen the intervals where everyone bought, or nobody did, or nobody changed.

    The observed values have no spread there, but the population's are not known exactly.
    """
    n_new, names = estimate.shape[1], table["metric"].to_numpy().reshape(estimate.shape)
    is_change = np.isin(names, ["share_stopping", "prob_zero_change"])
    own = is_change | (names == "prob_zero")
    buyers = np.where(
        names == "share_stopping",
        1 - (estimate[..., :1] - estimate[..., 4:5].sum(axis=2, keepdims=True)),
        1.0,
    )
    moved = (table["price"] != table.get("current")).to_numpy().reshape(estimate.shape) | ~is_change
    unchanged = is_change & (table["std_err"].to_numpy().reshape(estimate.shape) < _NO_SPREAD)
    unseen = unchanged * exact_reach(calibration.subjects, alpha)[:, None, None]
    below, above = calibration.exact_limits(prices, alpha)
    for end, sign, new, now in (("lower", -1, below, above), ("upper", 1, above, below)):
        reach = np.fmax(own * new[:, :n_new, None] + is_change * now[:, -1:, None], unseen)
        with np.errstate(all="ignore"):
            table[end] = np.where(
                own.ravel(),
                np.minimum(table[end] + (sign * moved * reach / buyers).ravel(), 1.0),
                table[end],
            )
    table["lower"] = table["lower"].mask(
        (table["metric"] == "prob_zero") & (table["lower"] < 0), 0.0
    )
    none = (~own & (estimate[..., 1:2] == 0) & moved).ravel() & (table["std_err"] == 0).to_numpy()
    table.loc[none, ["std_err", "upper"]] = np.nan
    table.loc[none, "reason"] = "nobody bought at this price, so the data set no upper limit"


def checked_prices(results: MixedResults, argument: str, values: list[Any]) -> Array:
    """The values, if each is a price at which the curve is defined."""
    prices = np.array([checks.number(argument, value) for value in values])
    if not len(prices):
        raise ValueError(f"{argument} is empty. Give a price, or a list of prices.")
    if prices.min() < 0:
        raise ValueError(f"{argument} has {prices.min():g}, but a price cannot be negative.")
    curve = results.model.spec.curve
    if curve.needs_positive_price and not prices.all():
        raise ValueError(
            f"{argument} has 0, where equation={curve.name!r} is not defined. Use a positive price."
        )
    return prices
