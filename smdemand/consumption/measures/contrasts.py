"""Comparisons of metrics between a factor's levels, and their trends along a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.groups import Groups
from smdemand.consumption.measures.metrics import Metrics, metric_names
from smdemand.core.parameters import p_value
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.report.multiplicity import ADJUSTMENTS, adjusted

MOST_CONTRASTS = 200_000
_UNADJUSTED = "unadjusted: each group is its own people, with their own covariates"
# A relative effect and error below these are rounding: the metric does not move with the term.
_NO_EFFECT, _NO_ERROR = 1e-9, 1e-6


@dataclass(frozen=True)
class _Plan:
    """The values of the term, and the pairs of them that are compared."""

    values: list[Any]
    first: Array
    second: Array
    labels: list[str]
    span: float = 1.0
    """What a difference is divided by. For a trend, the small distance between two values."""
    is_trend: bool = False


def contrast_table(
    results: MixedResults, term: str, *, metrics: Any, scale: str | None, **options: Any
) -> pd.DataFrame:
    """See `ConsumptionResults.contrast`."""
    names, curve = metric_names(results, metrics), results.model.spec.curve
    # The sign of a cross-price effect is what matters, so a ratio of two says little.
    signed = [name for name in names if curve.is_signed(name) and not curve.falls]
    scales = {"ratio": [name for name in names if name not in signed], "difference": signed}
    chosen = scales.items() if scale is None else [(scale, names)]
    tables = [_contrasts(results, term, some, scale=own, **options) for own, some in chosen if some]
    return pd.concat(tables, ignore_index=True)


def _contrasts(
    results: MixedResults,
    term: str,
    names: list[str],
    *,
    by: str | Sequence[str] | None,
    adjust: str | None,
    at: Any,
    reference: Any,
    scale: str,
    level: str,
    weights: str,
    calibrate: bool,
    alpha: float,
) -> pd.DataFrame:
    adjust = checks.one_of("adjust", "none" if adjust is None else adjust, ADJUSTMENTS)
    ratio = checks.one_of("scale", scale, ["ratio", "difference"]) == "ratio"
    alpha = checks.number("alpha", alpha, above=0, below=1)
    if checks.one_of("level", level, ["typical", "population", "subject"]) == "subject":
        raise ValueError("contrast compares groups: use level='typical' or 'population'.")
    if not isinstance(term, str):
        raise TypeError(f"term must be the name of one covariate, not {term!r:.60}.")
    covariates = Covariates(results.model)
    covariates.check("term", term)
    chosen, within = covariates.chosen(at), checks.names("by", by)
    if term in within:
        raise ValueError(f"by={by!r} holds the term {term!r} itself. Name another covariate.")
    plan = _plan(covariates, term, chosen.pop(term, None), reference, ratio)
    if adjust == "tukey" and (plan.is_trend or reference is not None):
        raise ValueError("adjust='tukey' is for all pairs of levels. Use 'holm' or 'fdr' here.")
    outer = list(dict.fromkeys([*within, *chosen]))
    chosen = {**chosen, term: plan.values}
    own = covariates.observed([*within, term], chosen)
    groups = Groups.of(results, covariates, [*outer, term], chosen, level, weights, own)
    labels = groups.grid.labels[outer].iloc[:: len(plan.values)]
    if (size := len(labels) * len(names) * len(plan.labels)) > MOST_CONTRASTS:
        raise ValueError(
            f"This makes {size:,} contrasts; the limit is {MOST_CONTRASTS:,}. Pass reference=, or "
            "fewer metrics."
        )
    measured = Metrics(groups, names, own if checks.flag("calibrate", calibrate) else None)

    def pairs(table: Array) -> tuple[Array, Array]:
        """Groups by metrics, as the two sides of: outer groups by metrics by contrasts."""
        table = table.reshape(*table.shape[:-2], len(labels), len(plan.values), -1).swapaxes(-1, -2)
        return table[..., plan.first], table[..., plan.second]

    def difference(table: Array) -> Array:
        return np.subtract(*pairs(np.log(np.where(table > 0, table, np.nan)) if ratio else table))

    effect, errors, df = measured.infer(difference, lambda df: np.minimum(*pairs(df)))
    one, other = pairs(measured.values)
    errors = np.where(np.logical_or(*pairs(measured.at_bound)), np.nan, errors)
    unit = 1.0 if ratio else np.abs(one)
    constant = (np.abs(effect) < _NO_EFFECT * unit) & (errors < _NO_ERROR * unit)
    effect, errors = (np.where(constant, 0.0, a) / plan.span for a in (effect, errors))
    errors[np.isnan(effect)] = np.nan
    statistic = effect / np.where(constant, np.nan, errors)
    p, critical = np.empty((2, *effect.shape))
    for family in np.ndindex(effect.shape[:2]):
        p[family], critical[family] = adjusted(
            statistic[family], df[family], adjust, len(plan.values), alpha
        )
    reasons, other_reasons = pairs(measured.reasons)
    reasons = np.where(reasons == "", other_reasons, reasons)
    reasons[(reasons == "") & np.isnan(effect)] = "a ratio needs values above 0: use a difference"
    reasons[constant & (reasons == "")] = f"in this model it does not differ with {term}"
    unadjusted = _UNADJUSTED * (level == "population" and term in own and weights != "equal")
    back: Any = np.exp if ratio else np.asarray
    columns = {
        "contrast": np.array(plan.labels, dtype=object),
        "metric": np.array(names)[:, None],
        **({"mean": (one + other) / 2} if plan.is_trend else {"mean1": one, "mean2": other}),
        "estimate": back(effect),
        "std_err": errors * np.exp(effect) if ratio else errors,
        "lower": back(effect - critical * errors),
        "upper": back(effect + critical * errors),
        "statistic": statistic,
        "df": np.where(np.isnan(statistic), np.nan, df),
        "pvalue": p,
        "pvalue_unadjusted": p_value(statistic, df),
        "adjust": adjust,
        "extrapolated": np.logical_or(*pairs(measured.extrapolated)),
        "note": np.vectorize(_joined, otypes=[object])(*pairs(measured.notes), unadjusted),
    }
    return groups.labelled(labels, columns, reasons, alpha)


def _plan(
    covariates: Covariates, term: str, given: list[Any] | None, reference: Any, ratio: bool
) -> _Plan:
    levels = covariates.levels(term)
    if levels is None and len(given or []) < 2:
        if reference is not None:
            raise ValueError(
                f"reference={reference!r} needs levels, and {term!r} is a number. List the values "
                f"to compare, as in at={{{term!r}: [1, 2]}}."
            )
        centre = checks.number(f"at[{term!r}]", given[0]) if given else covariates.mean(term)
        step = 1e-3 * _room(covariates, term, centre)
        values = [centre + step, centre - step]
        return _Plan(values, np.array([0]), np.array([1]), [f"per unit of {term}"], 2 * step, True)
    values = given or levels or []
    if len(values) < 2:
        raise ValueError(f"at[{term!r}] has one level, and a contrast needs two or more.")
    second, first = np.triu_indices(len(values), 1)
    if reference is not None:
        if reference not in values:
            raise ValueError(
                f"reference={reference!r} is not a level of {term!r}. "
                f"{checks.suggestion(reference, values)}"
            )
        first = np.delete(np.arange(len(values)), values.index(reference))
        second = np.full(len(first), values.index(reference))
    sign = "/" if ratio else "-"
    labels = [f"{values[i]} {sign} {values[j]}" for i, j in zip(first, second, strict=True)]
    return _Plan(values, first, second, labels)


def _room(covariates: Covariates, term: str, centre: float) -> float:
    """The scale of a number: its spread, or less if a log of it may be in the formula."""
    if not covariates.model.has_data:
        return abs(centre) or 1.0
    column = covariates.column(term)
    spread = float(column.std())
    return min(spread, centre) if centre > 0 and column.min() > 0 else spread


def _joined(*notes: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))
