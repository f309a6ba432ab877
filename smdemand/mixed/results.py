"""What every fitted mixed model has: its subjects' effects, and predictions at three levels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.hypotheses import Incomparable
from smdemand.core.prediction import Prediction
from smdemand.core.results import Results
from smdemand.integration.marginal import Marginal
from smdemand.integration.posterior import for_slopes
from smdemand.mixed import comparison
from smdemand.mixed.comparable import comparable
from smdemand.mixed.likelihood_ratio import corrected_p
from smdemand.mixed.model import MixedModel
from smdemand.mixed.predicting import RowsAtLevel
from smdemand.mixed.predictors import Predictors
from smdemand.mixed.subjects import POSTERIOR_SCHEMA, Posterior, means_from_scores
from smdemand.numerics.arrays import Array, constant_within, first_rows
from smdemand.numerics.process import batch_of_fits


class MixedResults(Results):
    """A fitted curve, pooled or with random effects."""

    model: MixedModel
    _kept: Any = None
    """Summaries of the rows that a subclass keeps once they are gone."""

    @property
    def nobs(self) -> int:
        """The number of rows in the fit, which is the n of BIC."""
        return self.model.spec.counts.rows

    @property
    def n_groups(self) -> int | None:
        """The number of subjects; None for a pooled fit."""
        return self.model.spec.n_units if self.model.spec.blocks else None

    @property
    def at_limit(self) -> bool:
        """Whether the maximum is at a limit of the model, such as k = infinity."""
        return bool(self.model.layout.limits)

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood of this model, on these rows, with no covariates."""
        plain = dict.fromkeys(self.model.spec.designs, "~ 1")
        complete = self.model.offered.frame.notna().all(axis=1)
        options = self._refit_options() | {"constraints": None}
        return self.model.respecified(keep=complete, **plain).fit(**options).llf

    @cached_property
    def _shapes(self) -> dict[str, float]:
        return self.model.layout.unpack(self.estimate.params).shapes

    @cached_property
    def _likelihood(self) -> Marginal:
        """The exact likelihood, with working rules that suit the estimates."""
        return self.model._fitted_likelihood or self.model._likelihood_at(self.estimate.params)

    @cached_property
    def _posterior(self) -> Posterior:
        """The means and covariances of the random effects, given the data."""
        return self.model._posterior(self.estimate.params, self._likelihood)

    @cached_property
    def _posterior_slopes(self) -> Array:
        """How the posterior means move with each parameter."""
        params, model, likelihood = self.estimate.params, self.model, self._likelihood
        mean = means_from_scores(model.problem, model.layout, likelihood, params)
        if mean is None:
            working = likelihood.transform @ model.layout.to_theta(params)
            coarse = replace(likelihood, hierarchy=for_slopes(likelihood.hierarchy, working))

            def mean(at: Array) -> Array:
                return model._posterior(at, coarse).mean

        base = mean(params)
        slopes = np.zeros((*base.shape, len(params)))
        multiples = self._intercept_multiples()
        for i, step, moved in self._nudges():
            if i not in multiples:
                slopes[..., i] = (mean(moved) - base) / step
        for i, (intercept, column) in multiples.items():
            slopes[..., i] = column[:, None] * slopes[..., intercept]
        return slopes

    def _nudges(self) -> Iterator[tuple[int, float, Array]]:
        """Each estimated parameter's place, a step in it, and the parameters after that step.

        The steps are long enough for a quadrature's error not to matter.
        """
        params, model = self.estimate.params, self.model
        theta = model.layout.to_theta(params)
        directions = model._theta_slopes(theta)
        for i, step in enumerate(self._difference_steps(0.02)):
            if step and model.parameters[i].kind == "correlation":
                # One correlation of three may have no room to move alone; the factor always has.
                step = min(step, 0.01 / (np.abs(directions[:, i]).max() + 1e-300))
                yield i, step, model.layout.to_params(theta + step * directions[:, i])
            elif step:
                yield i, step, params + step * np.eye(len(params))[i]

    def _intercept_multiples(self) -> dict[int, tuple[int, Array]]:
        """Between-subject coefficients act on a subject as the intercept does, times a column."""
        problem, layout = self.model.problem, self.model.layout
        place, rows = np.cumsum(layout.reported) - 1, first_rows(problem.innermost)
        found = {}
        for part, matrix in problem.matrices.items():
            if (matrix[:, 0] == 1).all():
                index = place[layout.index[part]]
                for j in np.flatnonzero(constant_within(matrix, problem.units))[1:]:
                    found[index[j]] = index[0], matrix[rows, j]
        return found

    @property
    def random_effects(self) -> pd.DataFrame:
        """The posterior mean of each effect, a row for each subject (or visit, if nested)."""
        layout, blocks = self.model.layout, self.model.spec.blocks
        if not blocks:
            function = self.model.spec.options.function
            raise ValueError(f"This fit has no random effects. Pass re='id' to {function}.")
        names = [name + c.suffix for c in layout.covariances for name in c.effects]
        parts = [part for block in blocks for part in block.parts]
        units = layout.multipliers[[layout.index[part][0] for part in parts]]
        return self.model._directory.table(self._posterior.mean / units, names)

    @property
    def fittedvalues(self) -> pd.Series:
        """Each fitted row's mean, on its own subject's curve."""
        return self._predict(None, None, "mean")

    @property
    def resid(self) -> pd.Series:
        """Consumption less `fittedvalues`."""
        fitted = self.fittedvalues
        return self.model.endog - fitted

    def _predict(self, new: Any, level: str | None, which: str) -> pd.Series:
        rows = self.model._rows_at(new, level)
        posterior = self._posterior if rows.uses_posterior else None
        values = self.model._predict(rows, self.estimate.params, posterior, which)
        return pd.Series(values, index=rows.index, name=f"{which} ({rows.level})")

    def get_prediction(
        self, new: Any = None, *, level: str | None = None, which: str = "mean", exog: Any = None
    ) -> Prediction:
        """Predict as `predict` does, with standard errors and confidence intervals.

        Parameters
        ----------
        new : DataFrame or dict, optional
            New rows. By default, the fitted rows.
        level : {"subject", "typical", "population"}, optional
            Use each subject's own random effects (the default for the fitted rows), set them to
            zero, or average over them (the default for new rows).
        which : str
            The quantity to predict, as in `predict`.
        exog : DataFrame or dict, optional
            The same as `new`, under statsmodels' name.

        Returns
        -------
        Prediction
            Its `summary_frame` has the predictions, their standard errors and their intervals.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
        >>> res.get_prediction(data.head(2), level="subject").summary_frame().round(1)
        mean (subject)  mean  mean_se  mean_ci_lower  mean_ci_upper
        0                8.9      0.5            8.0           10.0
        1                8.5      0.4            7.7            9.5
        """
        model, rows = self.model, self.model._rows_at(new if exog is None else exog, level)
        model._predict(rows, self.estimate.params, None, which)
        found = self._infer(rows, lambda each: model._quantity(each, rows.rows.x, which))
        return Prediction(
            *found, rows.index, model._interval_kind(which), f"{which} ({rows.level})"
        )

    def _infer(
        self, rows: RowsAtLevel, function: Callable[[Predictors], Array]
    ) -> tuple[Array, Array, Array]:
        """A function of the rows' predictors, with its standard errors and degrees of freedom.

        At the subject level, standard errors include the subject's posterior variance and the
        uncertainty of the parameters.
        """
        estimate = self.estimate.params

        def at(params: Array) -> Array:
            posterior = self._posterior if rows.uses_posterior else None
            if rows.match is not None:
                means = self._posterior.mean + self._posterior_slopes @ (params - estimate)
                posterior = replace(self._posterior, mean=means)
            return function(rows.predictors(params, posterior))

        values, errors, df = self.delta(at)
        if rows.match is not None:
            errors = np.sqrt(
                errors**2 + rows.posterior_variance(function, estimate, self._posterior)
            )
        return values[rows.which_row], errors[rows.which_row], df[rows.which_row]

    def _refit_options(self) -> dict[str, Any]:
        return {
            "integration": "laplace" if self.model._laplace else "adaptive",
            "use_t": self.use_t,
            "constraints": self.estimate.held,
        }

    @property
    def _unit_name(self) -> str:  # type: ignore[override]
        return "subject" if self.model.spec.blocks else "row"

    def _comparable_params(self) -> pd.Series:
        found = comparable(self.model.layout, self.estimate.params)
        return pd.Series({parameter.name: value for parameter, value in found.items()})

    def _why_not_comparable(self, other: Results) -> Incomparable | None:
        if type(other) is not type(self):
            return Incomparable("they are different kinds of model")
        return comparison.why_not_comparable(self.model.spec, other.model.spec)

    def _bounded_constraints(self, restricted: Results) -> int:
        return comparison.bounded_constraints(self.model, restricted.model)

    def _likelihood_ratio_p(
        self, restricted: Results, statistic: float, df: int, on_boundary: int
    ) -> float:
        return corrected_p(self, restricted, statistic, df, on_boundary)

    def _boundary_test(self, chosen: Array) -> tuple[list[float], str]:
        mixture = self.model.spec.family.mixture
        own = [p for p, wanted in zip(self.model.parameters, chosen, strict=True) if wanted]
        testable = all(mixture and mixture.name in p.parts and p.column != "Intercept" for p in own)
        if not (testable and self.model.has_data and self.converged) or any(
            p.name in self.estimate.held for p in own
        ):
            return super()._boundary_test(chosen)
        options = self._refit_options()
        options["constraints"] = self.estimate.held | {p.name: 0.0 for p in own}
        # The curve hardly moves, so only the chances start afresh.
        start = self.params.mask([p.parts == own[0].parts for p in self.model.parameters], 0.0)
        with batch_of_fits():
            restricted = self.model.fit(start, **options)
        try:
            statistic, p, df = self.compare_lr_test(restricted)
        except ValueError:  # One of the two fits is not at its maximum.
            return super()._boundary_test(chosen)
        return [statistic, p, df, np.nan], "a chance is 0 or 1, so this is a likelihood-ratio test"

    def _notes(self) -> list[str]:
        spec = self.model.spec
        return [
            *spec.curve.notes(self.converged),
            *spec.family.notes(),
            *spec.notes,
            *super()._notes(),
        ]

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        has_subjects = with_data and self.model.has_data and self.model.spec.blocks
        posterior = POSTERIOR_SCHEMA.dump(self._posterior) if has_subjects else None
        return super()._state(with_data=with_data) | {"posterior": posterior}

    @classmethod
    def _from_state(cls, model: Any, state: Mapping[str, Any]) -> Results:
        results = super()._from_state(model, state)
        if state["posterior"] is not None:
            results.__dict__["_posterior"] = POSTERIOR_SCHEMA.load(state["posterior"])
        return results
