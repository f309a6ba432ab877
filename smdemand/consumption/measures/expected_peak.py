"""The peak of expected spending, zeros included: anywhere, or within the prices offered."""

import numpy as np

from smdemand.consumption.measures.groups import Curves
from smdemand.consumption.measures.price_search import SpendingPeak, closed_breakpoint
from smdemand.curves.measures import Measure
from smdemand.numerics.arrays import Array

AT_EDGE = "spending is highest at the edge of the prices offered, so the peak may lie beyond them"


class ExpectedPeak:
    """Each curve's first peak. With `stepped`, each stops at a sharp breakpoint.

    `offered` holds each curve's lowest and highest prices, and whether its subject bought at the
    highest. Only then can that price beat a peak within the range, since a curve with a floor has
    spending that rises again without end.
    """

    def __init__(self, fitted: Curves, offered: tuple[Array, ...] | None, *, stepped: bool) -> None:
        self.stepped, self.search = stepped, SpendingPeak(fitted.of_buyers() if stepped else fitted)
        curve, self.edge = fitted.predictors.spec.curve, np.full(len(fitted), np.nan)
        with np.errstate(all="ignore"):
            price, spent, self.falling = self._peak(fitted)
            if offered is not None:
                lowest, highest, bought = offered
                lowest = np.maximum(
                    lowest, np.where(self.falling, fitted.predictors.spec.x_range[1], 0.0)
                )
                low, inside = (
                    self.falling | (price < lowest),
                    (lowest <= price) & (price <= highest),
                )
                higher = bought & (
                    self._spending(fitted, highest)
                    > np.where(low, self._spending(fitted, lowest), spent)
                )
                self.edge = np.select([higher, inside, low], [highest, np.nan, lowest], highest)
                price, self.falling = np.where(np.isnan(self.edge), price, self.edge), low & False
            self.in_tail = np.zeros(len(fitted), dtype=bool)
            if (
                curve.least_amount
                and fitted.predictors.loadings is None
                and len(fitted.group) == len(fitted)
            ):
                self.in_tail = curve.amount(price, fitted.predictors.values) < curve.least_amount

    def measures(self, curves: Curves) -> list[Measure]:
        """Pmax, Omax and Qmax, for curves near the fitted ones."""
        (price, spent, _), at_edge = self._peak(curves), ~np.isnan(self.edge)
        if at_edge.any():
            edge = self._spending(curves, np.where(at_edge, self.edge, 1.0))
            price, spent = np.where(at_edge, self.edge, price), np.where(at_edge, edge, spent)
        cases = [
            (self.falling, "expected spending has no peak: it never rises with price"),
            (np.isnan(price), "expected spending has no peak: it rises at every price"),
            (self.in_tail, f"spending has no peak: {curves.predictors.spec.curve.why_no_peak}"),
        ]
        return [
            Measure.unless(value, *cases).replaced(at_edge & ~self.in_tail, value, AT_EDGE)
            for value in (price, spent, spent / price)
        ]

    def _peak(self, curves: Curves) -> tuple[Array, Array, Array]:
        """The price, the spending there, and whether spending never rises."""
        if not self.stepped:
            return *self.search.locate(curves), self.search.starts_below
        buying, last = curves.of_buyers(), closed_breakpoint(curves.predictors, censored=False)
        price = np.where(last > 0, np.fmin(self.search.locate(buying)[0], last), np.nan)
        return price, self._spending(buying, price), self.search.starts_below | ~(last > 0)

    def _spending(self, curves: Curves, price: Array) -> Array:
        return curves.at(np.arange(len(curves)), price[:, None], "expenditure")[:, 0]
