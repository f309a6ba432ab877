"""The curves of a table's groups, and the uncertainty of what is computed from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.measures.covariates import Covariates, Grid, Shares
from smdemand.consumption.measures.quantities import quantity, why_undefined
from smdemand.consumption.measures.thinning import thinned
from smdemand.core.parameters import critical_value, interval
from smdemand.families.family import Family
from smdemand.mixed.layout import Unpacked
from smdemand.mixed.predicting import LEVELS, RowsAtLevel
from smdemand.mixed.predictors import Predictors, Rows
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, members, run_starts

MOST_POPULATION_CELLS = 20_000
type Inferred = tuple[Array, Array, Array]
"""Estimates, their standard errors, and their degrees of freedom."""
_LAST = ("extrapolated", "note")
_NO_SHARES = "the factors' cells count equally, since their shares went with the data"


@dataclass(frozen=True)
class Curves:
    """One curve for each group: the weighted mean of its cells, which are a run of `predictors`."""

    predictors: Predictors
    group: Array
    weights: Array
    never: Array
    """Each group's share of people who never buy."""
    repriced: Callable[[Array, Array], Predictors] | None = None
    """Some cells at some prices, for a model whose formulas use price."""
    family: Family | None = None
    """A family to use in place of the model's own."""

    def __len__(self) -> int:
        return len(self.never)

    def average(self, cells: Array) -> Array:
        """Each group's mean, among its buyers, of a value for each cell."""
        weights = self.weights * (1 - self.predictors.zero_chance)
        total = np.bincount(self.group, np.where(weights > 0, weights * cells, 0.0))
        return total / np.bincount(self.group, weights)

    def at(self, groups: Array, price: Array, which: str) -> Array:
        """A kind of prediction for these groups, at a row of prices for each."""
        point, cells = members(np.bincount(self.group), np.repeat(groups, price.shape[1]))
        prices = price.ravel()[point]
        own = self.repriced(cells, prices) if self.repriced else self.predictors.take(cells)
        own, weights = replace(own, rough=self.predictors.rough), self.weights[cells]
        if which in ("mean_positive", "elasticity") and len(cells) > price.size:
            # These are ratios, so a cell counts by its share of what they divide by.
            by = "mean" if which == "elasticity" else "prob_positive"
            weights = weights * quantity(own, prices, by, self.family)
            weights = weights / np.bincount(point, weights)[point]
        values = np.where(weights == 0, 0.0, weights * quantity(own, prices, which, self.family))
        return np.bincount(point, values, price.size).reshape(price.shape)

    def of_buyers(self) -> Curves:
        """The same curves for someone who never quits."""
        return replace(self, family=self.predictors.spec.family.of_buyers)

    def roughly(self) -> Curves:
        """The same curves, averaged over the effects just finely enough for a gradient."""
        return replace(self, predictors=replace(self.predictors, rough=True))


class Groups:
    """The groups of one table, at one level.

    A typical group is one buyer's curve, from its cells' mean predictors. A population is the
    mixture of its cells.
    """

    def __init__(
        self, results: MixedResults, covariates: Covariates, grid: Grid, level: str
    ) -> None:
        self.results, self.covariates, self.model = results, covariates, results.model
        self.grid, self.level, self.caveat = grid, level, ""
        self._subjects: RowsAtLevel | None = None
        self._repriced_rows: dict[bytes, Rows] = {}
        if level == "subject":
            self._subjects = self.model._rows_at(grid.cells, level)
        else:
            self._arrange()
        self.fitted = self.curves(results.estimate.params)

    @classmethod
    def of(
        cls,
        results: MixedResults,
        covariates: Covariates,
        by: Sequence[str],
        at: Mapping[str, list[Any]],
        level: str,
        weights: str = "proportional",
        own: Sequence[str] | None = None,
    ) -> Groups:
        """The groups that `by` and `at` ask for.

        A population's group is the people with its values of the covariates in `own`, which by
        default are those of `by`. Its other labels are given to all of them.
        """
        checks.one_of("level", level, LEVELS)
        equal = checks.one_of("weights", weights, ["equal", "proportional"]) == "equal"
        if level == "subject":
            return cls(results, covariates, covariates.subjects(by, at), level)
        labels, caveat = covariates.labels(by, at), ""
        factors = {name: v for name, v in covariates.factors.items() if name not in labels}
        own = covariates.observed(by, at) if own is None else own
        if equal or not (factors or (level == "population" and results.model.has_data)):
            shares, own = Shares.equal(factors), []
        elif results.model.has_data:
            shares = covariates.shares()
        elif results._kept is None:
            shares, own, caveat = Shares.equal(factors), [], _NO_SHARES
        else:
            shares, caveat = results._kept.shares(), results._kept.caveat
        if level == "typical":
            shares, own = shares.of(list(factors)), []
        groups = cls(results, covariates, covariates.grid(labels, shares, own), level)
        groups.caveat = caveat
        return groups

    def _arrange(self) -> None:
        """Thin a population's cells, or average a typical group's over those that have buyers."""
        spec, grid = self.model.spec, self.grid
        self._rows = rows = self._rows_of(grid.cells)
        cells = Predictors.of(spec, self.model.layout.unpack(self.results.estimate.params), rows)
        if self.level == "typical":
            weights = grid.weights * np.where(cells.zero_chance < 1, 1.0, 1e-300)
            self._typical_weights = weights / np.bincount(grid.group, weights)[grid.group]
            self._typical_rows = self._averaged(rows, grid.group, self._typical_weights)
        elif spec.blocks:
            weights = thinned(cells, rows, grid.group, grid.weights)
            if len(kept := np.flatnonzero(weights)) > MOST_POPULATION_CELLS:
                raise ValueError(
                    f"level='population' would average {len(kept):,} curves; the limit "
                    f"is {MOST_POPULATION_CELLS:,}. Ask for fewer groups with by= and at=."
                )
            self.grid = Grid(grid.labels, grid.cells.iloc[kept], grid.group[kept], weights[kept])
            self._rows = rows.take(kept)

    @property
    def parts_moved_by_price(self) -> set[str]:
        """The parts whose formulas use price."""
        parts = self.covariates.parts
        return {part for name in self.covariates.moved_by_price for part in parts[name]}

    def why_undefined(self, which: str) -> str | None:
        """Why these curves do not give this kind of prediction, or None if they do."""
        if reason := why_undefined(self.fitted.predictors, which):
            return reason
        if self.parts_moved_by_price and self.fitted.repriced is None:
            return "a formula for a part of the model uses price: use get_prediction at each price"
        return None

    def curves(self, params: Array) -> Curves:
        """The curves at these parameters; for subjects, with the fit's own posterior means."""
        if self._subjects is not None:
            return self.of_subjects(self._subjects.predictors(params, self.results._posterior))
        spec, values, grid = self.model.spec, self.model.layout.unpack(params), self.grid
        cells = Predictors.of(spec, values, self._rows, population=self.level == "population")
        never = np.bincount(grid.group, grid.weights * cells.zero_chance)
        curves = Curves(cells, grid.group, grid.weights, np.round(never, 14))
        if self.level == "typical":
            typical = Predictors.of(spec, values, self._typical_rows).on_curve()
            curves = replace(_single(typical), never=curves.never)
        if self.covariates.moved_by_price == [self.covariates.price_name]:
            return replace(curves, repriced=lambda *where: self._repriced(values, *where))
        return curves

    def infer(self, function: Callable[[Curves], Array]) -> Inferred:
        """A function of the curves, groups first, with its errors and degrees of freedom."""
        with np.errstate(all="ignore"):
            if self._subjects is not None:
                return self.results._infer(
                    self._subjects, lambda each: function(self.of_subjects(each))
                )
            return self.results.delta(lambda params: function(self.curves(params)))

    def table(
        self,
        found: Inferred,
        columns: Mapping[str, Any],
        kinds: Array,
        reasons: Array,
        alpha: float,
    ) -> pd.DataFrame:
        """A row for each group and each of `found`'s columns, which `columns` describe."""
        estimate, errors, df = found
        errors = np.where(np.isnan(estimate), np.nan, errors)
        distinct, which = np.unique(df, return_inverse=True)
        margin = critical_value(alpha, distinct)[which].reshape(df.shape) * errors
        lower, upper = interval(estimate, margin, kinds)
        numbers = {"estimate": estimate, "std_err": errors, "lower": lower, "upper": upper}
        return self.labelled(self.grid.labels, {**columns, **numbers}, reasons, alpha)

    def labelled(
        self, labels: pd.DataFrame, columns: Mapping[str, Any], reasons: Array, alpha: float
    ) -> pd.DataFrame:
        """Arrays with a first axis of `labels` as a long table, with the level and reasons."""
        caveat = self.caveat if self.results.converged else "the fit did not converge"
        first = {name: value for name, value in columns.items() if name not in _LAST}
        columns = {
            **first,
            "level": self.level,
            "reason": np.where(reasons == "", caveat, reasons),
        } | {name: columns[name] for name in _LAST if name in columns}
        body = {name: np.broadcast_to(a, reasons.shape).ravel() for name, a in columns.items()}
        keys = labels.iloc[np.repeat(np.arange(len(labels)), reasons.size // len(labels))]
        keys = keys.rename(columns={name: f"{name}_" for name in body})
        table = pd.concat([keys.reset_index(drop=True), pd.DataFrame(body)], axis=1)
        table.attrs["alpha"] = alpha
        return table

    def of_subjects(self, predictors: Predictors) -> Curves:
        """The subjects' curves. The predictors may run through the subjects several times."""
        price_name, spec = self.covariates.price_name, self.model.spec
        random = {
            name for block in spec.blocks for term in block.terms for name in term.design.columns
        }
        if self.covariates.moved_by_price != [price_name] or price_name in random:
            return _single(predictors)
        coefficients = self.model.layout.unpack(self.results.estimate.params).coefficients

        def repriced(cells: Array, price: Array) -> Predictors:
            assert self._subjects is not None
            chosen, cells = cells, cells % len(self.grid.cells)
            own, price = self._subjects.rows.take(cells), np.clip(price, *spec.x_range[[0, 2]])
            if (key := cells.tobytes() + price.tobytes()) not in self._repriced_rows:
                priced = self.grid.cells.iloc[cells].assign(**{price_name: price})
                self._repriced_rows[key] = self._rows_of(priced, own)
            matrices = self._repriced_rows[key].matrices
            shifts = {
                part: (matrices[part] - own.matrices[part]) @ coefficients[part]
                for part in self.parts_moved_by_price
            }
            return predictors.take(chosen).moved(shifts)

        return replace(_single(predictors), repriced=repriced)

    def _rows_of(self, cells: pd.DataFrame, known: Rows | None = None) -> Rows:
        """The cells' designs. Those that price does not move may be `known`."""
        spec, context = self.model.spec, self.model.context
        matrices = {
            part: design.matrix(cells, context)
            if known is None or part in self.parts_moved_by_price
            else known.matrices[part]
            for part, design in spec.designs.items()
        }
        blocks = spec.blocks if self.level == "population" else []
        effects = [np.zeros((len(cells), 0)), *(block.matrix(cells, context) for block in blocks)]
        return Rows(np.ones(len(cells)), matrices, np.hstack(effects))

    def _averaged(self, rows: Rows, group: Array, weights: Array) -> Rows:
        starts = run_starts(np.bincount(group))
        means = {
            part: np.add.reduceat(m * weights[:, None], starts) for part, m in rows.matrices.items()
        }
        return Rows(rows.x[starts], means, rows.effects[starts])

    def _repriced(self, values: Unpacked, chosen: Array, price: Array) -> Predictors:
        key, typical = chosen.tobytes() + price.tobytes(), self.level == "typical"
        if key not in self._repriced_rows:
            point, cells = np.arange(len(chosen)), chosen
            if typical:
                point, cells = members(np.bincount(self.grid.group), chosen)
            priced = self.grid.cells.iloc[cells].assign(
                **{self.covariates.price_name: price[point]}
            )
            rows = self._rows_of(priced, self._rows.take(cells))
            self._repriced_rows[key] = (
                self._averaged(rows, point, self._typical_weights[cells]) if typical else rows
            )
        found = Predictors.of(
            self.model.spec, values, self._repriced_rows[key], population=not typical
        )
        return found.on_curve() if typical else found


def _single(predictors: Predictors) -> Curves:
    """A group for each row."""
    n = len(predictors)
    return Curves(predictors, np.arange(n), np.ones(n), predictors.zero_chance)
