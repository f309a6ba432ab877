"""The estimates, with their standard errors and intervals, as members of the results."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from smdemand.core.hypotheses import WaldTests
from smdemand.core.model import unless_removed
from smdemand.core.parameters import critical_value, interval, p_value
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian


class LabelledEstimates(WaldTests):
    """What follows from the estimates and their covariance, labelled by parameter."""

    @property
    def _results(self) -> LikelihoodModelResults:
        """The estimates as arrays. statsmodels' MICE takes them from here, as from a wrapper."""
        return LikelihoodModelResults(self.model, self.estimate.params, self.inference.cov)

    @property
    def _kinds(self) -> Array:
        return np.array([parameter.kind for parameter in self.model.parameters])

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, index=self.model.exog_names, copy=True)

    def _square(self, values: Array) -> pd.DataFrame:
        names = self.model.exog_names
        return pd.DataFrame(values, index=names, columns=names, copy=True)

    def _bse_from(self, cov: Any) -> pd.Series:
        return self._series(np.where(self.estimate.at_bound, np.nan, np.sqrt(np.diag(cov))))

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self.estimate.params)

    @property
    def llf(self) -> float:
        """The maximised log-likelihood."""
        return self.estimate.llf

    @property
    def integration_error(self) -> float:
        """The estimated distance of `llf` from the true integral."""
        return self.estimate.integration_error

    @property
    def df_modelwc(self) -> int:
        """The number of estimated parameters, including any lost in a limiting case."""
        return self.estimate.n_estimated

    @property
    def endog(self) -> Array:
        """The response."""
        return self.model.endog

    @property
    def exog(self) -> Array:
        """The model's `exog`."""
        return self.model.exog

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The inverse observed information, with no correction."""
        return self._square(self.estimate.cov)

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN for a parameter on its boundary."""
        return self._bse_from(self.inference.cov)

    @property
    def tvalues(self) -> pd.Series:
        """Estimates over standard errors; NaN for k, SDs and correlations, which have bounds."""
        return (self.params / self.bse).where(self._kinds == "real")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for `tvalues`."""
        return self._series(p_value(self.tvalues.to_numpy(), self.inference.df))

    def cov_params(
        self, r_matrix: Any = None, column: Any = None, *, cov_p: Any = None, other: Any = None
    ) -> Any:
        """Give the covariance of the estimates, or of linear combinations of them.

        Parameters
        ----------
        r_matrix : array, optional
            A row of weights for each linear combination of `params`.
        column : str, int or list, optional
            The parameters to include, by name or by position.
        cov_p : array, optional
            A covariance of the estimates, to use in place of the fit's own.
        other : array, optional
            A second matrix like `r_matrix`, for the covariance between two sets of combinations.

        Returns
        -------
        DataFrame, ndarray or float
            A table labelled by parameter. With `r_matrix` it is an array, and with a single
            `column` it is that parameter's variance.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.cov_params(column=["q0_Intercept", "alpha_Intercept"]).round(3)
                         q0_Intercept  alpha_Intercept
        q0_Intercept            0.004           -0.001
        alpha_Intercept        -0.001            0.010
        """
        cov = self._square(self._chosen_cov(cov_p))
        if column is not None:
            named = np.asarray(column).dtype.kind in "OU"
            return cov.loc[column, column] if named else cov.iloc[column, column]
        if r_matrix is None:
            return cov
        left = np.asarray(r_matrix)
        return left @ cov.to_numpy() @ (left if other is None else np.asarray(other)).T

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute a Wald confidence interval for each parameter.

        Intervals are symmetric on the log scale for k and for standard deviations, and on Fisher's
        z scale for correlations, so they stay within the parameter's range.

        Parameters
        ----------
        alpha : float
            The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            A row for each parameter, with the lower end in column 0 and the upper in column 1.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.conf_int().loc["q0_Intercept"].round(1).tolist()
        [1.8, 2.1]
        """
        alpha = checks.number("alpha", alpha, above=0, below=1)
        margin = critical_value(alpha, self.inference.df) * self.bse.to_numpy()
        ends = np.column_stack(interval(self.estimate.params, margin, self._kinds))
        return pd.DataFrame(ends, index=self.model.exog_names)

    def _difference_steps(self, share: float) -> Array:
        """Differencing steps: this share of each standard error, but well inside any bounds."""
        params, kinds = self.estimate.params, self._kinds
        bounded = [kinds == "positive", kinds == "correlation"]
        room = np.select(bounded, [params, 1 - abs(params)], np.inf)
        return np.nan_to_num(share * np.minimum(np.sqrt(np.diag(self.estimate.cov)), 5 * room))

    def _gradient(self, function: Callable[[Array], Array]) -> Array:
        """The derivatives of a function of `params`, along a new last axis."""
        return jacobian(function, self.estimate.params, self._difference_steps(1e-4))

    def _delta_method(self, gradient: Array) -> tuple[Array, Array]:
        """Standard errors and their degrees of freedom, from gradients in `params`."""
        variance = ((gradient @ self.inference.cov) * gradient).sum(axis=-1)
        return np.sqrt(np.maximum(variance, 0)), self._degrees_of_freedom(gradient)

    def delta(self, function: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
        """Estimate a function of the parameters, with standard errors by the delta method.

        Parameters
        ----------
        function : callable
            It takes the parameters as an array, in the order of `params`, and returns a number or
            an array.

        Returns
        -------
        estimate : ndarray
            The function at the estimates.
        std_err : ndarray
            Its standard errors.
        df : ndarray
            The degrees of freedom for a t interval.

        Examples
        --------
        The first parameter is ln Q0, so its exponential is Q0 in drinks.

        >>> import numpy as np
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> estimate, std_err, df = res.delta(lambda params: np.exp(params[0]))
        >>> print(f"{estimate:.1f} ({std_err:.1f})")
        7.0 (0.4)
        """
        return function(self.estimate.params), *self._delta_method(self._gradient(function))

    def get_nlfun(self, fun: Any) -> NoReturn:
        """Not offered: use `delta`."""
        raise NotImplementedError("Use results.delta(function) for a function of the parameters.")

    # Other covariances

    def _influence(self) -> Array:
        return unless_removed(self.estimate.influence)

    @property
    def covjhj(self) -> pd.DataFrame:
        """The sandwich covariance, by unit."""
        return self._square(self._influence().T @ self._influence())

    @property
    def covjac(self) -> pd.DataFrame:
        """The inverse outer product of the scores."""
        cov = self.estimate.cov
        if not self.estimate.converged:
            return self._square(cov)
        sd = np.sqrt(np.diag(cov)) + self.estimate.at_bound
        scaled = np.linalg.pinv(self.covjhj.to_numpy() / np.outer(sd, sd), 1e-12) / np.outer(sd, sd)
        return self._square(cov @ scaled @ cov)

    @property
    def bsejhj(self) -> pd.Series:
        """Standard errors from `covjhj`."""
        return self._bse_from(self.covjhj)

    @property
    def bsejac(self) -> pd.Series:
        """Standard errors from `covjac`."""
        return self._bse_from(self.covjac)
