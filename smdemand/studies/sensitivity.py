"""`sensitivity`: how a fit's conclusions move with the choices that went into it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.metrics import metric_names
from smdemand.consumption.model import DemandModel
from smdemand.consumption.results import DemandResults
from smdemand.core.variables import group_codes
from smdemand.families.scales import LN10
from smdemand.numerics import checks, parallel
from smdemand.numerics.arrays import Array
from smdemand.survey.screening import screen

MOST_REFITS = 2_000
_DEFAULT_METRICS = ("q0", "alpha_star", "pmax", "omax")
_RESCALED = "it is on another scale in this equation, or at this k: compare alpha_star"
_NUMBERS = ["estimate", "std_err", "lower", "upper", "statistic", "df", "pvalue"]


@dataclass(frozen=True)
class _Variant:
    """Changed arguments of `demand`, and the rows to keep."""

    label: str
    changes: dict[str, Any] = field(default_factory=dict)
    keep: Array | None = None

    def then(self, other: _Variant) -> _Variant:
        label = ", ".join(filter(None, [self.label, other.label]))
        keep = self.keep if other.keep is None else other.keep
        return _Variant(label, self.changes | other.changes, keep)


def sensitivity(
    result: DemandResults,
    *,
    censor: Any = None,
    k: Any = None,
    equation: Any = None,
    cap: Any = None,
    price_offset: Any = None,
    stop_at_zero: Any = None,
    exclude: Any = None,
    crossed: bool = False,
    contrast: str | None = None,
    metrics: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    level: str = "typical",
    alpha: float = 0.05,
    n_jobs: int = 1,
    progress: bool = True,
) -> pd.DataFrame:
    """Refit a demand model under other choices, and line up its metrics or a contrast.

    Parameters
    ----------
    result : DemandResults
        The original fit, with its data.
    censor, k, equation, cap, price_offset, stop_at_zero : value or list, optional
        Other values of these arguments of `demand`. With no choice given, the threshold is halved
        and doubled, k is 2, 3, "range" and "fit", and unsystematic series are left out.
    exclude : rule, or dict of rules by name, optional
        Rows to leave out. A rule is "unsystematic" (the series that fail `screen`), an expression
        such as "age > 60", a boolean Series, or a list of subjects.
    crossed : bool
        Refit every combination of the choices, not one change at a time.
    contrast : str, optional
        A covariate whose contrasts are shown in place of the metrics.
    metrics : str or list of str, optional
        The metrics to show. By default, q0, alpha_star, pmax and omax.
    by : str or list of str, optional
        Covariates whose values form the groups, as in `DemandResults.metrics`.
    at : dict, optional
        Values at which to hold covariates.
    level : {"typical", "population"}
        Describe a subject whose random effects are zero, or the average over subjects.
    alpha : float
        The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.
    n_jobs : int
        The number of processes, or -1 for one on each core. The numbers do not depend on it.
    progress : bool
        Show a progress bar once the refits have taken a second.

    Returns
    -------
    DataFrame
        The rows of `metrics` or `contrast` for each `variant`, the original first, with what was
        fitted and each estimate over the original's, `relative`. A refit that fails has NaN and
        the `reason`, as has an alpha on another scale than the original's. `attrs` holds the
        `share_at_limit`.

    Examples
    --------
    >>> import smdemand as smd
    >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
    >>> smd.sensitivity(res, k=[3, 4], metrics="pmax")["variant"].tolist()
    ['original', 'k=3', 'k=4']
    """
    if not isinstance(result, DemandResults):
        raise TypeError(f"result must be a fitted demand model, not {checks.described(result)}")
    result.model.variables  # noqa: B018 (raises once the data are gone)
    if result.cov_type == "cluster" and result.inference.cluster is None:
        raise ValueError("result is clustered on an array. Fit it with the name of a column.")
    model = result.model
    given = {"censor": censor, "k": k, "equation": equation, "cap": cap}
    given |= {"price_offset": price_offset, "stop_at_zero": stop_at_zero, "exclude": exclude}
    given = {name: value for name, value in given.items() if value is not None} or _usual(model)
    choices = [_alternatives(model, name, value) for name, value in given.items()]
    variants = _combined(choices, checks.flag("crossed", crossed))
    names = metric_names(result, _DEFAULT_METRICS if metrics is None else metrics)
    question = _Question(contrast, {"metrics": names, "by": by, "level": level, "alpha": alpha}, at)
    original = question.answer(result, result)
    job = partial(_refit, result, question, original)
    tables = parallel.run_all(job, variants, n_jobs=n_jobs, progress=progress, label="sensitivity")
    tables = [_described("original", result, original, original), *tables]
    table = pd.concat(tables, ignore_index=True)
    at_limit = [one["at_limit"].iloc[0] for one in tables if one["converged"].iloc[0]]
    table.attrs["share_at_limit"] = float(np.mean(at_limit)) if at_limit else np.nan
    return table


def _usual(model: DemandModel) -> dict[str, Any]:
    options, found = model.spec.options, dict[str, Any]()
    if censor := options.family.settings.get("censor"):
        found["censor"] = [censor / 2, censor * 2]
    if options.curve.has_k:
        ranges = [round(k * (LN10 / options.curve.k_unit), 3) for k in (2, 3)]
        found["k"] = [k for k in (*ranges, "range", "fit") if k != options.k]
    if _run_columns(model):
        found["exclude"] = "unsystematic"
    if not found:
        raise ValueError("Name the choices to vary, as in equation=['exponentiated'].")
    return found


def _alternatives(model: DemandModel, name: str, given: Any) -> list[_Variant]:
    if name == "exclude":
        if not isinstance(given, Mapping):
            given = {given if isinstance(given, str) else "chosen rows": given}
        rules = given.items()
        found = [_Variant(f"without {label}", keep=~_excluded(model, r)) for label, r in rules]
    else:
        values = list(given) if pd.api.types.is_list_like(given) else [given]
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        for value in values:
            # A value that no model could take is an error now, not a row with a reason later.
            zeros = "~ 1" if name == "price_offset" else None
            type(model.spec.options).named(model.formula, {name: value, "zeros": zeros})
        found = [
            _Variant(f"{name}={value}".removesuffix(".0"), {name: value})
            for value in dict.fromkeys(values)
        ]
    if not found:
        raise ValueError(f"{name} is empty. Give it a value, or leave it out.")
    return found


def _combined(choices: list[list[_Variant]], crossed: bool) -> list[_Variant]:
    sizes = np.array([len(choice) for choice in choices], dtype=float)
    if (size := sizes.prod() if crossed else sizes.sum()) > MOST_REFITS:
        raise ValueError(f"These choices make {size:,.0f} refits; the limit is {MOST_REFITS:,}.")
    if not crossed:
        return list(itertools.chain(*choices))
    variants = [_Variant("")]
    for choice in choices:
        variants = [variant.then(other) for variant in variants for other in choice]
    return variants


def _excluded(model: DemandModel, rule: Any) -> Array:
    """A mask over the rows that the model was given."""
    data = model.offered.table
    if isinstance(rule, str) and rule == "unsystematic":
        return _unsystematic(model)
    if isinstance(rule, str):
        try:
            rule = data.eval(rule, local_dict={}, global_dict={})
        except (NameError, SyntaxError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"exclude has {rule!r}, which is neither 'unsystematic' nor a condition on the "
                f"columns, such as 'age > 60': {error}"
            ) from None
        if not isinstance(rule, pd.Series) or not pd.api.types.is_bool_dtype(rule):
            raise ValueError("exclude has an expression that is not true or false for each row.")
    if not pd.api.types.is_list_like(rule):
        raise TypeError(f"exclude has {rule!r}. Give an expression, a mask or a list of subjects.")
    values = rule if isinstance(rule, pd.Series) else pd.Series(list(rule))
    if not pd.api.types.is_bool_dtype(values):
        return _of_subjects(model, data, values)
    if values is rule and not values.index.equals(data.index):
        if not (values.index.is_unique and data.index.isin(values.index).all()):
            raise ValueError("exclude has a Series whose row labels are not those of the data.")
        values = values.loc[data.index]
    if len(values) != len(data):
        raise ValueError(f"exclude has a mask of {len(values):,} values for {len(data):,} rows.")
    return values.to_numpy(dtype=bool, na_value=False)


def _run_columns(model: DemandModel) -> list[str]:
    """The columns that mark one run of prices; none if the model does not tell."""
    frame, covariates = model.offered.frame, Covariates(model)
    columns = model.spec.options.series_columns(model.variables)
    if not columns:
        return []
    if model.spec.options.series is None:
        # A subject with several conditions has a run of prices in each.
        others = [n for n in covariates.parts if n not in (*columns, *covariates.moved_by_price)]
        subjects = frame.groupby(columns, observed=True)
        columns = columns + [name for name in others if subjects[name].nunique().max() > 1]
    runs = group_codes(model.variables.frame, columns)
    return [] if pd.MultiIndex.from_arrays([runs, model.exog[:, 0]]).has_duplicates else columns


def _unsystematic(model: DemandModel) -> Array:
    if not (columns := _run_columns(model)):
        raise ValueError(
            "exclude='unsystematic' needs to know which rows form one run of prices. Fit with "
            "series=[...], naming every column that marks one, or pass a mask."
        )
    # The formula may call the user's functions, which only the model knows by now.
    offered = model.offered
    asked = np.flatnonzero(offered.frame[columns].notna().all(axis=1))
    rows = offered.take(asked)
    y, price = model.spec.options.sides(rows)
    answers = pd.DataFrame({"y": y, "price": price, "run": group_codes(rows.frame, columns)})
    screened = screen("y ~ price", answers.dropna(), by="run")
    failed = np.zeros(len(offered.frame), dtype=bool)
    failed[asked] = answers["run"].isin(screened.index[~screened["systematic"]])
    return failed


def _of_subjects(model: DemandModel, data: pd.DataFrame, labels: pd.Series) -> Array:
    blocks = model.spec.blocks
    columns = blocks[0].groups if blocks else model.spec.options.series_columns(model.variables)
    if not columns:
        raise ValueError("exclude lists subjects, and this fit has none. Use 'id in [1, 2]'.")
    subject = data[columns[0]]
    if len(unknown := labels[~labels.isin(subject)]):
        raise ValueError(f"exclude lists {checks.listing(unknown)}, not found in {columns[0]!r}.")
    return subject.isin(labels).to_numpy()


@dataclass(frozen=True)
class _Question:
    """The table that is asked of every fit."""

    term: str | None
    keywords: dict[str, Any]
    at: Mapping[str, Any] | None

    def answer(self, fit: DemandResults, original: DemandResults) -> pd.DataFrame:
        # Numbers stay at the original's means, so that an exclusion does not move the question.
        covariates = Covariates(original.model)
        at = covariates.chosen(self.at)
        named = [*at, *checks.names("by", self.keywords["by"]), *covariates.moved_by_price]
        if self.keywords["level"] == "subject":
            raise ValueError("sensitivity compares groups: use level='typical' or 'population'.")
        # A population keeps its people's own values.
        is_typical = self.keywords["level"] == "typical"
        held = {
            name: covariates.mean(name)
            for name in covariates.parts
            if is_typical or name == self.term
            if name not in named and covariates.levels(name) is None
        }
        if self.term is None:
            table = fit.metrics(at=at | held, **self.keywords)
        else:
            table = fit.contrast(self.term, at=at | held, **self.keywords)
        columns = [f"{name}_" if f"{name}_" in table else name for name in held]
        extras = ["mean", "mean1", "mean2", "pvalue_unadjusted"]
        return table.drop(columns=[name for name in (*columns, *extras) if name in table])


def _refit(
    result: DemandResults, question: _Question, original: pd.DataFrame, variant: _Variant
) -> pd.DataFrame:
    options = result._refit_options() | {"cov_type": result.cov_type, "cov_kwds": result.cov_kwds}
    try:
        changes = _with_same_range(result, variant.changes)
        fit = result.model.respecified(keep=variant.keep, **changes).fit(**options)
        table = question.answer(fit, result)
    except ValueError as error:
        return _described(variant.label, None, _blanked(original, True, str(error)), original)
    if question.term is None and _is_alpha_rescaled(result, fit):
        table = _blanked(table, table["metric"] == "alpha", _RESCALED)
    if not fit.converged:
        table = _blanked(table, True, "the refit did not converge")
    return _described(variant.label, fit, table, original)


def _with_same_range(result: DemandResults, changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, with a fixed k carried into the units of a new equation, or dropped."""
    options = result.model.spec.options
    if "equation" not in changes or "k" in changes:
        return changes
    return changes | options.with_equation(changes["equation"])


def _is_alpha_rescaled(original: DemandResults, fit: DemandResults) -> bool:
    ours, theirs = (one.model.spec.curve.alpha_units for one in (original, fit))
    return bool(ours != theirs or np.isinf(original.k) != np.isinf(fit.k))


def _blanked(table: pd.DataFrame, rows: Any, reason: str) -> pd.DataFrame:
    table, rows = table.copy(), np.broadcast_to(rows, len(table))
    table.loc[rows, table.columns.intersection(_NUMBERS)] = np.nan
    table.loc[rows, "reason"] = reason
    return table


def _described(
    label: str, fit: DemandResults | None, table: pd.DataFrame, original: pd.DataFrame
) -> pd.DataFrame:
    facts: dict[str, Any] = {"variant": label, "equation": "", "k": np.nan, "n_groups": np.nan}
    facts |= {"nobs": np.nan, "converged": False, "at_limit": False}
    if fit is not None:
        facts |= {"equation": fit.model.spec.curve.name, "k": fit.k, "nobs": fit.nobs}
        facts |= {"n_groups": fit.n_groups or np.nan, "converged": fit.converged}
        facts["at_limit"] = fit.at_limit
    # An exclusion can remove a whole group, so rows are matched by their labels.
    keys = list(table.columns[: table.columns.get_loc("estimate")])
    before = table[keys].merge(original[[*keys, "estimate"]], how="left")["estimate"]
    table = table.rename(columns={name: f"{name}_" for name in (*facts, "relative")})
    table.insert(table.columns.get_loc("upper") + 1, "relative", table["estimate"] / before)
    return pd.concat([pd.DataFrame(facts, index=table.index), table], axis=1)
