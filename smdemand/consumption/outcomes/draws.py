"""The subjects' metrics, and the columns of the outcome's formula, at each posterior draw."""

from dataclasses import replace

import numpy as np
import pandas as pd

from smdemand.consumption.measures.covariates import Covariates, Grid
from smdemand.consumption.measures.groups import Curves, Groups
from smdemand.consumption.measures.metrics import NEVER, ModelMetrics
from smdemand.consumption.measures.population import QUIT_ALREADY
from smdemand.consumption.outcomes.subjects import Subjects
from smdemand.core.design import Design
from smdemand.core.variables import Variables
from smdemand.mixed.predictors import Predictors
from smdemand.mixed.results import MixedResults
from smdemand.mixed.sampling import Weighted
from smdemand.numerics.arrays import Array

_CURVES_AT_ONCE = 10_000


class MetricDraws:
    """Arrays here are points by subjects. The points are the draws, and then, in a model with
    non-buyers, one more for the subject as a non-buyer."""

    def __init__(self, results: MixedResults, subjects: Subjects, sample: Weighted) -> None:
        cells, self.subjects = results.model.variables.frame.iloc[subjects.rows], subjects
        grid = Grid.of_single_cells(cells[subjects.ids], cells)
        self.groups = Groups(results, Covariates(results.model), grid, "subject")
        self.has_mixture, (size, n) = bool(results.model.spec.family.mixture), sample.on_curve.shape
        # A power of 2, so that the first half of the draws is a whole number of batches.
        self.step = min(2 ** int(np.log2(max(_CURVES_AT_ONCE / n, 1))), size // 2)
        self._metrics = [
            ModelMetrics(self.groups, subjects.metrics, False, self._curves(sample, start))
            for start in range(0, size, self.step)
        ]
        self._never = self.groups.of_subjects(self.groups.fitted.predictors.with_zero_chance(1.0))
        self._of_nonbuyers = []
        if self.has_mixture:
            found = ModelMetrics(self.groups, subjects.metrics, False).measure(self._never)
            self._of_nonbuyers = [found]
        self.values, self.reasons = self.measure(sample)

    def _curves(self, sample: Weighted, start: int) -> Curves:
        shape, some = sample.on_curve.shape, slice(start, start + self.step)
        own: Predictors = sample.predictors.with_zero_chance(0.0)
        linear = {part: np.broadcast_to(v, shape)[some].ravel() for part, v in own.linear.items()}
        return self.groups.of_subjects(replace(own, linear=linear))

    def measure(self, sample: Weighted) -> tuple[Array, Array]:
        """Metrics by points by subjects, for the first draws; and the reasons for any NaN."""
        size, n = sample.on_curve.shape
        found = [
            self._metrics[start // self.step].measure(self._curves(sample, start))
            for start in range(0, size, self.step)
        ]
        by_metric = list(zip(*found, *self._of_nonbuyers, strict=True))
        shape = (len(by_metric), size + self.has_mixture, n)
        values = [np.concatenate([each.value for each in own]) for own in by_metric]
        reasons = [np.concatenate([each.reason for each in own]) for own in by_metric]
        why = np.reshape(reasons, shape)
        # Someone who has quit by the lowest price is kept, with the least breakpoint there is.
        return np.where(why == QUIT_ALREADY, 0.0, np.reshape(values, shape)), why

    def learn(self, weights: Array, *, buyers_only: bool) -> Design:
        """The design, with any centres, scales and knots taken from the true values.

        With `buyers_only` it is learnt where no metric is 0, so that logs are finite.
        """
        usable = np.isfinite(self.values).all(axis=0)
        if buyers_only:
            amounts = self.values[[name != NEVER for name in self.subjects.metrics]]
            usable &= (amounts != 0).all(axis=0)
        totals = np.cumsum((weights * usable).T)
        steps = np.arange(0.5, 16 * totals[-1]) / 16
        subjects, points = np.divmod(np.searchsorted(totals, steps), len(weights))
        own = self.subjects.variables.take(subjects)
        frame = own.frame.assign(**self._named(self.values[:, points, subjects]))
        variables = Variables(frame, own.context, own.source)
        design, matrix = Design.learn("formula", self.subjects.right, variables)
        design.check_row_by_row(variables, matrix)
        return design

    def columns(self, design: Design, values: Array, which: Array) -> Array:
        """Points by these subjects by columns; NaN or infinite where the formula is."""
        size, variables = values.shape[1], self.subjects.variables
        rows = variables.frame[list(design.columns)].iloc[np.tile(which, size)]
        rows = rows.assign(**self._named(values[:, :, which].reshape(len(values), len(rows))))
        matrix = design.matrix(rows, variables.context, finite=False)
        return matrix.reshape(size, len(which), -1)

    def _named(self, values: Array) -> dict[str, Array]:
        return dict(zip(self.subjects.metrics, values, strict=True))

    def why_undefined(self, weights: Array) -> pd.Series:
        """For each subject, what makes the formula fail at the heaviest of these points."""
        point, reasons = weights.argmax(axis=0), np.full(weights.shape[1], "", dtype=object)
        place = (point, np.arange(len(point)))
        for name, values, own in zip(self.subjects.metrics, self.values, self.reasons, strict=True):
            why = f"{name} may be undefined: " + own[place]
            reasons = np.where((reasons == "") & np.isnan(values[place]), why, reasons)
        reasons[reasons == ""] = "the formula may not be finite at their metrics"
        if self.has_mixture:
            reasons[point == len(weights) - 1] = (
                "they may never buy, and the formula is then not finite"
            )
        return pd.Series(reasons)
