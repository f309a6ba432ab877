"""`fit_each`: a least-squares demand curve for each series."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
lazy from matplotlib.figure import Figure

from smdemand.consumption.each.decay_estimates import DecayEstimates
from smdemand.consumption.each.estimates import Estimates
from smdemand.consumption.each.figure import plot_series
from smdemand.consumption.each.panels import Points
from smdemand.consumption.each.sharing import SharingTest, nested_test, sharing_test
from smdemand.consumption.each.tabulation import tabulate
from smdemand.core.design import amounts
from smdemand.core.variables import as_frame, clean_column, group_index
from smdemand.curves.catalogue import (
    CROSS_PRICE,
    OWN_PRICE,
    cross_price_curve,
    own_price_curve,
    plain_equation,
)
from smdemand.curves.curve import Curve
from smdemand.curves.decay import DecayCurve
from smdemand.curves.equations import k_from_range
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, keep_freed_memory
from smdemand.survey.series import Answers


class SeriesFits:
    """What `fit_each` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each series. See `fit_each` for its columns.
    equation : Curve
        The curve that was fitted.
    k : float
        The k of all the series: fixed, by range or shared. NaN if there is no such k.
    ssr, df_resid : float
        The sum of squares and its degrees of freedom, over all the series that have one.
    """

    def __init__(
        self, estimates: Estimates, table: pd.DataFrame, rows: _Rows, sides: tuple[str, str], k: Any
    ) -> None:
        self.table, self.equation, self.df_resid = table, estimates.curve, estimates.df_resid
        self._estimates, self._rows, self._sides, self._index = estimates, rows, sides, table.index
        self._k_origin = {"range": "by range", "shared": "shared"}.get(k, "fixed")
        has_one_k = self.equation.has_k and k != "fit"
        self.k = float(table["k"].iloc[0]) if has_one_k else np.nan
        self.ssr = float(np.nansum(estimates.ssr)) / self.equation.squared_unit

    @property
    def fittedvalues(self) -> pd.Series:
        """The curve at each answer that was fitted, or at each mean."""
        values = self._curve(self._rows.series, self._rows.price)
        return pd.Series(values, index=self._rows.index, name="curve")

    @property
    def resid(self) -> pd.Series:
        """Consumption less `fittedvalues`."""
        return (self._rows.y - self.fittedvalues).rename("resid")

    def predict(self, new: Any) -> pd.Series | pd.DataFrame:
        """Consumption on the fitted curves.

        Parameters
        ----------
        new : DataFrame, or prices
            Rows with the price and the columns of `by`, which give a value each; or bare prices,
            which give a table of series by prices.

        Returns
        -------
        Series or DataFrame
            The values on the curves.

        Examples
        --------
        >>> import smdemand as smd
        >>> fits = smd.fit_each("y ~ price", smd.datasets.load("alcohol"), by="id", k=2)
        >>> fits.predict([1, 5]).shape
        (300, 2)
        """
        if not isinstance(new, dict) and not hasattr(new, "columns"):
            price = amounts("price", pd.DataFrame({"price": np.atleast_1d(new)}), {})
            values = self._curve(np.arange(len(self._index))[:, None], price)
            return pd.DataFrame(values, self._index, pd.Index(price, name=self._sides[1]))
        frame = as_frame("new", new)
        price = amounts(self._sides[1], frame, capture_context(1) or {})
        return pd.Series(self._curve(self._series_of(frame), price), frame.index, name="curve")

    def plot(
        self,
        series: Any = None,
        *,
        log_price: bool = True,
        log_consumption: bool = True,
        ax: Any = None,
    ) -> Figure:
        """Draw each series' curve over its points, in a panel that shows its parameters.

        Parameters
        ----------
        series : list, optional
            Labels from the index of `table`, 100 at most. By default the first 12, or all of them
            if `ax` is a single Axes.
        log_price, log_consumption : bool
            Whether the axis is logarithmic. Zero keeps a place on it.
        ax : Axes or list of Axes, optional
            Where to draw. Given a single Axes, the curves are drawn together, without the points.

        Returns
        -------
        Figure
            The matplotlib figure.

        Examples
        --------
        >>> import smdemand as smd
        >>> fits = smd.fit_each("y ~ price", smd.datasets.load("alcohol"), by="id", k=2)
        >>> [ax.get_title("left") for ax in fits.plot([3, 17]).axes]
        ['id 3', 'id 17']
        """
        return plot_series(self, series, ax, log_price, log_consumption)

    def f_test(self, shared: str | Sequence[str] | None = None) -> SharingTest:
        """The extra-sum-of-squares F test that the series share some parameters.

        The test takes every fitted point as independent, so on pooled answers from the same people
        its p-value is too small.

        Parameters
        ----------
        shared : str or list of str, optional
            "alpha" (the default), "q0", or both, which makes the null one curve for all. With a
            fixed Q0, "alpha" is that null too. Cross-price curves are tested against one curve.

        Returns
        -------
        SharingTest
            The test, with the shared estimates.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol")
        >>> smd.fit_each("y ~ price", data, by="group", means=True, k=2).f_test("alpha").df_num
        1
        """
        return sharing_test(self._estimates, shared, self._index)

    def compare_f_test(self, restricted: SeriesFits) -> tuple[float, float, int]:
        """The extra-sum-of-squares F test against fits that fix Q0 or k, or share k.

        Parameters
        ----------
        restricted : SeriesFits
            Fits of the same equation to the same series, with fewer parameters.

        Returns
        -------
        fvalue : float
            The F statistic, over the series that both could fit.
        pvalue : float
            Its p-value.
        df_diff : int
            The number of restrictions.

        Examples
        --------
        >>> import smdemand as smd
        >>> data, options = smd.datasets.load("alcohol"), {"by": "group", "means": True, "k": 2}
        >>> free = smd.fit_each("y ~ price", data, **options)
        >>> free.compare_f_test(smd.fit_each("y ~ price", data, q0=8, **options))[2]
        2
        """
        if not isinstance(restricted, SeriesFits):
            raise TypeError(
                f"restricted must be what fit_each returns, not {checks.described(restricted)}"
            )
        ours, theirs = ((f._rows.series, f._rows.price, f._rows.y) for f in (self, restricted))
        if not all(map(np.array_equal, ours, theirs, strict=True)):
            raise ValueError(
                "restricted was fitted to other points. Give both the same data, by and means."
            )
        return nested_test(self._estimates, restricted._estimates)

    def __repr__(self) -> str:
        k = "" if np.isnan(self.k) else f", k = {self.k:.6g} ({self._k_origin})"
        k += "" if self._estimates.q0 is None else f", Q0 = {self._estimates.q0:g} (fixed)"
        k += "" if self.equation.falls else " (cross-price)"
        counts = ", ".join(f"{n:,} {name}" for name, n in self.table.status.value_counts().items())
        heading = f"Least-squares fits of {len(self.table):,} series: {self.equation.name}{k}"
        if "n_dropped" in self.table:
            counts += f"; {self.table['n_dropped'].sum():,} zeros left out"
        parts = [part.name for part in self.equation.parts]
        shown = self.table.filter([*parts, "pmax", "omax", "ssr", "r_squared", "status"])
        return f"{heading}\n{counts}\n{shown}"

    def _curve(self, series: Array, price: Array) -> Array:
        if self.equation.needs_positive_price and (price == 0).any():
            raise ValueError(
                f"equation={self.equation.name!r} is not defined at price 0. Use a positive price."
            )
        with np.errstate(all="ignore"):
            return self.equation.scale.inverse(self._estimates.heights(series, price))

    def _series_of(self, frame: pd.DataFrame) -> Array:
        by = [str(name) for name in self._index.names if name is not None]
        if not by:
            return np.zeros(len(frame), dtype=np.intp)
        if absent := [name for name in by if name not in frame.columns]:
            raise ValueError(f"The new data need a column {absent[0]!r}, which marks the series.")
        keys = pd.DataFrame({name: clean_column(name, frame[name]).array for name in by})
        asked = group_index(keys, by, np.arange(len(keys)))
        series = self._index.get_indexer(asked)
        if (series < 0).any():
            raise ValueError(
                f"The series {checks.listing(asked[series < 0][:1])} was not fitted. "
                f"Choose from {checks.listing(self._index)}."
            )
        return series


class _Rows:
    """The answers to fit, or their means; and each series' count of the zeros left out."""

    def __init__(self, answers: Answers, *, means: bool, drop_zeros: bool) -> None:
        given = ~np.isnan(answers.y)
        self.series, self.price, self.y = answers.codes, answers.price, answers.y
        self.index = answers.source.index
        self._keep(given)
        if means:
            points = Points.of(self.series, self.price, self.y)
            self.series, self.price, self.y = points.series, points.price, points.mean
            labels = answers.index[self.series]
            levels = [labels.get_level_values(name) for name in labels.names if name is not None]
            price = pd.Index(self.price, name=answers.sides[1])
            self.index = pd.MultiIndex.from_arrays([*levels, price]) if levels else price
        self.dropped = None
        if drop_zeros:
            self.dropped = np.bincount(self.series[self.y == 0], minlength=len(answers.index))
            self._keep(self.y > 0)

    def _keep(self, rows: Array) -> None:
        if not rows.all():
            self.series, self.price, self.y = self.series[rows], self.price[rows], self.y[rows]
            self.index = self.index[rows]


def fit_each(
    formula: str,
    data: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    equation: Any = "exponentiated",
    k: str | float | None = None,
    q0: float | None = None,
    cross_price: bool = False,
    log_price: bool = False,
    means: bool = False,
    drop_zeros: bool = False,
) -> SeriesFits:
    """Fit a demand curve, or a cross-price curve, to each series, by least squares.

    Parameters
    ----------
    formula : str
        Consumption and price, as in ``"y ~ price"``.
    data : DataFrame, optional
        Long data, in any order. Missing answers are left out.
    by : str or list of str, optional
        The columns that mark a series. A price may repeat within one, so ``by="group"`` pools each
        group's answers. Without `by` the data are one series.
    equation : str or function
        "exponentiated", "exponential", "simplified", "zhao", "weibull", "ihs", "zben" or "linear";
        or a function, as in `demand`, whose further arguments are estimated for each series.
    k : {"range", "shared", "fit"} or float, optional
        One k from the range of the price means (the default); one estimated for all the series;
        one estimated for each; or a fixed value, which may be infinite.
    q0 : float, optional
        Hold every series' Q0 at this amount, such as 100 in a task that asks for a percentage.
    cross_price : bool
        The price is another good's, and `equation` is one of those of `cross_price`:
        "exponentiated", "exponential", "additive" or "linear". "additive" implies it.
    log_price : bool
        Put the linear cross-price equation on lg P.
    means : bool
        Fit each series' mean consumption at each price, rather than its answers.
    drop_zeros : bool
        Leave out the zeros, which an equation on the log scale cannot fit.

    Returns
    -------
    SeriesFits
        Its `table` has a row for each series, indexed by `by`.

        ==================================  ======================================================
        ``q0``, ``alpha``, ``k`` or ``b``   The estimates; ``q0_se`` and so on are their errors.
        ``alpha_star``, ``ev``, ``pmax``,   The curve's measures.
        ``omax``, ``qmax``
        ``ssr``, ``r_squared``              On the equation's own scale: lg Q for "exponential".
        ``n``, ``n_dropped``                The points fitted, and the zeros left out.
        ``status``                          "converged", "flat", "step", "unbounded", "all zero",
                                            "too few prices" or "not converged".
        ``note``                            What the status means, or why a measure is NaN.
        ==================================  ======================================================

        A cross-price fit has its own parameters, such as ``qalone``, ``interaction`` and ``beta``,
        in place of the first two rows.

    References
    ----------
    Hursh, S. R. and Silberberg, A. (2008). Economic demand and essential value. *Psychological
    Review*, 115, 186-198.

    Koffarnus, M. N., Franck, C. T., Stein, J. S. and Bickel, W. K. (2015). A modified exponential
    behavioral economic demand model to better describe consumption data. *Experimental and Clinical
    Psychopharmacology*, 23, 504-512.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("alcohol")
    >>> len(smd.fit_each("y ~ price", data, by="id", k=2).table)
    300
    """
    curve = _chosen_curve(equation, checks.flag("cross_price", cross_price), log_price)
    k, q0 = _checked_k(curve, k), _checked_q0(curve, q0)
    means, drop_zeros = checks.flag("means", means), checks.flag("drop_zeros", drop_zeros)
    answers = Answers.gather(formula, data, {"by": by}, capture_context(1))
    given = ~np.isnan(answers.y)
    held = (
        k_from_range(answers.price[given], answers.y[given])
        if k == "range" and answers.y[given].any()
        else k
    )
    if curve.has_k:
        curve = curve.with_k(None if isinstance(held, str) else held)
    return fit_curve(curve, answers, k=k, q0=q0, means=means, drop_zeros=drop_zeros)


def fit_curve(
    curve: Curve,
    answers: Answers,
    *,
    k: Any = None,
    q0: float | None = None,
    means: bool = False,
    drop_zeros: bool = False,
) -> SeriesFits:
    """`fit_each`, for a curve that already holds any fixed k."""
    rows = _Rows(answers, means=means, drop_zeros=drop_zeros)
    _check_rows(curve, rows, answers.sides)
    points = Points.of(rows.series, rows.price, curve.scale.of(rows.y))
    keep_freed_memory()
    special = isinstance(curve, DecayCurve) and all(each.link != "log" for each in curve.shapes)
    kind: Any = DecayEstimates if special else Estimates
    estimates = kind(curve, points, len(answers.index), k == "shared", q0)
    table = tabulate(estimates, rows.dropped).set_axis(answers.index)
    return SeriesFits(estimates, table, rows, answers.sides, k)


def _chosen_curve(equation: Any, cross_price: bool, log_price: bool) -> Any:
    if cross_price or (isinstance(equation, str) and equation in CROSS_PRICE.keys() - OWN_PRICE):
        return cross_price_curve(equation, models_zeros=False, log_price=log_price)
    if checks.flag("log_price", log_price):
        raise ValueError(
            "log_price=True is for the linear cross-price equation. Add cross_price=True, or leave "
            "it out."
        )
    return own_price_curve(plain_equation(equation), models_zeros=False)


def _checked_q0(curve: Curve, q0: Any) -> float | None:
    if q0 is not None and (curve.needs_positive_price or not curve.falls):
        kind = f"equation={curve.name!r}" if curve.falls else "A cross-price equation"
        raise ValueError(f"{kind} has no Q0, so leave out q0={q0!r}.")
    return None if q0 is None else checks.number("q0", q0, above=0, below=1e15)


def _checked_k(curve: Curve, k: Any) -> str | float:
    if not curve.has_k:
        if k is not None:
            raise ValueError(f"equation={curve.name!r} has no k, so leave out k={k!r}.")
        return "fit"
    if k is None or isinstance(k, str):
        return checks.one_of("k", "range" if k is None else k, ["range", "shared", "fit"])
    infinite = isinstance(k, float) and k == np.inf
    return np.inf if infinite else checks.number("k", k, above=0, below=1e5)


def _check_rows(curve: Curve, rows: _Rows, sides: tuple[str, str]) -> None:
    if not rows.y.any():
        raise ValueError(
            f"Every value of {sides[0]!r} is zero, so there is no curve to fit. Check the column."
        )
    curve.check_domain(rows.price, sides[1], rows.index)
    if curve.scale.is_log and not rows.y.all():
        raise ValueError(
            f"equation={curve.name!r} works on the log of {sides[0]!r}, which has "
            f"{(rows.y == 0).sum():,} zeros. Pass drop_zeros=True to leave them out, or "
            "equation='exponentiated' to fit them as they are."
        )
