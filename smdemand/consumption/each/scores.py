"""Amplitude and persistence, the two composite scores of a purchase task."""

import numpy as np
import pandas as pd

from smdemand.consumption.each.fits import SeriesFits
from smdemand.core.design import as_numbers
from smdemand.numerics import checks

_OBSERVED = ["intensity", "bp0", "bp1", "pmax", "omax", "max_price", "last_step"]
_LEAST_COMPONENTS = 2


def amplitude_persistence(observed: pd.DataFrame, fits: SeriesFits | pd.DataFrame) -> pd.DataFrame:
    """How much each person consumes, and how long that lasts as the price rises.

    Amplitude is the z-score of observed intensity. Persistence is the mean z-score of observed
    `bp0`, `pmax` and `omax`, and of 1 / alpha. Someone still buying at the highest price takes that
    price plus the last price step as `bp0`.

    Parameters
    ----------
    observed : DataFrame
        What `observed` returns.
    fits : SeriesFits or DataFrame
        What `fit_each` returns for the same series, or its `table`.

    Returns
    -------
    DataFrame
        A row for each series of `observed`: `amplitude`, `persistence`, the z-scores behind
        persistence, and `n_components`, how many of those four the series has. With fewer than
        two its persistence is NaN. Only a fit that converged gives an alpha.

    References
    ----------
    MacKillop, J., Murphy, J. G., Tidey, J. W., Kahler, C. W., Ray, L. A. and Bickel, W. K. (2009).
    Latent structure of facets of alcohol reinforcement from a behavioral economic demand curve.
    *Psychopharmacology*, 203, 33-40.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("alcohol")
    >>> fits = smd.fit_each("y ~ price", data, by="id", k=2)
    >>> scores = smd.amplitude_persistence(smd.observed("y ~ price", data, by="id"), fits)
    >>> scores[["amplitude", "persistence"]].shape
    (300, 2)
    """
    table = fits.table if isinstance(fits, SeriesFits) else fits
    _check("observed", observed, _OBSERVED, "observed")
    _check("fits", table, ["alpha", "status"], "fit_each")
    if table.index.nlevels > 1 and set(table.index.names) == set(observed.index.names):
        table = table.reorder_levels(observed.index.names)
    if table.index.names != observed.index.names or not observed.index.isin(table.index).all():
        absent = observed.index[~observed.index.isin(table.index)]
        example = f" There is no fit of {checks.listing(absent, 3)}." if len(absent) else ""
        raise ValueError(
            f"observed is by {checks.listing(observed.index.names)} and fits by "
            f"{checks.listing(table.index.names)}, and their series differ.{example} "
            "Give both the same data and the same by=."
        )
    table = table.reindex(observed.index)
    if "k" in table and table["k"].nunique() > 1:
        raise ValueError(
            "The fits differ in k, so their alphas are not on one scale. "
            "Use k='shared', k='range' or a number."
        )
    alpha = table["alpha"].where(table["status"] == "converged")
    still_buying = observed["bp1"] == observed["max_price"]
    bp0 = observed["bp0"].mask(still_buying, observed["max_price"] + observed["last_step"])
    parts = {"bp0": bp0, "pmax": observed["pmax"], "omax": observed["omax"], "inv_alpha": 1 / alpha}
    scores = pd.DataFrame({f"z_{name}": _z(name, part) for name, part in parts.items()})
    count = scores.count(axis=1)
    composites = {
        "amplitude": _z("intensity", observed["intensity"]),
        "persistence": scores.mean(axis=1).where(count >= _LEAST_COMPONENTS),
    }
    return pd.DataFrame(composites).join(scores).assign(n_components=count)


def _z(name: str, column: pd.Series) -> pd.Series:
    """Standard scores; 0 where nobody differs."""
    values = pd.Series(as_numbers(repr(name), column), column.index)
    varies = values.max() - values.min() > 1e-9 * values.abs().max()
    return (values - values.mean()) / (values.std() if varies else np.inf)


def _check(argument: str, table: object, columns: list[str], source: str) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"{argument} must be what smdemand.{source} returns, not a {type(table).__name__}."
        )
    if absent := [name for name in columns if name not in table.columns]:
        raise ValueError(
            f"{argument} has no column {absent[0]!r}. Pass what smdemand.{source} returns."
        )
    if len(table) < 2 or not table.index.is_unique:
        raise ValueError(
            f"{argument} needs at least two series, each in one row, to give z-scores. "
            f"Pass by= to {source}."
        )
