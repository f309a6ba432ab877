"""Extra-sum-of-squares F tests that several series share parameters, or hold them fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smdemand.consumption.each import search
from smdemand.consumption.each.decay_estimates import (
    LEVEL,
    SHAPE,
    STEEPNESS,
    DecayEstimates,
    height,
)
from smdemand.consumption.each.descent import best_of, descend, valleys
from smdemand.consumption.each.estimates import TOO_FEW, Estimates
from smdemand.consumption.each.panels import Panel, panels_of
from smdemand.consumption.each.tabulation import tabulate
from smdemand.numerics import checks, jets
from smdemand.numerics.arrays import Array
from smdemand.numerics.jets import dense
from smdemand.numerics.likelihood import Evaluation
from smdemand.numerics.newton import covariance_root
from smdemand.numerics.optimize import maximize

_COORDINATES = {"q0": LEVEL, "alpha": STEEPNESS}
_STARTS = 15


@dataclass(frozen=True)
class SharingTest:
    """An F test of a fit with some parameters shared, against separate curves."""

    shared: pd.Series
    """The estimates of what is shared under the null."""
    fvalue: float
    pvalue: float
    df_num: int
    df_denom: int
    table: pd.DataFrame
    """`ssr`, `df_resid` and `aicc` of the "shared" fit and of the "separate" one."""

    def __repr__(self) -> str:
        values = ", ".join(f"{name} = {value:.6g}" for name, value in self.shared.items())
        return (
            f"Extra sum-of-squares test: F({self.df_num}, {self.df_denom}) = {self.fvalue:.4f}, "
            f"p = {self.pvalue:.4g}\nShared: {values}\n{self.table}"
        )


def sharing_test(
    full: Estimates, shared: str | Sequence[str] | None, labels: pd.Index
) -> SharingTest:
    """The test that the series of `full` share the parameters named."""
    curve, points, n_series = full.curve, full.points, len(full.n)
    parts = [part.name for part in curve.parts]
    if shared is None:
        shared = "alpha" if curve.falls else parts
    names = {checks.one_of("shared", name, parts) for name in checks.names("shared", shared)}
    one_curve = names >= set(parts[full.q0 is not None :])
    _check(full, names, labels, one_curve)
    with np.errstate(all="ignore"):
        ssr, values = _one_curve(full) if one_curve else _one_shared(full, *names)
    df_num, df_denom = (n_series - 1) * (full.n_own if one_curve else 1), int(full.df_resid)
    sums = np.array([max(ssr, full.ssr.sum()), full.ssr.sum()]) / curve.squared_unit
    n, df = points.count.sum(), np.array([df_denom + df_num, df_denom])
    size = n - df + 1
    with np.errstate(all="ignore"):
        statistic = float((sums[0] - sums[1]) / df_num / (sums[1] / df_denom))
        aicc = np.where(df > 2, n * np.log(sums / n) + 2 * size * n / (n - size - 1), np.nan)
    table = pd.DataFrame({"ssr": sums, "df_resid": df, "aicc": aicc}, ["shared", "separate"])
    pvalue = float(special.fdtrc(df_num, df_denom, statistic))
    return SharingTest(pd.Series(values), statistic, pvalue, df_num, df_denom, table)


def nested_test(full: Estimates, restricted: Estimates) -> tuple[float, float, int]:
    """The F test of fits to the same points, of which `restricted` holds or shares more."""
    reason = full.curve.restrictions(restricted.curve)
    if full.q0 not in (None, restricted.q0):
        reason = f"it does not hold Q0 at {full.q0:g}"
    if full.shares_shape and restricted.curve.shapes and not restricted.shares_shape:
        reason = "it has a k for each series"
    # With a free Q0 a series of zeros is fitted exactly, so it says nothing of the errors.
    both = (full.outcome != TOO_FEW) & (restricted.outcome != TOO_FEW) & full.bought
    sizes = [each.n_own * both.sum() + each.shares_shape for each in (full, restricted)]
    df_num, df_denom = int(sizes[0] - sizes[1]), full.n[both].sum() - sizes[0]
    if isinstance(reason, str) or df_num < 1:
        raise ValueError(
            f"restricted is not a special case of these fits: "
            f"{reason if isinstance(reason, str) else 'it has no fewer parameters'}. "
            "Call compare_f_test on the fits that estimate more."
        )
    if df_denom < 1:
        raise ValueError("The larger fits leave no degrees of freedom. Add prices.")
    larger, smaller = full.ssr[both].sum(), restricted.ssr[both].sum()
    statistic = float(max(smaller - larger, 0.0) / df_num / (larger / df_denom))
    return statistic, float(special.fdtrc(df_num, df_denom, statistic)), df_num


def _check(full: Estimates, names: set[str], labels: pd.Index, one_curve: bool) -> None:
    parts = [part.name for part in full.curve.parts]
    if not names:
        raise ValueError(f"shared is empty. Pass one or more of {checks.listing(parts)}.")
    if len(labels) < 2:
        raise ValueError("The test needs at least two series. Pass by= to fit_each.")
    if full.q0 is not None and not one_curve:
        raise ValueError(
            f"Every series has q0={full.q0:g} already. Test 'alpha'; or, to test that value, use "
            "compare_f_test on fits with a free Q0."
        )
    if not (one_curve or isinstance(full, DecayEstimates)):
        function = "demand" if full.curve.falls else "cross_price"
        raise ValueError(
            f"For equation={full.curve.name!r}, f_test is not offered for some of the parameters. "
            f"Pass shared={parts} to test one curve for all; or fit with {function}, with and "
            "without the term, and use compare_lr_test."
        )
    if full.curve.has_k and full.curve.shapes and not (one_curve or full.shares_shape):
        raise ValueError(
            "A test of q0 or alpha alone needs one k for all the series, and k='fit' gives each "
            "its own. Use k='shared', k='range' or a number."
        )
    if (short := full.outcome == TOO_FEW).any():
        raise ValueError(
            f"The series {checks.listing(labels[short], 5)} had too few prices to fit. "
            "Leave those rows out of the data."
        )
    if full.df_resid < 1:
        raise ValueError("The separate curves leave no degrees of freedom. Add prices.")


def _one_curve(full: Estimates) -> tuple[float, dict[str, float]]:
    pooled = type(full)(full.curve, full.points.pooled(), 1, full.shares_shape, full.q0)
    row = tabulate(pooled, None).iloc[0]
    return pooled.ssr[0], {each.name: row[each.name] for each in full.curve.declared}


def _one_shared(full: Any, name: str) -> tuple[float, dict[str, float]]:
    (ssr, found), curve = _Tied(full, _COORDINATES[name]).fit(), full.curve
    shapes = {each.name: each.natural(found[SHAPE]) for each in curve.shapes}
    gains = [each.gain(shapes[each.name]) for each in curve.shapes if each.absorbed_by]
    value = np.exp(found[_COORDINATES[name]]) / np.prod([curve.gain, *gains]) ** (name == "alpha")
    return ssr, {name: value} | (shapes if full.shares_shape else {})


class _Tied:
    """Least squares with one coordinate shared, and each series' own found afresh at each step."""

    def __init__(self, full: DecayEstimates, shared: int) -> None:
        self.full, self.curve = full, full.curve
        self.shared = [shared] + [SHAPE] * (full.asked == "shared")
        self.own = [LEVEL + STEEPNESS - shared] + [SHAPE] * (full.asked == "fit")
        self.panels = panels_of(full.points, np.ones(len(full.n), dtype=bool))
        points = full.points
        self.total = points.count @ points.mean**2 + 1e-12
        self.variance = max(full.ssr.sum() / full.df_resid, 1e-9 * self.total)

    def fit(self) -> tuple[float, Array]:
        """The least sum of squares, and the coordinates, of which the shared ones count."""
        separate = (self.full.log_q0, self.full.log_steepness)[self.shared[0]]
        known = separate[np.isfinite(separate)]
        low, high = np.quantile(known, [0.01, 0.99]) if len(known) else (-5, 5)
        # A flat series or a step pulls the shared value beyond all the finite ones.
        margin = 0.5 if len(known) == len(separate) else 4.0
        grid = np.linspace(low - margin, high + margin, _STARTS)
        shapes = [
            self.full.common_shape,
            *(v for own in self.curve.shapes for v in own.starts[::2]),
        ]
        starts = np.array([[[value, shape] for value in grid] for shape in shapes])
        starts = starts[: len(shapes) if SHAPE in self.shared else 1, :, : len(self.shared)]
        values = np.array([[-self._evaluate(theta).value for theta in row] for row in starts])
        column, row = valleys(values.T)
        lower = np.array([-np.inf, 0.0])[: len(self.shared)]
        searches = [
            maximize(self._evaluate, starts[column[i], row[i]], lower=lower, tolerance=1e-10)
            for i in np.argsort(values[column, row])[:3]
        ]
        best = max(searches, key=lambda found: found.evaluation.value)
        ssr = -2 * self.variance * best.evaluation.value + self.full.points.squares.sum()
        return ssr, np.array(self._coordinates(best.theta, [np.nan, np.nan]))

    def _coordinates(self, theta: Any, own: Any) -> list[Any]:
        given = dict(zip(self.own, own, strict=False)) | dict(zip(self.shared, theta, strict=True))
        return [given.get(i, self.full.common_shape) for i in (LEVEL, STEEPNESS, SHAPE)]

    def _squares(self, panel: Panel, theta: Any, own: Any) -> Any:
        mu = height(self.curve, *self._coordinates(theta, own), panel.price)  # type: ignore[call-arg]
        return jets.each(lambda part: part.sum(axis=-2), jets.square(mu - panel.y) * panel.weight)

    def _evaluate(self, theta: Array) -> Evaluation:
        """A normal log-likelihood, with derivatives that let each series' own values follow."""
        n_own, size = len(self.own), len(self.own) + len(theta)
        values, scores, hessian = [], [], np.zeros((len(theta), len(theta)))
        for panel in self.panels:
            own = [jets.variable(x, i) for i, x in enumerate(self._best_own(panel, theta))]
            jet = self._squares(
                panel, [jets.variable(x, i) for i, x in enumerate(theta, n_own)], own
            )
            gradient, curvature = dense(jet, list(range(size)))
            root = covariance_root(curvature[:n_own, :n_own], 1e-14 * self.total)
            crossed = np.einsum("ikn,ijn->kjn", root, curvature[:n_own, n_own:])
            hessian += curvature[n_own:, n_own:].sum(axis=2) - np.einsum(
                "kin,kjn->ij", crossed, crossed
            )
            values.append(jet.value)
            scores.append(gradient[n_own:].T)
        unit = -0.5 / self.variance
        return Evaluation(unit * np.concatenate(values), unit * np.vstack(scores), unit * hessian)

    def _best_own(self, panel: Panel, theta: Array) -> Array:
        low, high = self._range(panel, theta)
        grid = np.linspace(low, high, int((high - low).max() / search.GRID_STEP) + 2)
        total = (panel.weight * panel.y**2).sum(axis=0) + 1e-9 * self.total
        blocks = np.array_split(grid, min(len(grid), grid.size * len(panel.y) // 200_000 + 1))
        values = np.vstack([self._squares(panel, theta, [b[:, None], 0.0]) for b in blocks])
        series, row = valleys(values / total)
        start = np.array([grid[row, series], np.zeros(len(row))])[: len(self.own)]

        def objective(which: Array, place: Array) -> Any:
            own = [jets.variable(x, i) for i, x in enumerate(place)]
            chosen = series[which]
            return self._squares(panel.take(chosen), theta, own) * (1 / total[chosen])

        found = descend(objective, start, start - 100, start + 100, search.GRID_STEP)
        return found.place[:, best_of(series, found.value)]

    def _range(self, panel: Panel, theta: Array) -> Array:
        """The ends of the grid for each series' own Q0 or alpha."""
        curve = self.curve
        log_q0, _, shape = self._coordinates(theta, [0.0, 0.0])
        if self.own[0] == LEVEL:
            most = curve.scale.inverse(np.where(panel.weight > 0, panel.y, -np.inf).max(axis=0))
            return np.log(np.maximum(most, 1e-30)) + np.array([[-8], [2 + 1 / max(shape, 0.05)]])
        rates = np.array([1e-4 / panel.price[-1], search.highest_rate(curve, panel.price, shape)])
        ends = np.log(curve.steepness(log_q0, rates)) - curve.normalised * log_q0
        return np.broadcast_to(ends, (2, len(panel.series)))
