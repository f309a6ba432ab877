"""The change in consumer surplus between two scenarios."""

from typing import Any

import numpy as np

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.measures.market import By, subgroups
from smdemand.choices.measures.price_effect import NO_MEAN
from smdemand.choices.measures.probabilities import Predictor
from smdemand.choices.measures.ratios import Ratios
from smdemand.core.design import as_numbers
from smdemand.core.variables import group_index
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array


class Welfare:
    """Two scenarios of the same tasks. See `Forecasts.welfare`."""

    def __init__(
        self, predictor: Predictor, base: Any, new: Any, price: str | None, by: By
    ) -> None:
        problem = predictor.problem
        self.predictor, self.spec = predictor, problem.spec
        self.price = self.spec.price_column(price)
        if new is None:
            raise TypeError("new must be a DataFrame of the tasks after the policy, not None.")
        self.sets = [problem.choice_sets(data) for data in (base, new)]
        self._check_same_tasks()
        self.groups, self.labels = subgroups(self.sets[0], by)
        self.by_task = self._money()
        distinct = np.unique(self.by_task.astype(np.float32), axis=0, return_index=True)[1]
        self.money = self.by_task[distinct]
        """The distinct changes in the columns that one unit less of price makes."""
        self.tasks = [predictor.tasks(sets) for sets in self.sets]
        before, after = self.tasks
        for name in ("logs", "covariates", "members", "weights"):
            if not np.allclose(getattr(before, name), getattr(after, name)):
                raise ValueError(
                    "new changes the people or their weights, and welfare compares the same people "
                    "under two sets of alternatives. Change only attributes and availability."
                )
        if predictor.level == "population":
            self._check_mean()

    def value(self, gradient: bool) -> Array:
        """The mean change in each subgroup, or its gradient."""
        predictor = self.predictor
        money = np.pad(self.by_task, ((0, 0), (predictor.n_shifts, 0)))
        before, after = (
            predictor.totals(sets, tasks, self.groups[sets.task], gradient, money[sets.task])
            for sets, tasks in zip(self.sets, self.tasks, strict=True)
        )
        return ((after - before).T / np.bincount(self.groups, self.tasks[0].weights)).T

    def _check_same_tasks(self) -> None:
        keys = self.spec.keys.of_task
        before, after = (group_index(sets.frame, keys, sets.task_rows) for sets in self.sets)
        if before.tolist() != after.tolist():
            odd = checks.listing(sorted(set(before) ^ set(after), key=str), 3)
            raise ValueError(
                f"new and base must hold the same tasks, but {' and '.join(keys)} differ in {odd}. "
                "A ban must leave each task an alternative, such as the opt-out. To value a policy "
                "on part of the data, pass that part as base=."
            )

    def _money(self) -> Array:
        """Tasks by columns: the change that one unit less of price makes, in `theta`'s units."""
        parts = [part for sets in self.sets for part in self._slopes(sets)]
        task, slopes = (np.concatenate(each) for each in zip(*parts, strict=True))
        by_task = np.tile(slopes[0], (len(self.groups), 1))
        by_task[task] = slopes
        if not np.allclose(slopes, by_task[task], rtol=1e-6, atol=1e-9 * np.abs(slopes).max()):
            raise ValueError(
                f"welfare needs utility that is linear in {self.price!r}, with one slope for all "
                "the alternatives of a task. Fit the price without a transform, and interact it "
                "only with people's characteristics."
            )
        return -by_task / self.spec.column_sds

    def _slopes(self, sets: ChoiceSets) -> list[tuple[Array, Array]]:
        """The priced rows' tasks and slopes in price, over two steps in turn."""
        prices = as_numbers(repr(self.price), sets.frame[self.price])
        step = self.spec.summaries[self.price].sd
        rows = ~sets.outside & ~np.isnan(prices)
        x = [
            self.spec.coding.matrix(sets.assign({self.price: prices + k * step})) for k in range(3)
        ]
        return [(sets.task[rows], (x[k + 1] - x[k])[rows] / step) for k in range(2)]

    def _check_mean(self) -> None:
        utility, theta = self.spec.utility, self.predictor.theta[self.predictor.n_shifts :]
        for own in theta[self.predictor.problem.layout.places]:
            if not Ratios.has_bounded_inverse(utility, own, self.money):
                raise ValueError(f"{NO_MEAN} Use level='typical', or a '-lognormal' price.")
