"""What the measures, figures and text of a choice fit need to know of it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from smdemand.choices.fitting.problem import Problem
from smdemand.choices.measures.class_summary import ClassSummary
from smdemand.choices.measures.price_effect import PriceFault
from smdemand.core.parameters import critical_value
from smdemand.core.results import Results
from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian

_NO_VARIANCE = 1e-7


class ChoiceFit(Results):
    """A fit's estimates on the scale that the utility works in."""

    @property
    def _problem(self) -> Problem:
        return self.model._problem

    @property
    def _unit_name(self) -> str:  # type: ignore[override]
        """What the likelihood treats as independent."""
        return "person" if self._problem.spec.keys.id else "task"

    @property
    def nobs(self) -> int:
        """The number of tasks."""
        return self._problem.n_tasks

    @property
    def n_groups(self) -> int:
        """The number of people; without `id`, of tasks."""
        return self._problem.sample.n_people

    @cached_property
    def _theta(self) -> Array:
        return self._problem.layout.uncentred(self.estimate.params)

    @cached_property
    def _theta_slopes(self) -> Array:
        return self._gradient(self._problem.layout.uncentred)

    @cached_property
    def _theta_cov(self) -> Array:
        return self._theta_slopes @ self.inference.cov @ self._theta_slopes.T

    @cached_property
    def _infinite(self) -> Array:
        """Which parameters have no finite estimate."""
        held = np.isin(self.model.exog_names, list(self.estimate.held))
        return self.estimate.at_bound & (self._kinds == "real") & ~held

    @cached_property
    def _unbounded_axes(self) -> Array:
        """`theta` by directions: those in which the likelihood is flat, out to infinity."""
        slopes = self._theta_slopes[self._infinite]
        variances, axes = np.linalg.eigh(slopes @ self.estimate.cov @ slopes.T)
        return np.eye(len(self._infinite))[:, self._infinite] @ axes[:, variances < _NO_VARIANCE]

    @cached_property
    def _class_summary(self) -> ClassSummary:
        return ClassSummary.of(self._problem, self._theta)

    def _standard_errors(self, gradient: Array) -> tuple[Array, Array]:
        """Standard errors and their degrees of freedom, from gradients in `theta`.

        A value that depends on how far a coefficient went toward infinity has none.
        """
        std_err, df = self._delta_method(gradient @ self._theta_slopes)
        if self._infinite.any():
            std_err[np.abs(gradient @ self._unbounded_axes).sum(axis=-1) > std_err + 1e-4] = np.nan
        return std_err, df

    def _delta(
        self, function: Callable[[Array], Array], step: float = 1e-4
    ) -> tuple[Array, Array, Array]:
        """As `delta`, for a function of `theta`. `step` is in standard errors."""
        steps = np.nan_to_num(step * np.sqrt(np.abs(np.diag(self._theta_cov))))
        gradient = jacobian(function, self._theta, steps)
        return function(self._theta), *self._standard_errors(gradient)

    def _faults_at(
        self, money: Array, centre: Callable[[Array], Array], alpha: float
    ) -> list[PriceFault]:
        """What is wrong with each class's typical marginal utility of money.

        `money` is points by rows by columns, and `centre` gives the points' typical nodes.
        """
        utility, places = self._problem.spec.utility, self._problem.layout.places

        def marginal(theta: Array) -> Array:
            typical = (utility.tastes(own, centre(own)[:, :, None]) for own in theta[places])
            return np.array([(money @ tastes)[..., 0] for tastes in typical])

        value, std_err, df = self._delta(marginal)
        unsure = value < critical_value(alpha, df) * std_err
        where = [f" in class {k + 1}" * (len(places) > 1) for k in range(len(places))]
        return list(map(PriceFault, value <= 0, unsure, where, strict=True))

    def _price_faults(self, money: Array, alpha: float) -> list[PriceFault]:
        centre = np.zeros((1, self._problem.spec.utility.dimension))
        return self._faults_at(money[None], lambda theta: centre, alpha)
