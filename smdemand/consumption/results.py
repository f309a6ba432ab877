"""The results of `demand` and `cross_price`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.consumption.measures.contrasts import contrast_table
from smdemand.consumption.measures.elasticities import elasticity_table
from smdemand.consumption.measures.forecasts import forecast_table
from smdemand.consumption.measures.kept import KEPT_SCHEMA, Kept
from smdemand.consumption.measures.metrics import metrics_table
from smdemand.consumption.outcomes.regression import regress
from smdemand.consumption.outcomes.results import OutcomeResults
from smdemand.consumption.presenting import Presenting
from smdemand.consumption.simulation.simulator import simulate
from smdemand.consumption.text.facts import facts
from smdemand.consumption.text.table_column import table_column
from smdemand.core.results import Results
from smdemand.mixed.profiles import profile_table
from smdemand.report.columns import Column


class ConsumptionResults(Presenting):
    """A fitted model of consumption against price, with all that statsmodels' results have."""

    def predict(
        self, new: Any = None, *, level: str | None = None, which: str = "mean", exog: Any = None
    ) -> pd.Series:
        """Predictions at the fitted rows, or at new ones.

        Parameters
        ----------
        new : DataFrame, dict or prices, optional
            New rows. One with a missing value gives NaN.
        level : {"subject", "typical", "population"}, optional
            With each subject's own effects (the default for the fitted rows), with the effects
            at zero, or averaged over them (the default for new rows).
        which : {"mean", "curve", "prob_zero", "mean_positive", "expenditure", "elasticity"}
            The mean answer, zeros included; the equation's curve; the chance of a zero; the mean
            given a purchase; price times the mean; or the elasticity of the curve, which at the
            population level is that of the mean.
        exog : DataFrame, optional
            Another name for `new`, as in statsmodels.

        Returns
        -------
        Series
            A value for each row.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> len(res.predict({"price": [1, 5], "group": ["light", "light"]}))
        2
        """
        return self._predict(new if exog is None else exog, level, which)

    def metrics(
        self,
        by: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: str = "typical",
        metrics: str | Sequence[str] | None = None,
        weights: str = "proportional",
        calibrate: bool = True,
        extrapolate: bool = False,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Q0, alpha, alpha_star, essential value, Pmax, Omax, Qmax and breakpoint, with intervals.

        A cross-price fit gives its own parameters instead, in their natural units.

        Parameters
        ----------
        by : str or list of str, optional
            Covariates whose values form the groups. A typical group averages over the other
            factors, with other numbers at their means. A population is the group's own people.
        at : dict, optional
            A value, or a list of values, for any covariate.
        level : {"typical", "population", "subject"}
            The curve with random effects at zero, the mean curve, or each subject's own.
        metrics : str or list of str, optional
            The metrics to give. A hurdle also has "pmax_expected" and "omax_expected".
        weights : {"proportional", "equal"}
            How the cells of other factors count: by their share of the subjects, or alike.
        calibrate : bool
            At the population level, correct the model's curve so that it passes through the
            observed means and shares of zeros. False gives the model alone.
        extrapolate : bool
            At the subject level, let Pmax lie beyond the prices that the subject was offered.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.

        Returns
        -------
        DataFrame
            A row for each group and metric: `metric`, `estimate`, `std_err`, `lower`, `upper`,
            `level`, the `reason` for any NaN, whether the row is `extrapolated` beyond the prices
            offered, and a `note` on whom it describes.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> res.metrics("group", metrics="pmax")[["group", "metric"]].to_numpy().tolist()
        [['heavy', 'pmax'], ['light', 'pmax']]
        """
        return metrics_table(
            self,
            by=by,
            at=at,
            level=level,
            metrics=metrics,
            weights=weights,
            calibrate=calibrate,
            extrapolate=extrapolate,
            alpha=alpha,
        )

    def contrast(
        self,
        term: str,
        *,
        metrics: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        adjust: str | None = "holm",
        at: Mapping[str, Any] | None = None,
        reference: Any = None,
        scale: str | None = None,
        level: str = "typical",
        weights: str = "proportional",
        calibrate: bool = True,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Pairwise ratios of metrics between a factor's levels, or the trend along a number.

        Parameters
        ----------
        term : str
            The covariate. A number's trend is the ratio for one unit more, at its mean or at the
            value in `at`. Two or more values in `at` are compared in pairs instead.
        metrics : str or list of str, optional
            The metrics to compare. By default, all of them.
        by : str or list of str, optional
            Other covariates, within whose values the comparisons are made.
        adjust : {"holm", "fdr", "tukey", "bonferroni", "none"}
            The adjustment, over the pairs of one metric in one group. Tukey's and Bonferroni's
            widen the intervals too.
        at : dict, optional
            A value, or a list of values, for any covariate.
        reference : object, optional
            Compare each level with this one only.
        scale : {"ratio", "difference"}, optional
            Ratios are tested on the log scale. They are the default, except for the parts of a
            cross-price curve that can be negative.
        level : {"typical", "population"}
            As in `metrics`.
        weights : {"proportional", "equal"}
            As in `metrics`.
        calibrate : bool
            As in `metrics`.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.

        Returns
        -------
        DataFrame
            A row for each group, metric and `contrast`: the marginal means `mean1` and `mean2`,
            `estimate`, `std_err`, `lower`, `upper`, `statistic`, `df`, `pvalue` and
            `pvalue_unadjusted`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> res.contrast("group", metrics="q0")["contrast"].tolist()
        ['light / heavy']
        """
        return contrast_table(
            self,
            term,
            metrics=metrics,
            by=by,
            adjust=adjust,
            at=at,
            reference=reference,
            scale=scale,
            level=level,
            weights=weights,
            calibrate=calibrate,
            alpha=alpha,
        )

    def forecast(
        self,
        price: Any,
        *,
        current: float | None = None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        level: str = "population",
        weights: str = "proportional",
        calibrate: bool = True,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The share who buy nothing, mean consumption and mean spending at new prices.

        A cross-price fit has no spending and no `share_stopping`, since its price is another
        good's.

        Parameters
        ----------
        price : float or list of float
            The new prices, in the units of the formula's right side.
        current : float, optional
            Today's price. It adds the changes and ratios from there, and `share_stopping`, the
            share of today's buyers who are lost.
        by : str or list of str, optional
            Covariates whose values form the groups.
        at : dict, optional
            A value, or a list of values, for any covariate.
        level : {"population", "typical", "subject"}
            As in `metrics`, but by default the population.
        weights : {"proportional", "equal"}
            As in `metrics`.
        calibrate : bool
            As in `metrics`.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.

        Returns
        -------
        DataFrame
            A row for each group, `price` and `metric`, with the columns of `metrics`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> res.forecast(5)["metric"].tolist()
        ['prob_zero', 'mean', 'expenditure']
        """
        return forecast_table(
            self,
            price,
            current=current,
            by=by,
            at=at,
            level=level,
            weights=weights,
            calibrate=calibrate,
            alpha=alpha,
        )

    def elasticities(
        self,
        by: str | Sequence[str] | None = None,
        *,
        prices: Sequence[float] | None = None,
        at: Mapping[str, Any] | None = None,
        calibrate: bool = True,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """One elasticity of mean consumption for each group, and what it says of the good.

        It is the exponent of the constant-elasticity curve that a Poisson regression fits to the
        population's means, zeros included. Between two prices that is the change in log mean
        consumption over the change in log price.

        Parameters
        ----------
        by : str or list of str, optional
            Covariates whose values form the groups, such as the column of products.
        prices : list of float, optional
            Two or more prices above 0. By default, all those above 0 that a group was offered.
        at : dict, optional
            A value, or a list of values, for any covariate.
        calibrate : bool
            As in `metrics`, at the population level.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.

        Returns
        -------
        DataFrame
            A row for each group, with the columns of `metrics`, a `pvalue` for no effect, and the
            `relation`. That is "own" for a demand fit. For a cross-price fit it is "substitute" if
            the interval lies above 0, "complement" if it lies below, and otherwise "neither".

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("marketplace").query("group == 'E-cigarettes'")
        >>> res = smd.cross_price("y ~ price", data, re="qalone | id", rounding=1).fit()
        >>> res.elasticities()["relation"].tolist()
        ['substitute']
        """
        return elasticity_table(self, by, prices, at, calibrate, alpha)

    def regress(
        self,
        formula: str,
        data: Any,
        family: Any = None,
        at: Mapping[str, Any] | None = None,
        *,
        draws: int | None = None,
        seed: int | None = 0,
    ) -> OutcomeResults:
        """Regress an outcome on the subjects' true metrics, allowing for their uncertainty.

        The outcome's mean is averaged over each subject's posterior, in which the formula's other
        variables may predict demand too. Standard errors are robust, and include the uncertainty
        of this fit.

        Parameters
        ----------
        formula : str
            Such as "binges ~ np.log(omax) + age". On the right, the name of a metric stands for
            each subject's true value of it, as `metrics(level="subject")` defines it.
        data : DataFrame
            It has the id column, and a row for each subject, or long rows on which the formula's
            variables do not vary within a subject.
        family : statsmodels family, optional
            `sm.families.Gaussian()`, the default, `Binomial()` or `Poisson()`; or the name of one.
        at : dict, optional
            Where a subject has several series, the condition to use, such as {"visit": 1}.
        draws : int, optional
            The number of weighted draws from each subject's posterior, rounded up to a power of 2.
            By default from 64 to 1,024, by the size of the study and of the model.
        seed : int, optional
            The seed of those draws.

        Returns
        -------
        OutcomeResults
            With a parameter for each column of the formula. `left_out` lists any subject that the
            regression does not describe, with the reason.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("cigarettes").query("id <= 50")
        >>> res = smd.demand("y ~ price", data, re="id", censor=0.5).fit()
        >>> list(res.regress("cigs_per_day ~ np.log(omax) + gender", data).params.index)
        ['Intercept', 'np.log(omax)', 'gender[T.Male]']
        """
        return regress(self, formula, data, family, at, draws, seed, capture_context(1) or {})

    def profile_interval(
        self,
        name: str | Sequence[str] | None = None,
        *,
        alpha: float = 0.05,
        n_jobs: int = 1,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Compute profile-likelihood confidence intervals.

        An end may be a bound: infinity for k, 0 for an SD, -1 or 1 for a correlation. A fit at
        k = infinity still has a lower end for "k".

        Parameters
        ----------
        name : str or list of str, optional
            The parameters to profile. By default, all of them.
        alpha : float
            The significance level: intervals have a confidence of 1 - alpha.
        n_jobs : int
            The number of processes.
        progress : bool
            Whether to show a progress bar.

        Returns
        -------
        DataFrame
            A row for each parameter, with its `estimate`, `lower` and `upper`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> list(res.profile_interval("sigma", progress=False).columns)
        ['estimate', 'lower', 'upper']
        """
        return profile_table(self, name, alpha=alpha, n_jobs=n_jobs, progress=progress)

    def simulate(self, data: Any = None, **options: Any) -> pd.DataFrame:
        """Simulate new people's answers from the fit.

        Parameters
        ----------
        data : DataFrame, optional
            The rows to fill in. By default they are the fitted rows, unless `n` or `prices` is
            given.
        **options
            Those of `smdemand.simulate`, such as `n`, `prices` and `seed`.

        Returns
        -------
        DataFrame
            Long data, with the simulated answers.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 40")
        >>> res = smd.demand("y ~ price", data, q0="~ group", k=2, re="id", censor=0.5).fit()
        >>> len(res.simulate(seed=1)) == res.nobs
        True
        """
        return simulate(self, data, capture_context(1), **options)

    def _table_column(self, fits: Sequence[Results], alpha: float) -> Column:
        return table_column(self, [fit for fit in fits if type(fit) is type(self)], alpha)

    def _facts(self) -> list[tuple[str, str]]:
        return facts(self)

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        state = super()._state(with_data=with_data)
        kept = Kept.of(self) if self.model.has_data and not with_data else self._kept
        return state | {"kept": KEPT_SCHEMA.dump(kept) if kept else None}

    @classmethod
    def _from_state(cls, model: Any, state: Mapping[str, Any]) -> Results:
        results = super()._from_state(model, state)
        results.__dict__["_kept"] = state["kept"] and KEPT_SCHEMA.load(state["kept"])
        return results


class DemandResults(ConsumptionResults):
    """A fitted demand model."""

    title = "Demand Model Results"

    @property
    def k(self) -> float:
        """The span k, whether estimated, fixed or infinite. NaN for an equation with no span."""
        return self.model.spec.curve.span(self._shapes)


class CrossPriceResults(ConsumptionResults):
    """A fitted cross-price model."""

    title = "Cross-Price Model Results"
