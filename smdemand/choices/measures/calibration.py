"""A fit whose constants are shifted to give known market shares."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.fitting.problem import Problem
from smdemand.choices.measures.forecasts import Forecasts
from smdemand.choices.measures.market import MOST_ALTERNATIVES, By, Market
from smdemand.choices.measures.price_effect import PriceFault
from smdemand.choices.measures.probabilities import Predictor, Shifts
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_ROUNDING = 0.021  # Published shares are rounded, so their sum may miss 1 by this much.
_TOLERANCE, _MOST_STEPS = 1e-7, 100  # The miss in a log share, and the steps, that end the search.
_LONGEST_STEP, _LARGEST_SHIFT = 4, 100  # Limits on the change in a constant: per step, and in all.
_SHORT_STEP = 0.05  # After a step no longer than this, the old slopes are used again.


class Calibrated(Forecasts):
    """A fit whose constants are shifted to give market shares. See `ChoiceResults.calibrate`.

    The targets are taken as known, and the shifts as functions of the estimates.
    """

    def __init__(
        self, results: Forecasts, theta: Array, targets: Any, new: Any, alt: str | None
    ) -> None:
        self.results, self._theta, self.converged = results, theta, results.converged
        market = Market(self._problem.choice_sets(new), alt or self._problem.spec.alt, None)
        name = market.naming[0]
        labels = market.labels[name].tolist()
        checks.count(
            f"The number of alternatives in {name!r}", len(labels), least=2, most=MOST_ALTERNATIVES
        )
        outside = np.bincount(market.groups, ~market.sets.outside) == 0
        wanted = _targets(targets, labels, outside)
        kept = np.isnan(wanted)
        # The targets are linear in the uncalibrated shares: constants + weights @ shares.
        constants = np.nan_to_num(wanted)
        weights = np.diag(kept * 1.0) - np.outer(constants, kept)
        self._labels, self._free = labels, np.arange(len(labels)) != outside.argmax()
        moved = [label for label, free in zip(labels, self._free, strict=True) if free]
        count, self._shifts = len(moved), Shifts(name, moved, np.zeros(len(moved)))
        tasks = self._predictor("population").tasks(market.sets)

        def shares(gradient: bool) -> Array:
            return market.shares(self._predictor("population"), tasks, gradient)

        share, before = shares(False), shares(True)
        self._solve(shares, constants + weights @ share, share, before)
        after = shares(True)
        rest = (weights @ before - after)[self._free, count:]
        self._slopes = np.linalg.solve(after[self._free, :count], rest)

    def _solve(
        self, shares: Callable[[bool], Array], targets: Array, share: Array, slopes: Array
    ) -> None:
        """Newton's method on the log ratios of the shares."""
        free, count = self._free, len(self._shifts.labels)
        logs = slopes[:, :count] / share[:, None]
        for _ in range(_MOST_STEPS):
            misses = np.log(targets / share)
            if np.abs(misses).max() < _TOLERANCE:
                return
            ratios = logs[free] - logs[~free], misses[free] - misses[~free]
            step = np.linalg.lstsq(*ratios, rcond=None)[0]
            step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
            self._shifts = replace(self._shifts, values=self._shifts.values + step)
            if np.abs(self._shifts.values).max() > _LARGEST_SHIFT:
                break
            share = shares(False)
            if np.abs(step).max() > _SHORT_STEP:
                logs = shares(True)[:, :count] / share[:, None]
        raise ValueError(
            f"No constants give these targets: {self._labels[misses.argmax()]!r} stays out of "
            "reach. A share cannot exceed the share of tasks that offer the alternative."
        )

    @property
    def shifts(self) -> pd.Series:
        """What is added to each alternative's constant."""
        values = np.zeros(len(self._labels))
        layout, price = self._problem.layout, self._problem.spec.numeraire
        scale = layout.one.usual_scale(self._theta[layout.places[0]])
        scale = scale if price is None else 1 / layout.spec.column_sds[price]
        values[self._free] = self._shifts.values / scale
        return pd.Series(values, index=pd.Index(self._labels, name=self._shifts.alt), name="shift")

    @property
    def _problem(self) -> Problem:
        return self.results._problem

    def _market(self, new: Any, by: By) -> Market:
        return Market(self._problem.choice_sets(new), self._shifts.alt, by)

    def _predictor(self, level: str) -> Predictor:
        checks.one_of("level", level, ["population", "typical"])
        return Predictor(self._problem, self._theta, level, self._shifts)

    def _standard_errors(self, gradient: Array) -> tuple[Array, Array]:
        in_shifts, in_theta = np.split(gradient, [len(self._slopes)], axis=1)
        return self.results._standard_errors(in_theta + in_shifts @ self._slopes)

    def _price_faults(self, money: Array, alpha: float) -> list[PriceFault]:
        return self.results._price_faults(money, alpha)

    def predict(self, new: Any = None, *, level: str = "population") -> pd.Series:
        """Each row's calibrated probability of being chosen.

        Parameters
        ----------
        new : DataFrame, optional
            Long data with no need of choices or indicators. By default, the fitted data.
        level : {"population", "typical"}
            Averaged over tastes, or with every random part at zero.

        Returns
        -------
        Series
            The probabilities, with the index of the data.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> market = res.calibrate({"cigarette": 0.6, "ecigarette": 0.3, "none": 0.1})
        >>> round(float(market.predict()[data["product"] == "none"].mean()), 3)
        0.1
        """
        return self._predictor(level).predict(new)

    def __repr__(self) -> str:
        return f"Calibrated choice model, with constants shifted by\n{self.shifts.to_string()}"


def _targets(targets: Any, labels: list[Any], outside: Array) -> Array:
    """The target of each label, summing to 1; NaN for an opt-out that is left alone."""
    if not isinstance(targets, Mapping | pd.Series):
        raise TypeError(f"targets must be a dict from alternatives to shares, not {targets!r:.60}.")
    wanted = np.full(len(labels), np.nan)
    for label, share in targets.items():
        if label not in labels:
            raise ValueError(
                f"targets has {label!r}, which is not an alternative. "
                f"{checks.suggestion(label, labels)}"
            )
        wanted[labels.index(label)] = checks.number(f"targets[{label!r}]", share, above=0, below=1)
    absent, total = np.isnan(wanted), np.nansum(wanted)
    if (absent & ~outside).any():
        lacking = checks.listing(labels[j] for j in np.flatnonzero(absent & ~outside))
        raise ValueError(f"targets has no share for {lacking}. Only the opt-out may be left out.")
    if total > 1 + _ROUNDING or (total < 1 - _ROUNDING and not absent.any()):
        raise ValueError(f"targets sum to {total:.4g}. Shares must sum to 1.")
    return wanted / total
