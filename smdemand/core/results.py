"""The base of every results class: statsmodels' members, labelled and adapted to these models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
from statsmodels.base.model import GenericLikelihoodModelResults

from smdemand.core import bootstrap, storage
from smdemand.core.bootstrap import Bootstrap
from smdemand.core.estimate import ESTIMATE_SCHEMA, Estimate
from smdemand.core.hypotheses import Incomparable, NotNested, likelihood_ratio_p
from smdemand.core.inference import INFERENCE_SCHEMA, CovarianceRequest, Inference, cluster_codes
from smdemand.core.model import Model
from smdemand.core.summary import Summary, Summary2
from smdemand.core.uncertainty import LabelledEstimates
from smdemand.numerics import checks, parallel

_LLF_SLACK = 0.02  # A nested model's llf may be this much higher, through integration error alone.


class Results(LabelledEstimates, GenericLikelihoodModelResults):
    """A fitted model. Vectors are Series and matrices DataFrames, labelled by parameter."""

    title = "Results"
    _unit_name = "subject"
    scale = 1.0

    def __init__(self, model: Model, estimate: Estimate, inference: Inference) -> None:
        # The inherited constructors only copy attributes from one of statsmodels' own fits.
        self.model, self.estimate, self.inference = model, estimate, inference
        self._cache: dict[str, Any] = {}
        self.use_t = bool(np.isfinite(inference.df).all())
        self.cov_type = inference.cov_type
        self.cov_kwds = {"groups": inference.cluster} if inference.cluster else {}
        self.converged = estimate.converged
        self.k_constant = 0
        self.df_model = estimate.n_estimated - model.k_extra
        self.df_resid = self.nobs - estimate.n_estimated
        self.df_resid_inference = inference.df.min() if self.use_t else self.df_resid
        self.mle_retvals = {"converged": estimate.converged, "iterations": estimate.iterations}
        self.mle_settings = {"optimizer": "trust-region Newton"}

    # What a subclass supplies

    @property
    def nobs(self) -> int:
        """The number of observations, which is the n of BIC."""
        raise NotImplementedError

    def _facts(self) -> list[tuple[str, str]]:
        """Names and values for the top of the summary, before the fit statistics."""
        raise NotImplementedError

    def _refit_options(self) -> dict[str, Any]:
        """Keywords of `fit` for a model like this one on other data."""
        raise NotImplementedError

    def _why_not_comparable(self, other: Results) -> Incomparable | None:
        """Why the two likelihoods are not of the same data on the same scale, or None."""
        raise NotImplementedError

    def _bounded_constraints(self, restricted: Results) -> int:
        """How many constraints of a nested model are at a bound. Raises if it is not nested."""
        raise NotImplementedError

    @property
    def at_limit(self) -> bool:
        """Whether the fit is a limiting case of its model, such as k = infinity."""
        return False

    def _comparable_params(self) -> pd.Series:
        """The parameters, under names that mean the same in every fit that has them."""
        return self.params

    def _notes(self) -> list[str]:
        """The sentences below the summary's tables."""
        notes = list(self.estimate.notes)
        clustered = self.inference.clustered[~self.estimate.at_bound[self.inference.clustered]]
        if len(clustered):
            terms = dict.fromkeys(self.model.parameters[i].term for i in clustered)
            notes.append(
                f"Standard errors of {', '.join(map(str, terms))} are clustered by subject, with a "
                "small-sample correction, since no random effect stands for their variation."
            )
        if self.cov_type == "HC0":
            notes.append(f"Standard errors are robust (sandwich), by {self._unit_name}.")
        if self.cov_type == "cluster":
            notes.append(f"Standard errors are clustered by {self.inference.cluster or 'group'}.")
        return notes

    # Other covariances, and tests between fits

    def get_robustcov_results(
        self, cov_type: str = "HC0", *, use_t: bool | None = None, groups: Any = None
    ) -> Any:
        """Give the same fit with other standard errors, without fitting it again.

        Parameters
        ----------
        cov_type : {"HC0", "cluster", "nonrobust"}
            A sandwich estimator by subject (by row in a pooled fit), a sandwich estimator by
            cluster, or the observed information.
        use_t : bool, optional
            Apply the small-sample correction and use t tests. By default, as in this fit.
        groups : str or array, optional
            With "cluster", the column that marks the clusters, or a label for each fitted row. It
            must not vary within a subject.

        Returns
        -------
        Results
            New results with the same estimates. This fit is unchanged.

        Examples
        --------
        A pooled fit treats a person's answers as independent, unless it is clustered by person.

        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, k=2).fit()
        >>> robust = res.get_robustcov_results("cluster", groups="id")
        >>> print(f"{res.bse.iloc[0]:.2f} {robust.bse.iloc[0]:.2f}")
        0.02 0.07
        """
        self._influence()  # raises once the data are gone
        keywords = None if groups is None else {"groups": groups}
        use_t = self.use_t if use_t is None else use_t
        inference = CovarianceRequest(self.model, cov_type, keywords, use_t).answer(self.estimate)
        return type(self)(self.model, self.estimate, inference)

    def bootstrap(
        self,
        nrep: int = 200,
        *,
        cluster: str | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> Bootstrap:
        """Refit the model on subjects, or whole clusters, drawn with replacement.

        Parameters
        ----------
        nrep : int
            The number of refits.
        cluster : str, optional
            A column whose values are drawn in place of subjects. A fit with clustered standard
            errors draws its own clusters by default.
        seed : int, optional
            The same seed gives the same results, whatever `n_jobs` is.
        n_jobs : int, optional
            The number of processes. By default, one for a short job and all cores for a long one.
        progress : bool
            Show a progress bar.

        Returns
        -------
        Bootstrap
            The refits' estimates, with their standard errors and percentile intervals.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, k=2).fit()
        >>> boot = res.bootstrap(20, cluster="id", seed=1, progress=False)
        >>> boot.replicates.shape
        (20, 3)
        """
        self._influence()  # raises once the data are gone
        cluster = cluster or self.inference.cluster
        if cluster is None and self.cov_type == "cluster":
            raise ValueError("cov_type is 'cluster'. Pass cluster=, the column to resample.")
        units = self.model.units
        groups = units if cluster is None else cluster_codes(self.model, cluster)[units]
        job = partial(bootstrap.refit, self.model, groups, self._refit_options())
        refits = parallel.replicate(
            job, nrep, seed=seed, n_jobs=n_jobs, progress=progress, label="bootstrap"
        )
        return bootstrap.collect(self._comparable_params(), refits)

    def compare_lr_test(self, restricted: Results) -> tuple[float, float, int]:
        """Test this model against a smaller one that is nested in it, by their likelihood ratio.

        The p-value allows for a variance, or k, whose null value is on its boundary (Stram and Lee
        1994). For fixed terms it has the same small-sample correction and clustering as Wald tests.

        Parameters
        ----------
        restricted : Results
            A fit of the smaller model to the same data.

        Returns
        -------
        statistic : float
            Twice the difference in log-likelihood.
        p_value : float
            Its p-value.
        df : int
            The difference in the number of parameters.

        References
        ----------
        Stram, D. O. and Lee, J. W. (1994). Variance components testing in the longitudinal mixed
        effects model. *Biometrics*, 50, 1171-1177.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> plain = smd.demand("y ~ price", data, re="id", k=2).fit()
        >>> statistic, p_value, df = res.compare_lr_test(plain)
        >>> print(f"chi2({df}) = {statistic:.1f}, p = {p_value:.2f}")
        chi2(1) = 1.4, p = 0.24
        """
        if type(restricted) is not type(self):
            raise TypeError(
                f"restricted must be {type(self).__name__}, not {checks.described(restricted)}"
            )
        if reason := self._why_not_comparable(restricted):
            raise ValueError(f"The two fits cannot be compared: {reason}")
        if not (self.converged and restricted.converged):
            raise ValueError("A likelihood-ratio test needs two fits that converged.")
        df = self.df_modelwc - restricted.df_modelwc
        if df <= 0:
            raise ValueError(
                f"restricted has {restricted.df_modelwc} parameters and this fit has "
                f"{self.df_modelwc}. Call compare_lr_test on the larger model."
            )
        on_boundary = self._constraints_at_bound(restricted)
        gain = self.llf - restricted.llf
        slack = _LLF_SLACK + 3 * np.nansum([self.integration_error, restricted.integration_error])
        if gain < -slack:
            raise NotNested(f"it fits better, by {-gain:.3f} in llf")
        statistic = 2 * gain if gain > 1e-6 else 0.0
        return statistic, self._likelihood_ratio_p(restricted, statistic, df, on_boundary), df

    def _likelihood_ratio_p(
        self, restricted: Results, statistic: float, df: int, on_boundary: int
    ) -> float:
        """The p-value, by default from the chi-square distribution."""
        return likelihood_ratio_p(statistic, df, on_boundary)

    def _constraints_at_bound(self, restricted: Results) -> int:
        """`_bounded_constraints`, with any parameters that the two fits hold."""
        ours, theirs = self.estimate.held, restricted.estimate.held
        for name, value in ours.items():
            if theirs.get(name, np.nan if name in restricted.params else 0.0) != value:
                raise NotNested(f"it does not hold {name} at {value:g}")
        sds = {parameter.name for parameter in self.model.parameters if parameter.role == "sd"}
        vanished = [
            sum(name in sds and not v for name, v in held.items()) for held in (ours, theirs)
        ]
        return self._bounded_constraints(restricted) + vanished[1] - vanished[0]

    # Summaries

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """Summarise the fit in tables, for a terminal, a notebook or LaTeX.

        Parameters
        ----------
        yname : str, optional
            A name to show for the response.
        xname : list of str, optional
            A name to show for each parameter.
        title : str, optional
            A title to show in place of the model's own.
        alpha : float
            The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.

        Returns
        -------
        Summary
            Print it, or call its `as_text`, `as_html`, `as_latex` or `as_csv`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> print(res.summary(title="Drinks"))
        Drinks
        =...
        Dep. Variable: y ...
        q0_Intercept ...
        """
        return Summary(*self._summary_parts(yname, xname, title, alpha, ["coef", "std err"]))

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str | None = None,
    ) -> Summary2:
        """Summarise the fit as `summary` does, with the tables as DataFrames.

        Parameters
        ----------
        yname : str, optional
            A name to show for the response.
        xname : list of str, optional
            A name to show for each parameter.
        title : str, optional
            A title to show in place of the model's own.
        alpha : float
            The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.
        float_format : str, optional
            A format for the numbers, such as "%.2f".

        Returns
        -------
        Summary2
            Its `tables` hold the header, the coefficients, and then parameters such as sigma.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.summary2().tables[1][["Coef.", "Std.Err."]].round(1)
                              Coef.  Std.Err.
        q0_Intercept            2.0       0.1
        alpha_Intercept        -5.2       0.1
        alpha_group[T.light]    0.2       0.1
        """
        parts = self._summary_parts(yname, xname, title, alpha, ["Coef.", "Std.Err."])
        return Summary2(*parts, float_format)

    def _summary_parts(
        self,
        yname: str | None,
        xname: Sequence[str] | None,
        title: str | None,
        alpha: float,
        headings: list[str],
    ) -> tuple[str, list[tuple[str, str]], list[pd.DataFrame], list[str]]:
        letter = "t" if self.use_t else "z"
        tests = [letter, f"P>|{letter}|"]
        table = pd.concat(
            [self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)], axis=1
        )
        table.columns = [*headings, *tests, f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        if xname is not None:
            if len(xname) != len(table):
                raise ValueError(f"xname has {len(xname)} names for {len(table)} parameters.")
            table.index = list(xname)
        real = self._kinds == "real"
        tables = [part for part in (table[real], table[~real].drop(columns=tests)) if len(part)]
        facts = [("Dep. Variable", yname or str(self.model.endog_names)), *self._facts()]
        facts += [
            ("Converged", "yes" if self.converged else "NO"),
            ("Log-Likelihood", f"{self.llf:.3f}"),
            ("AIC", f"{self.aic:.2f}"),
            ("BIC", f"{self.bic:.2f}"),
            ("Likelihood", self.estimate.method),
        ]
        if error := self.integration_error:
            facts.append(("Est. error in llf", "not known" if np.isnan(error) else f"{error:.1g}"))
        facts.append(("Covariance Type", self.cov_type))
        if self.use_t:
            df = sorted({f"{value:.0f}" for value in self.inference.df[real]}, key=int)
            facts.append(("Df of t tests", df[0] if len(df) == 1 else f"{df[0]} to {df[-1]}"))
        return title or self.title, facts, tables, self._notes()

    # Saving

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        """The plain values that `save` writes."""
        with_data = with_data and self.estimate.influence is not None
        estimate = (
            self.estimate if with_data else replace(self.estimate, influence=None, sandwich=None)
        )
        model, cluster = self.model._state(with_data=with_data), self.inference.cluster
        if with_data and cluster in self.model.offered.source.columns:
            model["other_columns"] = self.model.offered.source[[cluster]]
        return {
            "kind": self.model._kind,
            "model": model,
            "estimate": ESTIMATE_SCHEMA.dump(estimate),
            "inference": INFERENCE_SCHEMA.dump(
                self.inference if with_data else replace(self.inference, clusters=None)
            ),
        }

    @classmethod
    def _from_state(cls, model: Model, state: Mapping[str, Any]) -> Results:
        """The results that `state` describes."""
        estimate = ESTIMATE_SCHEMA.load(state["estimate"])
        return cls(model, estimate, INFERENCE_SCHEMA.load(state["inference"]))

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write the fit to a JSON file, which `load` opens.

        Parameters
        ----------
        fname : str, Path or binary file
            Where to write it.
        remove_data : bool
            Leave out everything about single rows and subjects. By default, the file holds the
            columns of the data that the model uses.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.save("fit.json", remove_data=True)
        >>> smd.load("fit.json").params.equals(res.params)
        True
        """
        storage.write(self._state(with_data=not checks.flag("remove_data", remove_data)), fname)

    @classmethod
    def load(cls, fname: Any) -> Any:
        """Open results that `save` wrote, as `smdemand.load` does.

        Their formulas are evaluated as Python, so open only files that you trust.

        Parameters
        ----------
        fname : str, Path or binary file
            The file, from this release or any earlier one.

        Returns
        -------
        Results
            The fit, of the class that was saved.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.save("fit.json")
        >>> smd.DemandResults.load("fit.json").llf == res.llf
        True
        """
        return storage.read(fname, capture_context(1) or {})

    def remove_data(self) -> None:
        """Discard everything about single rows and subjects from this fit, in place.

        The estimates, their tests and predictions at new rows remain.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.remove_data()
        >>> res.predict({"price": [0], "group": ["light"]}).round(1).tolist()
        [7.9]
        """
        bare = storage.restore(self._state(with_data=False), storage.VERSION)
        self.__dict__ = bare.__dict__

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.restore, (self._state(with_data=True), storage.VERSION)
