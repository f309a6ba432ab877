"""A population's curves, calibrated to the observed means and shares of zeros.

An uncertain array is carried as versions along a first axis: the estimate, and then the estimate
moved a tiny way along each independent source of error. Any smooth function of the versions then
has its delta-method standard error.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special
lazy from scipy.interpolate import PchipInterpolator, make_interp_spline

from smdemand.consumption.measures.corrections import QUANTITIES, Corrections, link_of, model_values
from smdemand.consumption.measures.covariates import codes_in
from smdemand.consumption.measures.groups import Groups, Inferred
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

NUDGE = 1e-5
"""How far each version is moved, in standard errors."""
MOST_VALUES = 50_000_000
_NO_PRICE = "no price was put to half of the series"
_OBSERVED = "this is the observed value whatever at= says, since the model does not give it"
_MODEL_ALONE = "these numbers are the model's alone, not calibrated, since "


class Calibration:
    """The groups of one table, each with the corrections of its own people."""

    def __init__(self, groups: Groups, corrections: Corrections, own: Sequence[str]) -> None:
        self.groups, self.corrections = groups, corrections
        source = codes_in(groups.grid.labels, corrections.labels, own)[1]
        self.entries = [np.flatnonzero(corrections.group == each) for each in source]
        self.is_empty = source < 0
        """True for a combination of `by` that nobody has."""
        self.subjects = np.array(
            [corrections.subjects[some].max(initial=0) for some in self.entries]
        )
        self.is_own = list(groups.grid.labels.columns) == list(own)
        """Whether the groups are people as they were observed, with no covariate set by `at`."""

    @classmethod
    def of(cls, groups: Groups, own: Sequence[str], calibrate: bool) -> Calibration | None:
        """The calibration if it is asked for and possible. If not possible, the groups say so."""
        if not (checks.flag("calibrate", calibrate) and groups.level == "population"):
            return None
        results = groups.results
        if results.model.has_data:
            corrections, why = Corrections.of(results, own), _NO_PRICE
        else:
            corrections = results._kept and results._kept.corrections_by(own)
            why = "the observed means of these groups went with the data"
        if corrections is None:
            groups.caveat = _MODEL_ALONE + why
            return None
        return cls(groups, corrections, own)

    def prices(self, group: int) -> Array:
        """The prices at which a group is corrected."""
        return self.corrections.price[self.entries[group]]

    def model(self, chosen: Array, prices: Array, which: str) -> Array:
        """Versions of the model's own values on the link's scale, at each group's prices."""
        if (size := len(self.corrections.root) * prices.size) > MOST_VALUES:
            raise ValueError(
                f"Calibrating these groups and prices takes {size:,} values; the limit is "
                f"{MOST_VALUES:,}. Ask for fewer at a time, or pass calibrate=False."
            )
        value, gradient = model_values(self.groups, chosen, prices, which)
        return _versions(
            value, np.tensordot(self.corrections.root[:, : gradient.shape[-1]], gradient, (1, -1))
        )

    def corrected(self, group: int, prices: Array, which: str, model: Array) -> Array:
        """One group's versions at these prices, from those of the `model`."""
        corrections, entries, row = self.corrections, self.entries[group], QUANTITIES.index(which)
        link, values = link_of(self.groups, which), corrections.values[row, entries]
        if not len(entries):
            return (
                np.nan * model
                if self.is_empty[group] or not link.uses_model
                else link.inverse(model)
            )
        finite, found = ~np.isnan(values), 0 * model
        if finite.any():
            first = corrections.root.shape[1] - corrections.values[row:].size
            versions = _versions(
                values[finite], corrections.root[: len(model) - 1, first + entries[finite]]
            )
            found = link.inverse(model + interpolated(self.prices(group)[finite], versions, prices))
        if finite.all():
            return found
        # No correction gives an observed 0 or 1, so the curve tapers toward those.
        sure = np.where(finite, 0.0, corrections.observed[row, entries])
        kept, added = interpolated(
            self.prices(group), np.array([finite * 1.0, sure]), prices, smooth=False
        )
        return kept * found + added

    def at(self, prices: Array, which: str) -> Array:
        """Versions by groups by prices. `prices` has a row for each group."""
        chosen = np.arange(len(prices))
        model = self.model(chosen, prices, which)
        return np.stack(
            [self.corrected(i, prices[i], which, model[:, i]) for i in range(len(prices))], axis=1
        )

    def exact_limits(self, prices: Array, alpha: float) -> tuple[Array, Array]:
        """How far a share's interval reaches down and up, next to an observed 1 or 0.

        These are Clopper and Pearson's limits, tapered between prices as the share is.
        """
        reach = np.zeros((2, *prices.shape))
        for group, entries in enumerate(self.entries):
            if len(entries):
                share, n = self.corrections.observed[0, entries], self.corrections.subjects[entries]
                own = np.array([share == 1, share == 0]) * exact_reach(n, alpha)
                reach[:, group] = interpolated(self.prices(group), own, prices[group], smooth=False)
        return reach[0], reach[1]

    def is_beyond(self, prices: Array) -> Array:
        """True for each group's prices that lie outside those at which it is corrected."""
        lowest, _, highest = self.groups.model.spec.x_range
        ends = [
            own[[0, -1]] if len(own) else (lowest, highest)
            for own in map(self.prices, range(len(prices)))
        ]
        low, high = np.transpose(ends)[..., None]
        return (prices < low) | (prices > high)

    def reasons(self, which: str) -> Array:
        """What each group's values of this quantity lack, or ""."""
        unmodelled = not link_of(self.groups, which).uses_model
        cases = {
            "nobody in the study is in this group": self.is_empty,
            _MODEL_ALONE + _NO_PRICE: self.subjects == 0,
            "a mean of one subject has no standard error": self.subjects == 1,
            _OBSERVED: np.full(len(self.subjects), unmodelled and not self.is_own),
        }
        return np.select(list(cases.values()), np.array(list(cases), dtype=object), "")

    def df(self) -> Array:
        """Each group's degrees of freedom; NaN where it has no standard errors."""
        fit = self.groups.results.inference.df.min()
        df = np.where(self.subjects > 0, self.subjects - 1.0, fit)
        df = df if np.isfinite(fit) else np.where(df > 0, np.inf, 0.0)
        return np.where((df > 0) & self.groups.results.converged, df, np.nan)


def exact_reach(n: Array, alpha: float) -> Array:
    """The upper limit for a share that none of `n` subjects showed."""
    return special.betaincinv(1, n, 1 - alpha / 2)


def inferred(versions: Array, df: Array) -> Inferred:
    """The estimates in these versions, with their standard errors."""
    errors = np.sqrt(((versions[1:] - versions[0]) ** 2).sum(axis=0)) / NUDGE
    df = np.broadcast_to(df, errors.shape)
    return versions[0], np.where(np.isnan(df), np.nan, errors), df


def interpolated(knots: Array, values: Array, prices: Array, *, smooth: bool = True) -> Array:
    """Rows of values between prices: by PCHIP or linearly in log price, and held beyond the ends.

    From a price of 0 to the next, they are linear in price.
    """
    paid = knots > 0
    if paid.sum() < 2:
        found = values[:, [-1]] + 0.0 * prices
    else:
        x, y = np.log(knots[paid]), values[:, paid] * 1.0
        between = PchipInterpolator(x, y, axis=1) if smooth else make_interp_spline(x, y, 1, axis=1)
        found = between(np.log(np.clip(prices, *knots[paid][[0, -1]])))
    if paid.any() and not paid.all():
        found = found + (values[:, :1] - values[:, 1:2]) * np.maximum(1 - prices / knots[1], 0.0)
    # The value at a knot is its own, without the rounding of the interpolation.
    place = np.minimum(np.searchsorted(knots, prices), len(knots) - 1)
    return np.where((knots[place] == prices) | (prices > knots[-1]), values[:, place], found)


def _versions(value: Array, deviations: Array) -> Array:
    return np.concatenate([value[None], value + NUDGE * deviations])
