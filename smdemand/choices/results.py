"""`ChoiceResults`: a fitted choice model and what can be asked of it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from smdemand.choices.diagnostics.checks import diagnose
from smdemand.choices.figures.plotting import plot
from smdemand.choices.figures.wtp_plot import plot_wtp
from smdemand.choices.measures.calibration import Calibrated
from smdemand.choices.measures.class_summary import CLASS_SUMMARY_SCHEMA
from smdemand.choices.measures.fit_statistics import fit_statistics
from smdemand.choices.measures.forecasts import Forecasts
from smdemand.choices.measures.probabilities import Predictor
from smdemand.choices.measures.restrictions import bounded_constraints
from smdemand.choices.preferences import Preferences
from smdemand.choices.text import facts
from smdemand.choices.text.methods import describe
from smdemand.choices.text.names import parameter_names, terms_of
from smdemand.choices.text.report import ChoiceReport
from smdemand.core.hypotheses import Incomparable
from smdemand.core.model import Model
from smdemand.core.prediction import Prediction
from smdemand.core.results import Results
from smdemand.numerics import checks, parallel
from smdemand.numerics.arrays import Array
from smdemand.report.axes import given_axes
from smdemand.report.checkup import Checkup
from smdemand.report.columns import Column, plain_column

_REFIT_STARTS = 9  # A refit of latent classes starts from these estimates, and from eight others.


class ChoiceResults(Preferences, Forecasts):
    """A fitted choice model. `nobs` counts tasks, and `n_groups` people."""

    title = "Choice Model Results"

    @property
    def llnull(self) -> float:
        """The log-likelihood of equal shares, with each indicator at its overall distribution."""
        return self._problem.sample.null

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared, against `llnull`."""
        return 1 - self.llf / self.llnull

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Its n counts tasks, or with latent classes people."""
        n = self.n_groups if self._problem.spec.classes else self.nobs
        return float(-2 * self.llf + np.log(n) * self.df_modelwc)

    # Predictions

    def _predictor(self, level: str) -> Predictor:
        return Predictor(self._problem, self._theta, level)

    @cached_property
    def _fitted(self) -> pd.Series:
        return self.predict()

    @property
    def fittedvalues(self) -> pd.Series:
        """Each fitted row's probability of being chosen, averaged over tastes."""
        return self._fitted.copy()

    @property
    def resid(self) -> pd.Series:
        """The 0/1 choice, or for ranks the first choice, less `fittedvalues`."""
        return (-self._fitted + self.model.endog).rename("resid")

    def predict(self, new: Any = None, *, level: str = "population", exog: Any = None) -> pd.Series:
        """Each row's probability of being chosen.

        Parameters
        ----------
        new : DataFrame, optional
            Long data, with no need of choices or indicators. By default, the fitted data.
        level : {"population", "typical", "subject"}
            Averaged over the tastes of people with these covariates; with every random part at
            zero; or given each person's choices and indicators in the fitted data.
        exog : DataFrame, optional
            Another name for `new`, as in statsmodels.

        Returns
        -------
        Series
            A probability for each row.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> round(float(res.predict().sum())) == res.nobs
        True
        """
        return self._predictor(level).predict(new if exog is None else exog)

    def get_prediction(
        self, new: Any = None, *, level: str = "population", exog: Any = None
    ) -> Prediction:
        """Give each row's probability of being chosen, with its standard error and interval.

        Parameters
        ----------
        new : DataFrame, optional
            Long data, with no need of choices or indicators. By default, the fitted data.
        level : {"population", "typical", "subject"}
            As in `predict`.
        exog : DataFrame, optional
            Another name for `new`, as in statsmodels.

        Returns
        -------
        Prediction
            Its `summary_frame` has a row for each row of the data.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> len(res.get_prediction().summary_frame()) == len(data)
        True
        """
        sets = self._problem.choice_sets(new if exog is None else exog)
        predictor = self._predictor(level)
        std_err, df = np.empty((2, len(sets.task)))

        def keep(rows: Array, values: Array) -> None:
            std_err[rows], df[rows] = self._standard_errors(values[:, 1:])

        predictor.each(keep, sets, predictor.tasks(sets), gradient=True)
        description = f"probability ({level})"
        return Prediction(
            predictor.rows(sets), std_err, df, sets.frame.index, "probability", description
        )

    def calibrate(self, targets: Any, *, new: Any = None, alt: str | None = None) -> Calibrated:
        """Shift the alternatives' constants until the model gives these market shares.

        Parameters
        ----------
        targets : dict or Series
            Each alternative's share. Leave out the opt-out to keep its share as it is; the
            products then divide the rest in proportion to their targets.
        new : DataFrame, optional
            The market that has these shares. By default, the fitted data.
        alt : str, optional
            The column that holds the targets' labels. By default, the model's.

        Returns
        -------
        Calibrated
            It has `shifts`, `predict`, `shares`, `share_changes` and `elasticities`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> market = res.calibrate({"cigarette": 0.8, "ecigarette": 0.2}, alt="product")
        >>> bool(market.shifts["cigarette"] > market.shifts["ecigarette"])
        True
        """
        return Calibrated(self, self._theta, targets, new, alt)

    def simulate(self, new: Any = None, *, seed: int | None = None) -> pd.DataFrame:
        """Draw new choices and indicators from the fit.

        Parameters
        ----------
        new : DataFrame, optional
            Long data, with no need of choices or indicators. By default, the fitted data.
        seed : int, optional
            The seed of the draws.

        Returns
        -------
        DataFrame
            The same rows, with the simulated choices and indicators.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> int(res.simulate(seed=1)["chosen"].sum()) == res.nobs
        True
        """
        return self.model.simulate(self.estimate.params, new, seed=seed)

    # Figures and reports

    def plot(self, kind: str = "weights", *, ax: Any = None, **options: Any) -> Figure:
        """Draw the fit.

        Parameters
        ----------
        kind : {"weights", "wtp", "importance", "classes"}
            The utility of each level of each attribute; willingness to pay; relative importance;
            or what matters to each latent class, and who is in it. Each class has its own colour.
        ax : Axes, or a list with one for each panel, optional
            Where to draw. By default, on a new figure.
        **options
            Those of `wtp` or of `importance`. "weights" takes `groups`, `at` and `alpha`, and
            "classes" also takes the `variables` of `class_profiles`. `alpha` is the significance
            level.

        Returns
        -------
        Figure
            A value that has no bounded interval is not drawn.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + flavour + price", data, **keys).fit()
        >>> res.plot("wtp").axes[0].get_xlabel()
        'Willingness to pay, in units of price, with 95% interval'
        """
        return plot(self, kind, given_axes(ax), options)

    def check(self, *, price: str | None = None) -> Checkup:
        """What is wrong with this fit, in plain words, and what to try.

        Parameters
        ----------
        price : str, optional
            The column of prices. By default it is that of `wtp_space`, or "price" or "cost".

        Returns
        -------
        Checkup
            The findings, worst first.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> "dependence" in smd.choice("chosen ~ product + price", data, **keys).fit().check()
        True
        """
        return diagnose(self, price)

    def methods(self) -> str:
        """A paragraph for a paper, with all that a reader needs to repeat this fit.

        Returns
        -------
        str
            The model, the estimation, the software and the call.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> smd.choice("chosen ~ product + price", data, **keys).fit().methods()[:55]
        'The answers to 2,400 choice tasks from 200 participants'
        """
        return str(describe(self))

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        price: str | None = None,
        by: str | None = None,
        variables: str | Sequence[str] | None = None,
        title: str | None = None,
        digits: int = 2,
        alpha: float = 0.05,
    ) -> None:
        """Write a report for co-authors: a Word document, a workbook or a PDF supplement.

        Parameters
        ----------
        path : str or Path
            The suffix sets what is written, and a file of that name is replaced. ".docx" has the
            methods, the tables, the preference weights and the references, and needs the package
            python-docx. ".xlsx" has the tables as numbers, and ".pdf" has the preference weights.
            If tastes vary between people, both of those also have each person's coefficients.
        price : str, optional
            The column of prices, for the table of willingness to pay. By default it is that of
            `wtp_space`, or "price" or "cost". Without one, that table is left out.
        by : str, optional
            The column whose groups divide the table of the sample.
        variables : str or list of str, optional
            The columns that describe the sample, as in `table_one`.
        title : str, optional
            The title of the report.
        digits : int
            The number of decimals in the tables of estimates.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> res.report("report.xlsx")
        >>> import pandas as pd
        >>> pd.ExcelFile("report.xlsx").sheet_names
        ['Sample', 'Parameters', 'Willingness to pay', 'Importance', 'Methods']
        """
        ChoiceReport(self, price, by, variables, title, digits, alpha).write(path)

    def plot_wtp(
        self,
        latent: str | None = None,
        *,
        price: str | None = None,
        attributes: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        seed: int | None = 0,
        ax: Any = None,
    ) -> Figure:
        """Plot willingness to pay against a latent variable, by default the first.

        Points are people drawn from the random coefficients.

        Parameters
        ----------
        latent : str, optional
            The latent variable on the horizontal axis.
        price : str, optional
            The column of prices, as in `wtp`.
        attributes : str or list of str, optional
            The rows of `wtp` that get a panel. By default, those that the latent variable moves.
        at : dict, optional
            One value for any other variable.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.
        seed : int, optional
            The seed of the simulated people.
        ax : Axes or list of Axes, optional
            Where to draw, with one for each panel. By default, on a new figure.

        Returns
        -------
        Figure
            The matplotlib figure.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> keys |= {"latent": {"habit": "~ 1"}}
        >>> keys |= {"indicators": {"habit": {"daily": "binary", "craving": "continuous"}}}
        >>> res = smd.choice("chosen ~ product + product:habit + price", data, **keys).fit()
        >>> res.plot_wtp().axes[0].get_xlabel()
        'habit'
        """
        rng = np.random.default_rng(parallel.check_seed(seed))
        names = checks.names("attributes", attributes)
        return plot_wtp(self, latent, price, names, at, alpha, rng, given_axes(ax))

    def fit_statistics(self) -> pd.DataFrame:
        """Log-likelihoods and measures of fit, for the whole model and for its choices alone.

        `ll_zero` has equal shares, and `ll_shares` a constant for each alternative (NaN if the
        model has no `alt`). In the whole model, both add each indicator's overall distribution.

        Returns
        -------
        DataFrame
            A row for each statistic, and the columns `model` and `choices`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> bool(res.fit_statistics().loc["llf", "model"] == res.llf)
        True
        """
        return fit_statistics(self)

    # For the base class

    def _facts(self) -> list[tuple[str, str]]:
        return facts.facts(self)

    def _table_column(self, fits: Sequence[Results], alpha: float) -> Column:
        return plain_column(self, alpha, terms_of(self), parameter_names(self))

    def _notes(self) -> list[str]:
        return facts.notes(self) + super()._notes()

    def _refit_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "seed": self._problem.rule.seed,
            "use_t": self.use_t,
            "n_jobs": 1,
        }
        options |= {"constraints": self.estimate.held, "progress": False}
        if self._problem.spec.classes:
            options |= dict.fromkeys(["start_params", "match_classes"], self.params)
            options["starts"] = _REFIT_STARTS
        return options

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        state = super()._state(with_data=with_data)
        if self._problem.spec.classes:
            state["class_summary"] = CLASS_SUMMARY_SCHEMA.dump(self._class_summary)
        return state

    @classmethod
    def _from_state(cls, model: Model, state: Mapping[str, Any]) -> Results:
        results = super()._from_state(model, state)
        if "class_summary" in state:
            results._class_summary = CLASS_SUMMARY_SCHEMA.load(state["class_summary"])
        return results

    def _why_not_comparable(self, other: Results) -> Incomparable | None:
        if not isinstance(other, ChoiceResults):
            return Incomparable("they are different kinds of model")
        return self._problem.sample.difference(other._problem.sample)

    def _bounded_constraints(self, restricted: Results) -> int:
        assert isinstance(restricted, ChoiceResults)
        if self._problem.spec.keys.weights and self.cov_type != "nonrobust":
            raise ValueError(
                "A likelihood-ratio test does not hold under sampling weights: use wald_test. If "
                "the weights are counts, fit with cov_type='nonrobust'."
            )
        lambdas = [
            parameter.name for parameter in self.model.parameters if parameter.kind == "fraction"
        ]
        ours, theirs = (
            sum(each.estimate.held.get(name) == 1 for name in lambdas)
            for each in (self, restricted)
        )
        return bounded_constraints(self._problem, restricted._problem) + theirs - ours
