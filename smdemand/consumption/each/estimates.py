"""Every series' least-squares curve, for any `Curve`."""

from itertools import product
from typing import Any

import numpy as np

from smdemand.consumption.each.descent import TIE, best_of, descend, valleys
from smdemand.consumption.each.panels import Panel, Points, panels_of
from smdemand.curves.curve import Curve
from smdemand.curves.scan import Binned
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array, run_starts

CONVERGED, FLAT, STEP, UNSETTLED, UNBOUNDED, ALL_ZERO, TOO_FEW = range(7)
# Each series is searched from this many valleys of the curve's scan, with first steps this long.
_VALLEYS, _FIRST_STEP = 3, 0.5
_HELD_SHIFTS = (0.0, -1.5, 1.5)
# A parameter that moves this many of its own sizes from the start has no finite estimate.
# For one that is not a log, it is the square of this.
_FAR = 25.0
# Nor has one whose direction has less than this share of the best one's information.
_LEAST_INFORMATION = 1e-12


class Estimates:
    """The fit of every series, by Newton's method from the valleys of the curve's scan.

    With `q0`, every curve has that height at price 0.
    """

    def __init__(
        self,
        curve: Curve,
        points: Points,
        n_series: int,
        shared: bool = False,
        q0: float | None = None,
    ) -> None:
        self.q0, self.shares_shape, held = q0, shared, q0 is not None
        # A held Q0 is as good as an exact answer at price 0.
        points = points.from_price_zero() if held else points
        self.curve, self.points = curve, points
        self.n_own = len(curve.parts) + len(curve.shapes) - shared - held
        self.n = np.bincount(points.series, points.count, n_series)
        enough = np.bincount(points.series, minlength=n_series) >= self.n_own + held
        self.bought = (np.bincount(points.series, points.mean, n_series) > 0) | curve.scale.is_log
        self.outcome = np.where(enough, ALL_ZERO, TOO_FEW)
        self.panels = panels_of(points, enough & (self.bought | held))
        with np.errstate(all="ignore"):
            self._search()
            gaps = points.mean - self.heights(points.series, points.price)
        self.ssr = np.bincount(points.series, points.count * gaps**2 + points.squares, n_series)
        self.ssr[~enough] = np.nan
        self.df_resid = float((self.n[enough] - self.n_own).sum() - shared)

    def heights(self, series: Array, price: Array) -> Array:
        """These series' curves at these prices, on the error scale."""
        heights = self._height(price, self._working[:, series])
        return np.where(self.outcome[series] == ALL_ZERO, 0 * price, heights)

    def parameters(self) -> tuple[list[Array], list[Array]]:
        """The curve's `Values` for each series, and their standard errors."""
        n_parts, variance = len(self.curve.parts), self.ssr / (self.n - self.n_own)
        errors = np.sqrt(self._unit_variances * np.where(self.n > self.n_own, variance, np.nan))
        values = list(self._working)
        for i, shape in enumerate(self.curve.shapes, n_parts):
            values[i] = shape.natural(values[i])
            errors[i] *= values[i] if shape.link == "log" else 1.0
        values[0] = np.where(
            self.outcome == ALL_ZERO, -np.inf if self.curve.parts[0].is_log else 0.0, values[0]
        )
        if not self.curve.falls:
            self._settle_boundaries(values)
        return values, list(errors)

    def _settle_boundaries(self, values: list[Array]) -> None:
        """A cross-price curve on a boundary is a level with no effect, or has no parameters."""
        points, flat = self.points, np.isin(self.outcome, [FLAT, ALL_ZERO])
        mean = np.bincount(points.series, points.count * points.mean, len(self.n)) / self.n
        level, is_log = self.curve.scale.inverse(mean), self.curve.parts[0].is_log
        for i, value in enumerate([np.log(level) if is_log else level, 0.0, np.nan][: len(values)]):
            values[i] = np.select([flat, self.outcome == UNBOUNDED], [value, np.nan], values[i])

    def _height(self, price: Array, working: Any) -> Any:
        """The curve, from each part's predictor and then each shape's working value."""
        curve = self.curve
        by_name = {part.name: value for part, value in zip(curve.parts, working, strict=False)}
        summed = [sum(by_name[name] for name in names) for names in curve.coordinates]
        return curve.height(price, curve.split(*summed, *working[len(by_name) :]))

    def _search(self) -> None:
        shape = (2, len(self.curve.declared), len(self.n))
        self._working, self._unit_variances = np.full(shape, np.nan)
        for panel in self.panels:
            self._fit(panel)

    def _fit(self, panel: Panel) -> None:
        series, start, sizes = self._starts(panel)
        total = (panel.weight * panel.y**2).sum(axis=0) + 1e-12

        def heights(some: Panel, place: Array) -> Any:
            working = [jets.variable(each, i) * sizes[i] for i, each in enumerate(place)]
            return self._height(some.price, working) + 0 * some.y

        def objective(which: Array, place: Array) -> Any:
            some = panel.take(series[which])
            squares = jets.sum_rows(jets.square(heights(some, place) - some.y), some.weight)
            return squares * (1 / total[series[which]])

        free = np.arange(len(start) - self.n_own, len(start))
        reach = np.full((len(start), 1), _FAR)
        reach[: free[0]] = 0.0
        reach[[i for i, part in enumerate(self.curve.parts) if not part.is_log]] *= _FAR
        found = descend(objective, start, start - reach, start + reach, _FIRST_STEP)
        best = best_of(series, found.value)
        place, fitted = found.place[:, best], heights(panel, found.place[:, best])
        slopes = np.array([fitted.grad.get(i, 0.0) + 0 * panel.y for i in free])
        information = np.nan_to_num(np.einsum("ips,jps->sij", slopes * panel.weight, slopes))
        values, vectors = np.linalg.eigh(information)
        lost = values[:, 0] < _LEAST_INFORMATION * np.maximum(values[:, -1], total)
        lost |= (np.abs(place - start[:, best]) > 0.99 * reach)[free].any(axis=0)
        # A cross-price search that does not settle is on its way to a step or a straight line.
        lost |= ~found.settled[best] & (not self.curve.falls)
        mean = (panel.weight * panel.y).sum(axis=0) / panel.weight.sum(axis=0)
        flat = (panel.weight * (panel.y - mean) ** 2).sum(axis=0) / total <= found.value[
            best
        ] + 1e4 * TIE
        cases = [flat & lost, lost, found.settled[best]]
        self.outcome[panel.series] = np.select(cases, [FLAT, UNBOUNDED, CONVERGED], UNSETTLED)
        self._working[:, panel.series] = place * sizes[:, None]
        variances = (vectors**2 / values[:, None]).sum(axis=2).T
        self._unit_variances[free[:, None], panel.series] = variances * sizes[free, None] ** 2

    def _starts(self, panel: Panel) -> tuple[Array, Array, Array]:
        """Each start's series and place, and the size of each parameter, which is its unit."""
        row, column = np.nonzero(panel.weight)
        price = np.broadcast_to(panel.price, panel.y.shape)[row, column]
        data, series, starts = (
            Binned(column, len(panel.series), price, panel.y[row, column]),
            [],
            [],
        )
        for shapes in product(*(shape.starts for shape in self.curve.shapes)):
            scan = self.curve.scan(data, shapes)
            own, place = valleys(scan.squares.T / (data.total.T + 1e-12))
            order = np.lexsort((scan.squares[own, place], own))
            counts = np.bincount(own)
            for rank in range(min(_VALLEYS, int(counts.max()))):
                chosen = place[order][run_starts(counts) + np.minimum(rank, counts - 1)]
                rough = scan.predictors(1.0 * (chosen[:, None] == np.arange(len(scan.grid))))
                series.append(np.flatnonzero(counts > rank))
                starts.append(
                    np.array([*rough, *(value + 0.0 * chosen for value in shapes)])[:, series[-1]]
                )
        sizes = np.array(
            [*self.curve.sizes(data, rough), *(shape.step for shape in self.curve.shapes)]
        )
        owners, places = np.concatenate(series), np.hstack(starts)
        if self.q0 is not None:
            # The scan chose its own Q0, so alpha is tried on both sides of the one that it found.
            owners, places = np.tile(owners, len(_HELD_SHIFTS)), np.tile(places, len(_HELD_SHIFTS))
            places[1] += np.repeat(_HELD_SHIFTS, len(owners) // len(_HELD_SHIFTS))
            places[0] = np.log(self.q0)
        order = np.argsort(owners, kind="stable")
        return owners[order], places[:, order] / sizes[:, None], sizes
