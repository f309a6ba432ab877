"""`compare`: information criteria and likelihood-ratio tests for fits of the same data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.eval_measures import aicc, bic

from smdemand.core.hypotheses import NotNested
from smdemand.core.results import Results
from smdemand.numerics import checks

MOST_FITS = 200


def compare(*results: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare fits by AIC, AICc and BIC, and test each against the largest one nested in it.

    Parameters
    ----------
    *results
        Two or more fits of the same rows, in any order; or one list of them; or one dict of them
        by name. Fits whose likelihoods are not of the same thing are refused.
    names : list of str, optional
        A name for each fit. By default, "model 1", "model 2" and so on.

    Returns
    -------
    DataFrame
        A row for each fit: `n_params`, `llf`, `aic`, `aicc`, `bic`, `delta_aic`, the Akaike
        `weight`, and the test: `against`, `statistic`, `df`, `pvalue`. The p-value allows for a
        variance or k on its boundary. `note` says so, or says why there is no test. If any fit has
        latent classes, the n of every AICc and BIC is the number of people, and there are the
        columns `classes`, `entropy` and `smallest_share`.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
    >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
    >>> models = [smd.choice("chosen ~ product + price", data, classes=k, **keys) for k in (1, 2)]
    >>> smd.compare([model.fit() for model in models]).bic.idxmin()
    'model 2'
    """
    fits = _named(results, names)
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if reason := first._why_not_comparable(fit):
            raise ValueError(f"{first_name!r} and {name!r} cannot be compared: {reason}")
    mixtures: list[Any] = [fit for fit in fits.values() if len(_class_shares(fit)) > 1]
    if len({fit.n_groups for fit in mixtures}) > 1:
        raise ValueError(
            "The fits with classes differ in their number of people. Give each one id=."
        )
    rows = [
        _criteria(fit, mixtures[0].n_groups if mixtures else fit.nobs)
        | (_classes(fit) if mixtures else {})
        | _test(fit, fits)
        for fit in fits.values()
    ]
    table = pd.DataFrame(rows, index=pd.Index(list(fits), name="model", tupleize_cols=False))
    # A fit that stopped short of its maximum has no AIC to rank by.
    aic = table["aic"].where(table["converged"])
    relative = np.exp((aic.min() - aic) / 2)
    table.insert(5, "delta_aic", aic - aic.min())
    table.insert(6, "weight", relative / relative.sum())
    return table


def _named(results: tuple[Any, ...], names: Sequence[str] | None) -> dict[Any, Results]:
    labels: list[Any] = checks.names("names", names)
    if len(results) == 1 and isinstance(results[0], Mapping):
        labels, results = labels or list(results[0]), tuple(results[0].values())
    elif len(results) == 1 and isinstance(results[0], list | tuple):
        results = tuple(results[0])
    for fit in results:
        if not isinstance(fit, Results):
            advice = " Call its fit() first." if hasattr(fit, "fit") else ""
            raise TypeError(
                f"compare takes fitted smdemand models, not a {type(fit).__name__}.{advice}"
            )
    if not 2 <= len(results) <= MOST_FITS:
        raise ValueError(f"compare takes from 2 to {MOST_FITS} fits, not {len(results)}.")
    labels = labels or [f"model {number}" for number in range(1, len(results) + 1)]
    if not len(labels) == len(set(labels)) == len(results):
        raise ValueError(
            f"names={labels!r} must have a different name for each of the {len(results)} fits."
        )
    return dict(zip(labels, results, strict=True))


def _criteria(fit: Results, n: int) -> dict[str, Any]:
    size = fit.df_modelwc
    return {
        "n_params": size,
        "llf": fit.llf,
        "aic": fit.aic,
        "aicc": aicc(fit.llf, n, size) if n > size + 1 else np.nan,
        "bic": bic(fit.llf, n, size),
        "converged": fit.converged,
    }


def _class_shares(fit: Results) -> Any:
    return getattr(fit, "class_shares", [1.0])


def _classes(fit: Any) -> dict[str, Any]:
    shares = _class_shares(fit)
    return {"classes": len(shares), "entropy": fit.entropy, "smallest_share": min(shares)}


def _test(fit: Results, fits: Mapping[Any, Results]) -> dict[str, Any]:
    untested = {"against": "", "statistic": np.nan, "df": np.nan, "pvalue": np.nan}
    if not fit.converged:
        return untested | {"note": "The fit did not converge."}
    smaller = [name for name, other in fits.items() if other.df_modelwc < fit.df_modelwc]
    if smaller and fit.cov_type == "cluster":
        note = "Clustered standard errors mean that the units are not independent: use wald_test."
        return untested | {"note": note}
    refusals = []
    for name in sorted(smaller, key=lambda name: (-fits[name].df_modelwc, -fits[name].llf)):
        try:
            statistic, pvalue, df = fit.compare_lr_test(fits[name])
        except ValueError as error:
            refusals.append(error.about(repr(name)) if isinstance(error, NotNested) else str(error))
            continue
        note = _boundary_note(fit._constraints_at_bound(fits[name]), df)
        return {"against": name, "statistic": statistic, "df": df, "pvalue": pvalue, "note": note}
    return untested | {"note": refusals[0] if refusals else ""}


def _boundary_note(on_boundary: int, df: int) -> str:
    if not on_boundary:
        return ""
    mixture = f"an equal mixture of chi-squares on {df - 1} and {df} df"
    if on_boundary == 1:
        return f"The null is on a boundary, so p is from {mixture}."
    return f"The null is on {on_boundary} boundaries, so p is an upper bound, from {mixture}."
