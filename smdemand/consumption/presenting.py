"""A demand or cross-price fit as a reader sees it: its report, figures and diagnostics."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from smdemand.consumption.diagnostics.estimation_checks import diagnose
from smdemand.consumption.figures.plotting import plot
from smdemand.consumption.measures.agreement import agreement_table
from smdemand.consumption.text.group_table import group_table
from smdemand.consumption.text.methods import describe
from smdemand.consumption.text.report import ConsumptionReport
from smdemand.mixed.residuals import residuals
from smdemand.mixed.results import MixedResults
from smdemand.report.checkup import Checkup
from smdemand.report.labels import METRIC_NAMES
from smdemand.report.layouts import Table
from smdemand.report.tables import checked_digits, finished


class Presenting(MixedResults):
    """The methods of `ConsumptionResults` that show it, check it and write it up."""

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        by: str | Sequence[str] | None = None,
        variables: str | Sequence[str] | None = None,
        title: str | None = None,
        subject: str | None = None,
        digits: int = 2,
        alpha: float = 0.05,
    ) -> None:
        """Write a report for co-authors: a Word document, a workbook or a PDF supplement.

        Parameters
        ----------
        path : str or Path
            The suffix sets what is written, and a file of that name is replaced. ".docx" has the
            methods, the tables, the main figure and the references, and needs the package
            python-docx. ".xlsx" has the tables as numbers, with each subject's metrics. ".pdf" has
            every subject's curve over their answers, or the main figure if the fit is pooled.
        by : str or list of str, optional
            The factors whose groups are compared, each in tables of its own. The first also
            divides the table of the sample and the figure. By default, the model's factors.
        variables : str or list of str, optional
            The columns that describe the sample, as in `table_one`.
        title : str, optional
            The title of the report.
        subject : str, optional
            What to call a subject, as in `methods`.
        digits : int
            The number of decimals in the tables of estimates.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> res.report("report.xlsx")
        >>> import pandas as pd
        >>> pd.ExcelFile("report.xlsx").sheet_names[:2]
        ['Sample', 'Metrics, by group']
        """
        ConsumptionReport(self, by, variables, title, subject, digits, alpha).write(path)

    def group_table(
        self,
        by: str,
        *,
        metrics: str | Sequence[str] | None = None,
        level: str = "typical",
        reference: Any = None,
        adjust: str | None = "holm",
        at: Mapping[str, Any] | None = None,
        weights: str = "proportional",
        calibrate: bool = True,
        alpha: float = 0.05,
        digits: int = 2,
        rename: Mapping[str, str] | None = None,
        title: str = "",
        notes: str | Sequence[str] | None = None,
    ) -> Table:
        """Tabulate the metrics with the groups as columns, then their ratio and its p-value.

        Parameters
        ----------
        by : str
            The factor whose levels are the groups.
        metrics : str or list of str, optional
            The rows. By default, the metrics that papers usually report.
        level : {"typical", "population"}
            The curve with random effects at zero, or the mean curve.
        reference : object, optional
            The group that the others are compared with. By default, the first.
        adjust : {"holm", "fdr", "bonferroni", "none"}
            The adjustment of p-values over one metric's comparisons, with three or more groups.
        at : dict, optional
            One value for any other covariate, or the values of `by` to compare.
        weights : {"proportional", "equal"}
            As in `metrics`.
        calibrate : bool
            As in `metrics`.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.
        digits : int
            The number of decimals. A small value gets as many more as show two figures.
        rename : dict, optional
            New labels for rows and columns. A key is the printed label, or a metric's name.
        title : str
            The caption of the table.
        notes : str or list of str, optional
            Sentences to add below the table.

        Returns
        -------
        Table
            With two groups, the ratio and p are the last columns. With more, they are further rows
            under the same columns. `values` has the rows of `metrics` and of `contrast`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> list(res.group_table("group").as_frame().columns)
        ['heavy', 'light', 'Ratio', 'p']
        """
        made = group_table(
            self,
            by,
            metrics=metrics,
            reference=reference,
            adjust=adjust,
            at=at,
            digits=checked_digits(digits),
            level=level,
            weights=weights,
            calibrate=calibrate,
            alpha=alpha,
        )
        printed = {name: METRIC_NAMES.get(name, name) for name in made.values["metric"]}
        return finished(made, rename, title, notes, printed)

    def methods(self, *, subject: str | None = None) -> str:
        """Write a methods paragraph, with all that a reader needs to repeat this fit.

        Parameters
        ----------
        subject : str, optional
            What to call a subject. It is "participant", unless the id column has a name such as
            "monkey" or "rat".

        Returns
        -------
        str
            The model, the data, the definitions of the metrics, the estimation and the software.
            It ends with the call that repeats the fit.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> "from 40 smokers" in res.methods(subject="smoker")
        True
        """
        return str(describe(self, subject))

    def plot(self, kind: str = "demand", *, ax: Any = None, **options: Any) -> Figure:
        """Draw the fit.

        Parameters
        ----------
        kind : str
            "demand", "expenditure", "elasticity" and "prob_zero" are curves by group, with bands.
            "contrasts" is a forest plot of the ratios between groups. "subjects" has a panel for
            each subject, and "parameters" shows how their metrics vary. "shrinkage" sets separate
            fits against the mixed model's. "random_effects", "residuals", "qq" and "zeros" are
            diagnostics.
        ax : Axes or list of Axes, optional
            Where to draw, with one for each panel. By default, on a new figure.
        **options
            The options below, each of which belongs to some of the kinds.

        Returns
        -------
        Figure
            The matplotlib figure.

        Other Parameters
        ----------------
        by, at, weights, level : object
            For curves by group, as in `metrics`. `by` is by default the model's factors, and
            `level` is "population" where that exists.
        panels : bool or str, optional
            For curves by group: whether each group has a panel, or the factor whose levels do. By
            default there are panels if there are more than four groups.
        which : {"mean", "curve", "mean_positive"}, optional
            For "demand": what to draw, as in `predict`.
        data : {"all", "average", "none"}
            For curves by group: the answers and their average at each price, or less.
        alpha : float or None
            The significance level of bands and intervals. None draws curves with no bands.
        log_price, log_consumption : bool
            Whether the axis is logarithmic. Zero keeps a place on it.
        term, reference, adjust, scale : object
            For "contrasts", as in `contrast`. The term is by default the model's first factor. If
            it has more than three levels, each is compared with the first.
        subjects : list, optional
            For "subjects": their labels. By default the first 12, or all of them on one `ax`.
        metrics : str or list of str, optional
            For "contrasts", "parameters" and "shrinkage": a panel for each.
        against : {"price", "fitted"}
            For "residuals": what goes on the horizontal axis.
        seed : int, optional
            For the diagnostics' random draws; 0 by default.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> res.plot("contrasts", metrics="q0").axes[0].get_xlabel()
        'Ratio'
        """
        return plot(self, kind, ax, options)

    def observed_vs_fitted(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """The observed mean and share of zeros at each price, beside the model's own.

        Parameters
        ----------
        by : str or list of str, optional
            Covariates whose values form the groups.

        Returns
        -------
        DataFrame
            A row for each group and `price`, with the number of subjects `n`, then
            `observed_mean`, its `mean_std_err` and `fitted_mean`, and the same for `prob_zero`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> int(res.observed_vs_fitted()["n"].max())
        40
        """
        return agreement_table(self, by)

    def quantile_residuals(self, *, seed: int | None = 0) -> pd.Series:
        """Residuals that are standard normal if the model is right, for zeros and caps too.

        Each subject's effects are one draw from their posterior, and a censored answer or a zero
        gets a random place within its probability.

        Parameters
        ----------
        seed : int, optional
            The seed of those draws.

        Returns
        -------
        Series
            A residual for each fitted row.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> len(res.quantile_residuals()) == res.nobs
        True
        """
        return residuals(self, seed)["residual"]

    def check(self, *, seed: int | None = 0) -> Checkup:
        """What is wrong with this fit, in plain words, and what to try.

        Parameters
        ----------
        seed : int, optional
            The seed of the draws behind the residuals and the simulated zeros.

        Returns
        -------
        Checkup
            The findings, worst first.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> "convergence" in res.check()
        False
        """
        return diagnose(self, seed)
