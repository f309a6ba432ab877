"""`ChoiceModel`: a logit model of choices, bound to its data."""

import copy
import secrets
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.fitting import estimation
from smdemand.choices.fitting.integration_rule import RULE_SCHEMA, Rule
from smdemand.choices.fitting.problem import Problem
from smdemand.choices.measures.probabilities import Predictor
from smdemand.choices.measures.simulation import ChoiceSimulator
from smdemand.choices.results import ChoiceResults
from smdemand.choices.specification.alternatives import ALTERNATIVES_SCHEMA
from smdemand.choices.specification.arguments import Options
from smdemand.choices.specification.coding import split
from smdemand.choices.specification.layout import ChoiceLayout
from smdemand.choices.specification.learning import learn
from smdemand.choices.specification.sample_summary import SAMPLE_SCHEMA
from smdemand.choices.specification.structure import SPECIFICATION_SCHEMA
from smdemand.core import storage
from smdemand.core.design import Design, check_rank
from smdemand.core.habits import refuse_keywords
from smdemand.core.inference import CovarianceRequest
from smdemand.core.model import Model
from smdemand.core.privacy import check_anonymous
from smdemand.core.variables import Variables, group_codes
from smdemand.numerics import checks, parallel
from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Evaluation


class ChoiceModel(Model):
    """A logit model of choices. Build it with `choice` or `from_formula`.

    The likelihood multiplies over people, so `loglikeobs` and `score_obs` have a row per person.
    """

    _kind = "choice"
    results_class = ChoiceResults
    layout: ChoiceLayout

    def __init__(self, problem: Problem) -> None:
        variables = problem.sets.variables if problem.has_data else None
        self._problem, self._variables = problem, variables
        self.spec, self.context, self.formula = problem.spec, problem.context, problem.spec.formula
        if variables is None:
            chosen, x = np.zeros(1), np.zeros((1, len(self.spec.column_sds)))
        else:
            chosen, x = np.zeros(len(variables.frame)), problem.tasks.x * self.spec.column_sds
            chosen[problem.tasks.base] = 1.0
        self._set_data(
            pd.Series(chosen, name=self.spec.response.expression), pd.DataFrame(x, copy=False)
        )
        self._set_layout(problem.layout)
        self.df_resid = problem.n_tasks - self.nparams
        if variables is None:
            self.endog = self.exog = None

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        draws: int | None = None,
        integration: str = "auto",
        subset: Any = None,
        missing: str = "raise",
        eval_env: int | Mapping[str, Any] = 0,
        **keywords: Any,
    ) -> ChoiceModel:
        """Build a choice model from a formula, as `choice` does.

        Parameters
        ----------
        formula : str
            The column that marks the choice, and the utility: "chosen ~ product + price".
        data : DataFrame
            Long data, with a row for each alternative on offer.
        draws : int, optional
            Draws per person. By default they are refined until the likelihood is accurate.
        integration : str
            How to integrate, as in `choice`.
        subset : mask or row labels, optional
            The rows to use.
        missing : {"raise", "drop"}
            Whether a blank that the model needs is an error, or leaves out its whole task.
        eval_env : int or dict
            Where formulas find functions and constants: so many frames above the caller, or a dict.
        **keywords
            The other arguments of `choice`, of which `task` is required.

        Returns
        -------
        ChoiceModel
            Call its `fit`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> smd.ChoiceModel.from_formula("chosen ~ product + price", data, **keys).exog_names
        ['product[cigarette]', 'product[ecigarette]', 'price']
        """
        refuse_keywords("choice", keywords, [field.name for field in fields(Options)])
        if not isinstance(eval_env, Mapping):
            eval_env = (
                capture_context(1 + checks.count("eval_env", eval_env, least=0, most=50)) or {}
            )
        spec, sets, tasks = learn(formula, data, eval_env, Options(**keywords), subset, missing)
        rule = Rule.choose(integration, draws, spec.utility.dimension)
        return cls(Problem(ChoiceLayout(spec), rule, sets.variables.context, sets, tasks))

    @property
    def units(self) -> Array:
        """Each row's person."""
        return self._problem.sets.person

    def _evaluate(self, theta: Array, *, derivatives: bool) -> Evaluation:
        return self._problem.likelihood(centred=True)(theta, derivatives=derivatives)

    def fit(
        self,
        start_params: Any = None,
        *,
        constraints: Any = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool = False,
        starts: int | None = None,
        match_classes: Any = None,
        maxiter: int = 100,
        seed: int | None = 0,
        n_jobs: int | None = None,
        progress: bool = True,
        disp: bool = False,
        **others: Any,
    ) -> ChoiceResults:
        """Maximise the likelihood by Newton's method, with analytic scores and Hessian.

        Parameters
        ----------
        start_params : Series, dict or array, optional
            Where to start. By default, from a conditional logit and a factor analysis.
        constraints : dict, optional
            Parameters to hold at given values, as in `fit_constrained`.
        cov_type : {"nonrobust", "HC0", "cluster"}, optional
            "HC0" is robust by person. It is the default with `weights`, where "nonrobust" would
            take the weights for counts; otherwise the default is "nonrobust".
        cov_kwds : dict, optional
            For "cluster", {"groups": the name of a column}.
        use_t : bool
            Use t tests on one less than the number of people, rather than z tests.
        starts : int, optional
            Search from this many starting points. By default there is one; latent classes without
            `start_params` get 40, and up to 200 until three agree, or with random coefficients 10.
        match_classes : Series or dict, optional
            The `params` of another fit of this model. Each class then takes the number of the one
            whose coefficients it is nearest to, whatever its share.
        maxiter : int
            The most Newton steps in each stage. It also sets the limit on a fit's whole work.
        seed : int or None
            Sets the draws and the random starts. None gives fresh ones.
        n_jobs : int, optional
            Threads; -1 for one per core. By default, a large fit takes up to eight cores. The
            results do not depend on it.
        progress : bool
            Show a progress bar once the fit has taken a second.
        disp : bool
            Print the outcome.
        **others
            Refused, with what to write in place of statsmodels' `method=` and the like.

        Returns
        -------
        ChoiceResults
            Its `model` is a copy of this one that remembers the draws.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> model = smd.choice("chosen ~ product + price", data, **keys)
        >>> res = model.fit(cov_type="HC0")
        >>> res.converged, res.n_groups, res.nobs
        (True, 100, 1200)
        """
        refuse_keywords(self.fit, others)
        if cov_type is None:
            cov_type = "HC0" if self.spec.keys.weights else "nonrobust"
        covariance = CovarianceRequest(self, cov_type, cov_kwds, use_t)
        held = self._check_constraints(constraints)
        start, like = (
            None if params is None else self.layout.to_theta(self._check_params(params))
            for params in (start_params, match_classes)
        )
        seed = secrets.randbits(32) if seed is None else parallel.check_seed(seed)
        assert seed is not None
        fitted = copy.copy(self)
        problem = fitted._problem
        problem.rule = replace(problem.rule, seed=seed)
        found = estimation.search(
            problem,
            held,
            start,
            like,
            starts=None if starts is None else checks.count("starts", starts, most=1000),
            maxiter=checks.count("maxiter", maxiter, least=0),
            n_jobs=n_jobs,
            progress=checks.flag("progress", progress),
        )
        problem.rule, problem.starts = found.rule, found.starts
        estimate = estimation.estimate_of(problem, found, held)
        if disp:
            print(f"Converged: {estimate.converged}; log-likelihood: {estimate.llf:.3f}")
        return ChoiceResults(fitted, estimate, covariance.answer(estimate))

    def __copy__(self) -> ChoiceModel:
        other = object.__new__(type(self))
        other.__dict__ = vars(self) | {"_problem": copy.copy(self._problem)}
        return other

    def predict(self, params: Any, exog: Any = None, *, level: str = "population") -> pd.Series:
        """Each row's probability of being chosen, under any parameters.

        Parameters
        ----------
        params : Series, dict or array
            The parameters, named as in a fit's `params`.
        exog : DataFrame, optional
            Long data with no need of choices or indicators. By default, the model's own.
        level : {"population", "typical", "subject"}
            As in `ChoiceResults.predict`.

        Returns
        -------
        Series
            The probabilities, with the index of the data.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> model = smd.choice("chosen ~ product + price", data, **keys)
        >>> model.predict([0, 0, 0]).head(5).round(2).tolist()
        [0.2, 0.2, 0.2, 0.2, 0.2]
        """
        theta = self.layout.uncentred(self._check_params(params))
        return Predictor(self._problem, theta, level).predict(exog)

    def simulate(self, params: Any, data: Any = None, *, seed: int | None = None) -> pd.DataFrame:
        """Draw new people's choices and indicators, under any parameters.

        Parameters
        ----------
        params : Series, dict or array
            The parameters, named as in a fit's `params`.
        data : DataFrame, optional
            The tasks, as long data. By default, the model's own.
        seed : int, optional
            The same seed gives the same answers.

        Returns
        -------
        DataFrame
            A copy of the data, with the simulated answers.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> model = smd.choice("chosen ~ product + price", data, **keys)
        >>> params = {"product[cigarette]": 2, "product[ecigarette]": 1, "price": -0.1}
        >>> int(model.simulate(params, seed=0).chosen.sum())
        1200
        """
        theta = self.layout.uncentred(self._check_params(params))
        rng = np.random.default_rng(parallel.check_seed(seed))
        return ChoiceSimulator(self.layout, theta, self._problem.choice_sets(data)).table(rng)

    def _resampled(self, rows: Array, copies: Array) -> ChoiceModel:
        taken, keys = self.variables.take(rows), self.spec.keys
        people = group_codes(
            pd.DataFrame({"copy": copies, "unit": self.units[rows]}), ["copy", "unit"]
        )
        # The formulas may use the id, so the new people get a column of their own.
        label = "_" * max(len(str(name)) for name in taken.frame.columns) + "id"
        frame = taken.frame.assign(**{label: people})
        spec = replace(self.spec, keys=replace(keys, id=label))
        sets = ChoiceSets(replace(taken, frame=frame), spec.keys)
        tasks = spec.tasks(sets, observed=True)
        columns = spec.coding.columns
        kept = [
            j for j, c in enumerate(columns) if not c.latent and j not in spec.coding.determined
        ]
        check_rank("formula", sets.centred(tasks.x)[:, kept], [columns[j].name for j in kept])
        if spec.classes:
            check_rank("membership", tasks.members, spec.classes.membership.names)
        for indicator, given in zip(spec.indicators, tasks.answers.T, strict=True):
            if pd.Series(given).nunique() < max(len(indicator.levels), 2):
                raise ValueError(f"These rows lack a level of the indicator {indicator.name!r}.")
        rule = replace(self._problem.rule, automatic=False)
        problem = Problem(ChoiceLayout(spec), rule, self.context, sets, tasks)
        problem.needs_errors = False
        return ChoiceModel(problem)

    def _on(self, data: pd.DataFrame, formula: str) -> ChoiceModel:
        """The same model on other data, whose answers are on the left of `formula`."""
        response = replace(
            self.spec.response, expression=split(formula, self.spec.coding.latent)[0]
        )
        spec = replace(self.spec, formula=formula, response=response)
        names = [response.expression, *checks.names("worst", response.worst)]
        names += checks.names("alt", spec.alt) + [each.name for each in spec.indicators]
        sets = spec.new_sets(data, self.context).including("data", names)
        keywords: dict[str, Any] = {
            "integration": "auto",
            "draws": None,
        } | self._problem.rule.keywords()
        rule = Rule.choose(**keywords, dimension=spec.utility.dimension)
        return ChoiceModel(Problem(ChoiceLayout(spec), rule, self.context, sets))

    def _answered(self, answers: Mapping[str, Any], source: pd.DataFrame) -> ChoiceModel:
        """The same model with these columns of answers. `source` has every column of its rows."""
        problem = self._problem
        sets = problem.sets.assign(answers)
        sets.variables = replace(sets.variables, source=source.assign(**answers))
        tasks = self.spec.with_answers(problem.tasks, sets)
        return ChoiceModel(Problem(self.layout, problem.rule, self.context, sets, tasks))

    def _designs(self) -> list[Design]:
        return self.spec.designs

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        if self._variables is not None and not with_data:
            ids = self.spec.keys.of_person
            kept = {name: summary.levels for name, summary in self.spec.summaries.items()}
            check_anonymous(self._designs(), self.variables, ids, self.units, self.units, kept=kept)
        return {
            "specification": SPECIFICATION_SCHEMA.dump(self.spec),
            "rule": RULE_SCHEMA.dump(self._problem.rule),
            "context": storage.portable(self.context),
            "sample": SAMPLE_SCHEMA.dump(self._problem.sample),
            "alternatives": ALTERNATIVES_SCHEMA.dump(self._problem.alternatives),
            "starts": self._problem.starts,
            "frame": self.variables.frame if with_data else None,
            "other_columns": None,
        }

    @classmethod
    def _from_state(cls, state: Mapping[str, Any]) -> ChoiceModel:
        spec, frame = SPECIFICATION_SCHEMA.load(state["specification"]), state["frame"]
        rule, context = RULE_SCHEMA.load(state["rule"]), state["context"]
        sets = None
        if frame is not None:
            sets = ChoiceSets(Variables.restored(frame, context, state["other_columns"]), spec.keys)
        problem = Problem(ChoiceLayout(spec), rule, context, sets)
        problem.starts = state["starts"]
        if sets is None:
            problem.sample = SAMPLE_SCHEMA.load(state["sample"])
            if state["alternatives"] is not None:
                problem.alternatives = ALTERNATIVES_SCHEMA.load(state["alternatives"])
        return cls(problem)
