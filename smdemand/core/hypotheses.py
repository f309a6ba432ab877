"""Wald and likelihood-ratio tests, as methods of the results."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.contrast import (
    ContrastResults,
    MultiCompResult,
    WaldTestResults,
)
lazy from patsy import DesignInfo, PatsyError

from smdemand.core.estimate import Estimate
from smdemand.core.inference import Inference
from smdemand.core.model import Model
from smdemand.core.pairwise import pairwise_tests
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array


class JointTest(ContrastResults):
    """statsmodels' result, with the `reason` for a NaN."""

    def __init__(self, reason: str, **results: Any) -> None:
        super().__init__(**results)
        self.reason = reason

    def summary(self, *args: Any, **options: Any) -> Any:
        text = super().summary(*args, **options)
        return f"{text} It is NaN because {self.reason}." if self.reason else text


class TermTests(WaldTestResults):
    """statsmodels' table, with a column of reasons if any test needs one."""

    @property
    def col_names(self) -> list[str]:
        return [*super().col_names, *["reason"] * ("reason" in self.table)]


class WaldTests:
    """Tests of linear constraints, each on the degrees of freedom of the parameters it uses."""

    model: Model
    estimate: Estimate
    inference: Inference

    def _chosen_cov(self, cov_p: Any) -> Array:
        """The caller's covariance of the estimates, or else the fit's own."""
        own = self.inference.cov
        if cov_p is not None and np.shape(cov_p) != own.shape:
            raise ValueError(
                f"cov_p has shape {np.shape(cov_p)}, but needs a row and a column for each of the "
                f"{len(own)} parameters, as cov_params() has."
            )
        return own if cov_p is None else np.asarray(cov_p)

    def _degrees_of_freedom(self, gradient: Array) -> Array:
        """For each row of a gradient, the fewest degrees of freedom among its parameters."""
        matters = np.abs(gradient) * np.sqrt(np.diag(self.inference.cov))
        matters = ~(matters <= 1e-6 * matters.max(axis=-1, keepdims=True))
        return np.where(matters, self.inference.df, self.inference.df.max()).min(axis=-1)

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test each of some linear constraints on the parameters separately.

        Parameters
        ----------
        r_matrix : str, array or tuple
            The constraints: text in the names of `params`, such as "a = 0, b - c = 1"; a matrix
            with a row for each; or such a matrix and the constants that it should equal.
        cov_p : array, optional
            A covariance of the estimates, to use in place of the fit's own.
        use_t : bool, optional
            Use the t distribution, not the normal. By default, as in the fit.

        Returns
        -------
        ContrastResults
            Each constraint's `effect`, `sd`, `tvalue` and `pvalue`, as in statsmodels.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> test = res.t_test("alpha_group[T.light] = 0")
        >>> print(f"{test.effect[0]:.1f}, p = {test.pvalue:.2f}")
        0.2, p = 0.24
        """
        matrix, constants, cov, df = self._constrain(r_matrix, cov_p, use_t)
        effect, sd = matrix @ self.estimate.params, np.sqrt(np.diag(cov))
        with np.errstate(all="ignore"):
            statistic = (effect - constants) / sd
        if np.isfinite(df).all():
            df_denom = df[0] if (df == df[0]).all() else df
            return ContrastResults(effect=effect, t=statistic, sd=sd, df_denom=df_denom)
        return ContrastResults(effect=effect, statistic=statistic, sd=sd, distribution="norm")

    def wald_test(
        self, r_matrix: Any, cov_p: Any = None, *, use_f: bool | None = None, scalar: bool = True
    ) -> ContrastResults:
        """Test some linear constraints on the parameters jointly.

        Parameters
        ----------
        r_matrix : str, array or tuple
            The constraints: text in the names of `params`, such as "a = 0, b - c = 1"; a matrix
            with a row for each; or such a matrix and the constants that it should equal.
        cov_p : array, optional
            A covariance of the estimates, to use in place of the fit's own.
        use_f : bool, optional
            Use the F distribution, not the chi-square. By default, F if the fit uses t tests.
        scalar : bool
            Accepted as in statsmodels. The statistic is always a single number.

        Returns
        -------
        ContrastResults
            The `statistic` and its `pvalue`. A test that the covariance cannot support is NaN, and
            its `reason` says why.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, q0="~ group", alpha="~ group", re="id", k=2).fit()
        >>> test = res.wald_test("q0_group[T.light] = 0, alpha_group[T.light] = 0")
        >>> print(f"F = {test.statistic:.1f}, p = {test.pvalue:.3f}")
        F = 2.3, p = 0.110
        """
        matrix, constants, cov, df = self._constrain(r_matrix, cov_p, use_f)
        statistic, rank, reason = np.nan, _rank(matrix @ self.estimate.cov @ matrix.T), ""
        denominator = df.min()
        if not np.isfinite(cov).all():
            reason = "the fit did not converge"
        elif _rank(cov) < rank or (self._is_sandwich(matrix) and rank > denominator + 1e-9):
            reason = (
                f"too few subjects or clusters stand behind the errors to test {rank} constraints"
            )
        else:
            sd = np.sqrt(np.diag(cov))
            distance = (matrix @ self.estimate.params - constants) / sd
            statistic = float(distance @ np.linalg.pinv(cov / np.outer(sd, sd), 1e-12) @ distance)
            if np.isfinite(denominator) and matrix[:, self.inference.clustered].any():
                statistic, denominator = hotelling(statistic, rank, denominator)
        if np.isfinite(denominator):
            return JointTest(F=statistic / rank, df_denom=denominator, df_num=rank, reason=reason)
        return JointTest(statistic=statistic, df_denom=rank, distribution="chi2", reason=reason)

    def _is_sandwich(self, matrix: Array) -> bool:
        """Whether these constraints' errors come from the spread of the subjects' scores."""
        return self.inference.cov_type != "nonrobust" or bool(
            matrix[:, self.inference.clustered].any()
        )

    def _boundary_test(self, chosen: Array) -> tuple[list[float], str]:
        """The row of `wald_test_terms`, with its reason, for a term that has no Wald test."""
        return [np.nan, np.nan, chosen.sum(), np.nan], "it is held, or has no finite estimate"

    def f_test(self, r_matrix: Any, cov_p: Any = None) -> ContrastResults:
        """Test some linear constraints jointly, as `wald_test` does with the F distribution.

        Parameters
        ----------
        r_matrix : str, array or tuple
            The constraints: text in the names of `params`, such as "a = 0, b - c = 1"; a matrix
            with a row for each; or such a matrix and the constants that it should equal.
        cov_p : array, optional
            A covariance of the estimates, to use in place of the fit's own.

        Returns
        -------
        ContrastResults
            The `fvalue`, its `pvalue`, and the degrees of freedom `df_num` and `df_denom`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> test = res.f_test("alpha_group[T.light] = 0")
        >>> print(f"F({test.df_num:.0f}, {test.df_denom:.0f}) = {test.fvalue:.1f}")
        F(1, 58) = 1.4
        """
        return self.wald_test(r_matrix, cov_p, use_f=True)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: list[tuple[str, Any]] | None = None,
        combine_terms: list[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test each term of each formula, with all of a factor's coefficients taken jointly.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have a single coefficient.
        extra_constraints : list of tuple, optional
            Further tests, each as a name and the constraints that `wald_test` takes.
        combine_terms : list of str, optional
            Each entry adds one joint test of all the terms whose names contain it.
        scalar : bool
            Accepted as in statsmodels. Each statistic is always a single number.

        Returns
        -------
        WaldTestResults
            Its `table` has a row for each term, with the statistic, p-value and degrees of freedom.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.wald_test_terms().table.loc[["alpha_group"]].round(1)
                     statistic  pvalue  df_constraint  df_denom
        alpha_group        1.4     0.2              1      58.0
        """
        terms = np.array([parameter.term or "" for parameter in self.model.parameters])
        identity = np.eye(len(terms))
        by_term = {term: terms == term for term in terms.tolist() if term}
        constraints = [(t, identity[m]) for t, m in by_term.items() if m.sum() > skip_single]
        for part in combine_terms or []:
            members = np.array([part in term for term in terms])
            if not members.any():
                raise ValueError(
                    f"combine_terms has {part!r}, which is in no term. "
                    f"{checks.suggestion(part, by_term)}"
                )
            constraints.append((part, identity[members]))
        use_f = bool(np.isfinite(self.inference.df).all())
        columns = ["statistic", "pvalue", "df_constraint", "df_denom"][: 3 + use_f]
        rows, reasons = {}, {}
        for name, constraint in constraints:
            if ((chosen := constraint.any(axis=0)) & self.estimate.at_bound).any():
                rows[name], reasons[name] = self._boundary_test(chosen)
        for name, constraint in constraints + list(extra_constraints or []):
            if name not in rows:
                test = self.wald_test(constraint)
                df = [test.df_num, test.df_denom] if use_f else [test.df_denom]
                rows[name], reasons[name] = [test.statistic, float(test.pvalue), *df], test.reason
        names = [name for name, _ in constraints + list(extra_constraints or [])]
        table = pd.DataFrame([rows[name][: len(columns)] for name in names], names, columns)
        if any(reasons.values()):
            table["reason"] = pd.Series(reasons)
        return TermTests(None, "F" if use_f else "chi2", None, table=table)

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: list[str] | None = None,
    ) -> MultiCompResult:
        """Test the difference between every pair of a factor's levels, under any coding.

        Parameters
        ----------
        term_name : str
            The factor, as its parameters' names begin, such as "q0_group".
        method : str or list of str
            The adjustment for multiple tests, as in statsmodels' `multipletests`.
        alpha : float
            The significance level of the adjusted tests.
        factor_labels : list of str, optional
            A label for each level, in the order of the levels, whichever is the reference.

        Returns
        -------
        MultiCompResult
            Its `result_frame` has a row for each pair: "b-a" is level b less level a.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("cigarettes")
        >>> res = smd.demand("y ~ price", data, q0="~ gender", k=2).fit()
        >>> list(res.t_test_pairwise("q0_gender").result_frame.index)
        ['Male-Female']
        """
        return pairwise_tests(self, self.model, term_name, method, alpha, factor_labels)

    def _constrain(
        self, r_matrix: Any, cov_p: Any, use_t: bool | None
    ) -> tuple[Array, Array, Array, Array]:
        # patsy's parser takes every name we make, under either of statsmodels' formula engines.
        names = self.model.exog_names
        try:
            constraint = DesignInfo(names).linear_constraint(r_matrix)
        except (PatsyError, ValueError) as error:
            raise ValueError(
                f"r_matrix={r_matrix!r:.200} is not a linear constraint on this model "
                f"({str(error).splitlines()[0]}). Its parameters are {checks.listing(names, 50)}."
            ) from None
        matrix = constraint.coefs
        if not matrix.any(axis=1).all():
            raise ValueError("r_matrix has a row of zeros, which tests nothing. Leave it out.")
        at_bound = matrix.any(axis=0) & self.estimate.at_bound
        if at_bound.any():
            raise ValueError(
                f"{names[at_bound.argmax()]} is held or on its boundary, where a Wald test does "
                "not hold. Fit the model without it and use compare_lr_test."
            )
        cov = self._chosen_cov(cov_p)
        df = self._degrees_of_freedom(matrix)
        if use_t is not None:
            df = np.where(np.isfinite(df), df, self.model.df_resid) if use_t else df * np.inf
        return matrix, constraint.constants[:, 0], matrix @ cov @ matrix.T, df


def hotelling(statistic: float, rank: int, df: float) -> tuple[float, float]:
    """A Wald statistic from an estimated covariance, and its denominator df, as Hotelling's."""
    return statistic * (df - rank + 1) / df, df - rank + 1


def _rank(cov: Array) -> int:
    if not np.isfinite(cov).all():
        return len(cov)
    sd = np.sqrt(np.abs(np.diag(cov))) + 1e-300
    return int(np.linalg.matrix_rank(cov / sd / sd[:, None], 1e-9))


def likelihood_ratio_p(statistic: float, df: int, on_boundary: int) -> float:
    """The p-value of a likelihood ratio when `on_boundary` of the constraints are at a bound.

    With one, the null distribution is an equal mixture of chi-squares on df - 1 and df (Stram and
    Lee 1994). With more, that mixture is an upper bound on the p-value.
    """
    if statistic <= 0:
        return 1.0
    if not on_boundary:
        return float(stats.chi2.sf(statistic, df))
    fewer = stats.chi2.sf(statistic, df - 1) if df > 1 else 0.0
    return float(fewer + stats.chi2.sf(statistic, df)) / 2


class NotNested(ValueError):
    """One model is not a special case of another."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def about(self, name: str) -> str:
        """The message, with this name for the smaller model."""
        return f"{name} is not nested in this model: {self.reason}. Compare them by AIC."

    def __str__(self) -> str:
        return self.about("restricted")


class Incomparable(NamedTuple):
    """Why two likelihoods are not of the same thing, and what would make them so."""

    reason: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.reason}. {self.advice}".rstrip()
