"""`MixedModel`: fitting, prediction, resampling and saving, for any curve and family."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.core import storage
from smdemand.core.design import Design, two_sides
from smdemand.core.habits import chosen_rows, refuse_keywords
from smdemand.core.inference import CovarianceRequest
from smdemand.core.model import Model, unless_removed
from smdemand.core.parameters import Strata
from smdemand.core.privacy import check_anonymous
from smdemand.core.sides import check_not_swapped
from smdemand.core.variables import Variables, group_codes
from smdemand.integration.marginal import Marginal
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.predicting import LEVELS, RowsAtLevel, as_rows
from smdemand.mixed.predictors import Predictors, Rows
from smdemand.mixed.problem import Problem
from smdemand.mixed.search import Search
from smdemand.mixed.series import COPY
from smdemand.mixed.specification import Options, Specification, specification_schema, x_range_of
from smdemand.mixed.strata import strata_of
from smdemand.mixed.subjects import Directory, Posterior, find_series
from smdemand.numerics import checks, work
from smdemand.numerics.arrays import Array, keep_freed_memory
from smdemand.numerics.likelihood import Evaluation

# A Hessian needs finer rules than a value does: their tolerance is multiplied by this.
_DERIVATIVE_STRICTNESS = 0.02
# A fit stops after this much work, and so much more for each row. See `cells` for the unit.
_LEAST_WORK, _WORK_PER_ROW = 5e7, 3e4


class MixedModel[R](Model):
    """A subclass names its options and results, and says what it can predict."""

    _options_class: ClassVar[type[Options]]
    layout: MixedLayout
    spec: Specification
    _problem: Problem

    def __init__(self, options: Options, offered: Variables) -> None:
        if not isinstance(options, self._options_class):
            name, function = type(self).__name__, self._options_class.function
            raise TypeError(f"Make a {name} with smdemand.{function} or {name}.from_formula.")
        variables, counts = options.select_rows(offered)
        spec, matrices = Specification.learn(options, variables, counts)
        self._attach(spec, offered, variables, matrices)

    def _quantity(self, predictors: Predictors, x: Array, which: str) -> Array:
        """One kind of prediction for each row."""
        raise NotImplementedError

    def _interval_kind(self, which: str) -> str:
        """The scale of that prediction's interval. It refuses a kind that is not known."""
        raise NotImplementedError

    def _why_undefined(self, predictors: Predictors, which: str) -> str | None:
        """Why the model does not define that prediction, or None if it does."""
        raise NotImplementedError

    def _suspects(self) -> str:
        """A sentence on any rows that may have kept a fit from converging."""
        return ""

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any = None,
        subset: Any = None,
        *,
        missing: str = "drop",
        eval_env: int | Mapping[str, Any] = 0,
        **options: Any,
    ) -> Any:
        """Specify the model as statsmodels does. The function for this model does the same.

        Parameters
        ----------
        formula : str
            The response on the left, and the curve's predictor on the right.
        data : DataFrame, optional
            Long data, with a row for each answer.
        subset : mask or row labels, optional
            The rows to use.
        missing : {"drop", "raise"}
            Leave out and count the rows with a missing value, or refuse them.
        eval_env : int or dict
            Where formulas find variables that are not in `data`: in the scope so many frames above
            the caller, or in this dict.
        **options
            The other arguments of the function for this model, such as `re`.

        Returns
        -------
        Model
            A model of this class, not yet fitted.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> smd.DemandModel.from_formula("y ~ price", data, k=2).exog_names
        ['q0_Intercept', 'alpha_Intercept', 'sigma']
        """
        if not isinstance(eval_env, Mapping):
            depth = checks.count("eval_env", eval_env, least=0, most=50)
            eval_env = capture_context(1 + depth) or {}
        chosen = cls._options_class.named(formula, options)
        offered = chosen_rows(chosen.gather(data, eval_env), subset, missing)
        groups = [name for names in chosen.columns.values() for name in names]
        check_not_swapped(formula, offered, groups)
        return cls(chosen, offered)

    def respecified(self, *, keep: Any = None, **changes: Any) -> Any:
        """Make a copy of this model with some of its arguments changed.

        Parameters
        ----------
        keep : array of bool, optional
            The rows to keep, among all the rows that the model was given.
        **changes
            New values for arguments of the function that made this model.

        Returns
        -------
        Model
            A new model, not yet fitted. This one is unchanged.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> model.respecified(k=3).fit().k
        3.0
        """
        options = self.spec.options.changed(changes)
        offered = self.offered if keep is None else self.offered.take(np.asarray(keep))
        return type(self)(options, options.gather(offered.table, self.context))

    def fit(
        self,
        start_params: Any = None,
        *,
        constraints: Any = None,
        integration: str = "adaptive",
        maxiter: int = 200,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool = True,
        disp: bool = False,
        n_jobs: int | None = None,
        progress: bool = True,
        **others: Any,
    ) -> R:
        """Estimate the parameters by maximum likelihood.

        Parameters
        ----------
        start_params : array, Series or dict, optional
            Values of `params` to start from. By default they come from the data.
        constraints : dict, optional
            Parameters to hold at given values, as in `fit_constrained`.
        integration : {"adaptive", "laplace"}
            How the random effects are integrated out: by quadrature that controls its own error, or
            by Laplace's approximation.
        maxiter : int
            The largest number of Newton steps.
        cov_type : {"nonrobust", "HC0", "cluster"}
            Where standard errors come from: the observed information, a sandwich estimator by
            subject (by row in a pooled fit), or a sandwich estimator by cluster.
        cov_kwds : dict, optional
            With "cluster", the column that marks the clusters, as in `{"groups": "site"}`.
        use_t : bool
            Apply the small-sample correction and use t tests. False gives uncorrected standard
            errors and z tests.
        disp : bool
            Print whether the fit converged, and its log-likelihood.
        n_jobs : int, optional
            Threads; -1 for one per core. By default, a large fit takes two cores. The results do
            not depend on it.
        progress : bool
            Show the progress of a fit that takes more than two seconds.
        **others
            Any other keyword, such as `method=` or `reml=`, is refused with what to write instead.

        Returns
        -------
        Results
            The fit. Its `converged` is true if the search ended at a maximum.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> res = model.fit()
        >>> res.converged, round(res.llf)
        (True, -1572)
        """
        refuse_keywords(self.fit, others)
        laplace = checks.one_of("integration", integration, ["adaptive", "laplace"]) == "laplace"
        maxiter = checks.count("maxiter", maxiter, least=0)
        request = CovarianceRequest(self, cov_type, cov_kwds, use_t)
        start, held = (
            None,
            self._view(self.problem.layout(), laplace)._check_constraints(constraints)
            if constraints is not None
            else {},
        )
        if start_params is not None:
            view, start_params = self._matching(start_params)
            start = view.layout, view._check_params(start_params)
        keep_freed_memory()
        allowed = _LEAST_WORK + _WORK_PER_ROW * len(self.endog)
        with work.counted(allowed, show=progress, n_jobs=n_jobs):
            solution = Search(self.problem, start, held, maxiter).solve(laplace=laplace)
        # A fit at a limit has other parameters, so each fit has its own view of the model.
        model = request.model = self._view(solution.layout, laplace)
        estimate = solution.estimate(
            held,
            laplace=laplace,
            sandwich=model._strata.clustered,
            suspects="" if solution.fit.converged else self._suspects(),
        )
        model._fitted_likelihood = None if laplace else solution.fit.likelihood
        if disp:
            print(f"Converged: {estimate.converged}; log-likelihood: {estimate.llf:.3f}")
        return cast(R, self.results_class(model, estimate, request.answer(estimate)))

    def predict(
        self, params: Any, exog: Any = None, *, level: str | None = None, which: str = "mean"
    ) -> Array:
        """Predict from any values of the parameters. For the estimates, use a fit's `predict`.

        Parameters
        ----------
        params : array, Series or dict
            A value for each parameter, on the scale of a fit's `params`.
        exog : DataFrame or dict, optional
            New rows. By default, the rows of the model.
        level : {"subject", "typical", "population"}, optional
            Use each subject's own random effects (the default for the model's rows), set them to
            zero, or average over them (the default for new rows).
        which : str
            The quantity to predict, as in a fit's `predict`.

        Returns
        -------
        ndarray
            A prediction for each row.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, k=2)
        >>> model.predict([2.0, -5.0, 1.0], {"price": [0, 5]}).round(1)
        array([7.4, 2.7])
        """
        view, params = self._matching(params)
        values = view._check_params(params)
        rows = view._rows_at(exog, level)
        posterior = None
        if rows.uses_posterior:
            posterior = view._posterior(values, view._likelihood_at(values))
        return view._predict(rows, values, posterior, which)

    def _rows_at(self, new: Any, level: str | None) -> RowsAtLevel:
        """The fitted rows, or new ones, ready for predictions at a level."""
        default = "subject" if new is None else "population"
        level = checks.one_of("level", default if level is None else level, LEVELS)
        frame = self.variables.frame if new is None else as_rows(self.formula, new)
        rows, match, series = Rows.of(self.spec, frame, self.context), None, None
        if level == "subject" and self.spec.blocks:
            match = self._directory.match(frame, rows.effects)
        if level == "subject" and self.spec.family.mixture:
            problem = self.problem
            series = find_series(
                self.variables.frame, problem.series, problem.series_columns, frame
            )
        return RowsAtLevel(self.layout, rows, frame.index, level, match, series)

    def _predict(
        self, rows: RowsAtLevel, params: Array, posterior: Posterior | None, which: str
    ) -> Array:
        """One kind of prediction for every row; NaN, with a warning, if the model has none."""
        self._interval_kind(which)
        predictors = rows.predictors(params, posterior)
        if reason := self._why_undefined(predictors, which):
            warnings.warn(f"which={which!r} is NaN. {reason}", stacklevel=4)
        return self._quantity(predictors, rows.rows.x, which)[rows.which_row]

    @property
    def has_data(self) -> bool:
        """False once `remove_data` has discarded the rows."""
        return self._variables is not None

    @property
    def offered(self) -> Variables:
        """Every row that the model was given, with those that it left out."""
        return self._offered or self.variables

    @property
    def problem(self) -> Problem:
        """The data, arranged for the likelihood."""
        unless_removed(self._variables)
        return self._problem

    @cached_property
    def _strata(self) -> Strata:
        series = group_codes(self.variables.frame, self.spec.options.series_columns(self.variables))
        return strata_of(self.problem, self.layout, series)

    @cached_property
    def _directory(self) -> Directory:
        return Directory(self.problem.nesting, self.variables.frame)

    def _likelihood_at(self, params: Array) -> Marginal:
        """A new likelihood, with working rules that suit these parameters."""
        likelihood = self.problem.likelihood(self.layout)
        likelihood.refine(self.layout.to_theta(params))
        return likelihood

    def _posterior(self, params: Array, likelihood: Marginal) -> Posterior:
        return Posterior.at(params, self.layout, likelihood, self.problem.nesting)

    def _evaluate(self, theta: Array, *, derivatives: bool) -> Evaluation:
        likelihood = self.problem.likelihood(self.layout, laplace=self._laplace)
        if derivatives:
            likelihood.refine(theta, _DERIVATIVE_STRICTNESS)
        return likelihood.accurate(theta, derivatives=derivatives)

    def loglikeobs(self, params: Any) -> Array:
        return Model.loglikeobs(*self._matching(params))

    def score_obs(self, params: Any) -> Array:
        return Model.score_obs(*self._matching(params))

    def hessian(self, params: Any) -> Array:
        return Model.hessian(*self._matching(params))

    def _steps(self, theta: Array) -> Array:
        steps = 1e-6 * self.layout.reported
        for name in self.problem.attainable_limits:
            steps[self.layout.index[name]] *= theta[self.layout.index[name]]
        return steps

    def _matching(self, params: Any) -> tuple[Any, Any]:
        """The view of this model whose parameters these are, as at a limit they are fewer."""
        named = isinstance(params, pd.Series | Mapping)
        if named:
            shapes = self.spec.shapes
            params = {name: v for name, v in params.items() if not (name in shapes and v == np.inf)}

        def fits(layout: MixedLayout) -> bool:
            names = [parameter.name for parameter in layout.parameters]
            return set(names) == set(params) if named else np.shape(params) == (len(names),)

        if fits(self.layout) or not self.has_data:
            return self, params
        possible = [*self.problem.attainable_limits, *filter(None, [self.problem.stepping.limit])]
        sets = (some for n in range(len(possible) + 1) for some in combinations(possible, n))
        found = list(filter(fits, map(self.problem.layout, sets)))
        return (self._view(found[0], self._laplace) if len(found) == 1 else self), params

    def _resampled(self, rows: Array, copies: Array) -> Any:
        drawn = self.variables.take(rows)
        drawn = replace(drawn, frame=drawn.frame.assign(**{COPY: copies}))
        blocks = [replace(block, groups=[COPY, *block.groups]) for block in self.spec.blocks]
        matrices = {part: matrix[rows] for part, matrix in self.problem.matrices.items()}
        model = object.__new__(type(self))
        model._attach(replace(self.spec, blocks=blocks), drawn, drawn, matrices)
        return model

    def _designs(self) -> list[Design]:
        effects = [term.design for block in self.spec.blocks for term in block.terms]
        return [*self.spec.designs.values(), *effects]

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        if self.has_data and not with_data:
            blocks = self.spec.blocks
            ids = blocks[0].groups if blocks else self.spec.options.columns["series"]
            check_anonymous(
                self._designs(),
                self.variables,
                ids,
                self.units,
                self.problem.x,
                formula=self.formula,
            )
        return {
            "specification": specification_schema(self._options_class).dump(self.spec),
            "limits": list(self.layout.limits),
            "laplace": self._laplace,
            "context": storage.portable(self.context),
            "data": self.offered.frame if with_data else None,
            "other_columns": None,
        }

    @classmethod
    def _from_state(cls, state: Mapping[str, Any]) -> Any:
        model, frame, context = object.__new__(cls), state["data"], state["context"]
        spec = specification_schema(cls._options_class).load(state["specification"])
        if frame is None:
            model._describe(spec, context, np.zeros(1), np.zeros(1), pd.RangeIndex(1))
            model._set_layout(MixedLayout(spec, state["limits"]))
            model.endog = model.exog = model.data.endog = model.data.exog = None
        else:
            offered = Variables.restored(frame, context, state["other_columns"])
            variables, _ = spec.options.select_rows(offered)
            x_range = x_range_of(spec.options.sides(variables)[1])
            spec = replace(
                spec, x_range=x_range, constants=spec.options.constants(variables) | spec.constants
            )
            matrices = {p: d.matrix(variables.frame, context) for p, d in spec.designs.items()}
            model._attach(spec, offered, variables, matrices, state["limits"])
        model._laplace = state["laplace"]
        return model

    def _describe(
        self, spec: Specification, context: dict[str, Any], y: Array, x: Array, index: pd.Index
    ) -> None:
        y_name, x_name = two_sides(spec.options.formula)
        self._set_data(pd.Series(y, index, name=y_name), pd.DataFrame({x_name: x}, index))
        self.spec, self.context, self.formula = spec, context, spec.options.formula
        self._variables, self._laplace = None, False
        self._offered: Variables | None = None
        self._fitted_likelihood: Marginal | None = None

    def _attach(
        self,
        spec: Specification,
        offered: Variables,
        variables: Variables,
        matrices: Mapping[str, Array],
        limits: Any = (),
    ) -> None:
        problem = self._problem = Problem(spec, variables, matrices)
        self._describe(spec, variables.context, problem.y, problem.x, variables.frame.index)
        self._offered, self._variables, self.units = offered, variables, problem.units
        self._set_layout(problem.layout(limits))

    def _view(self, layout: MixedLayout, laplace: bool) -> Any:
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, data=copy.copy(self.data), _laplace=laplace)
        view.data._cache = dict(self.data._cache)  # statsmodels keeps the parameters' names there
        view.__dict__.pop("_strata", None)
        view._set_layout(layout)
        return view
