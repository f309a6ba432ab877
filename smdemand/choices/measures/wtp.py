"""Willingness to pay: a change in utility over the marginal utility of money."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.fitting.integration_rule import population_draws
from smdemand.choices.measures.contrasts import Contrasts, Setting
from smdemand.choices.measures.intervals import with_coverage
from smdemand.choices.measures.posteriors import posterior_moments
from smdemand.choices.measures.price_effect import NO_MEAN, PriceFault, with_faults
from smdemand.choices.measures.ratios import Ratios
from smdemand.choices.measures.uncertainty import Uncertainty
from smdemand.core.variables import Variables
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_MOST_DISTRIBUTIONS = 2000
_NEGLIGIBLE_CLASS = 0.01  # A person's own value leaves out a class that is less likely than this.


class Row(NamedTuple):
    """One change of one attribute."""

    label: str
    attribute: str
    change: str
    held: str


class Valuation:
    """Each attribute's value at each point of a grid, or for each person."""

    def __init__(
        self, fit: ChoiceFit, price: str | None, at: Any, *, each_person: bool = False
    ) -> None:
        self.fit, self.spec, self.layout = fit, fit._problem.spec, fit._problem.layout
        self.price = self.spec.price_column(price)
        self.contrasts = Contrasts(fit._problem, at, each_person=each_person)
        if self.contrasts.summaries[self.price].levels:
            raise ValueError(f"price={self.price!r} enters only as a step, so it has no slope.")
        found = [row for name in self.contrasts.attributes for row in self._rows(name)]
        if not found:
            raise ValueError(f"The formula has no attribute besides {self.price!r} to value.")
        self.rows: list[Row] = [row for row, _, _ in found]
        self.changes = np.stack([change for _, change, _ in found], axis=1)
        self.money = -self.contrasts.slopes(self.price, [each for *_, each in found]).swapaxes(0, 1)
        self.is_random = np.arange(self.spec.utility.dimension) < len(self.spec.random)

    def _rows(self, name: str) -> Iterator[tuple[Row, Array, Setting]]:
        contrasts, price = self.contrasts, self.price
        if name == price:
            return
        if not (levels := contrasts.summaries[name].levels):
            settings = contrasts.settings(name, price)
            for setting, slope in zip(settings, contrasts.slopes(name, settings), strict=True):
                held = contrasts.held([name, price], [name, price], setting)
                yield Row(contrasts.label(name, setting), name, "1 more", held), slope, setting
            return
        reference = contrasts.reference_of(name)
        others = [level for level in levels if level != reference]
        if contrasts.is_identity(name):
            cases = [(contrasts.of_level(name, level), [level]) for level in others]
        else:
            cases = [(setting, others) for setting in contrasts.settings(name, price)]
        for setting, some in cases:
            for level, change in zip(some, contrasts.steps(name, [setting], some)[0], strict=True):
                label = contrasts.label(
                    name, setting, contrasts.level_label(name, level, change[0])
                )
                priced = setting
                if contrasts.is_identity(name):
                    # An alternative is paid for at its own price coefficient, and its own price.
                    priced = Setting({**setting.values, name: level}, setting.whose)
                held = contrasts.held([name, price], [price], setting)
                yield Row(label, name, f"{reference} to {level}", held), change, priced

    def ratios(self, theta: Array, varying: Array | None = None) -> list[Ratios]:
        """Each class's ratios. By default the random coefficients vary, and no latent variable."""
        contrasts, varying = self.contrasts, self.is_random if varying is None else varying
        return [
            Ratios(
                self.spec.utility,
                own,
                contrasts.multiplied(own, self.changes),
                contrasts.multiplied(own, self.money),
                contrasts.centre(own),
                varying,
            )
            for own in theta[self.layout.places]
        ]

    def _faults(self, alpha: float) -> list[PriceFault]:
        return self.fit._faults_at(self.money, self.contrasts.centre, alpha)

    def _shares(self, theta: Array) -> Array:
        """Points by classes: the shares in the sample, or among the people that `at` describes."""
        classes, contrasts = self.spec.classes, self.contrasts
        if classes and set(contrasts.grid) & set(classes.membership.variables):
            people = Variables(contrasts.base, contrasts.context, contrasts.base)
            return np.exp(self.layout.log_priors(theta, classes.members(people)))
        return np.tile(self.fit._class_summary.shares_at(theta), (len(contrasts.base), 1))

    def table(self, level: str, uncertainty: Uncertainty) -> pd.DataFrame:
        """See `ChoiceResults.wtp`."""
        here, faults = self.ratios(self.fit._theta), self._faults(uncertainty.alpha)
        if level == "typical":
            table = uncertainty.table(
                lambda theta: np.array([r.typical() for r in self.ratios(theta)])
            )
            statistic = np.ravel([each.typical_statistic() for each in here])
            faults = [fault.among(number, len(faults)) for number, fault in enumerate(faults)]
            return self._labelled(with_faults(table, faults, pooled=False), statistic, len(here))
        if not all(each.has_mean.all() for each in here):
            raise ValueError(
                f"{NO_MEAN} Use level='typical', wtp_distribution, or a '-lognormal' price with no "
                "interactions."
            )
        table = uncertainty.table(
            lambda theta: _moments(self.ratios(theta), self._shares(theta))[0]
        )
        return self._labelled(with_faults(table, faults, pooled=False), "mean")

    def distribution(self, quantiles: Array, uncertainty: Uncertainty) -> pd.DataFrame:
        """See `ChoiceResults.wtp_distribution`."""
        count = self.changes[..., 0].size
        checks.count("The number of points in at times attributes", count, most=_MOST_DISTRIBUTIONS)
        free = [name not in self.contrasts.grid for name in self.spec.coding.latent]
        varying = np.array([True] * len(self.spec.random) + free, dtype=bool)
        names = ["mean", "sd", *(f"{100 * q:g}%" for q in quantiles), "share above 0"]
        kinds = np.tile(["real", "positive", *["real"] * len(quantiles), "probability"], count)
        table = uncertainty.table(partial(self._spread, varying, quantiles), kinds, smooth=False)
        table.loc[table.estimate.isna(), "reason"] = NO_MEAN
        faults = [fault.repeated(len(names)) for fault in self._faults(uncertainty.alpha)]
        table = with_faults(table, faults, pooled=False)
        table = self._labelled(table, np.tile(names, count), repeats=len(names))
        return table.assign(held=table.held.str.replace("at its expected", "around its expected"))

    def _spread(self, varying: Array, quantiles: Array, theta: Array) -> Array:
        """Points by rows by statistics."""
        ratios, shares = self.ratios(theta, varying), self._shares(theta)
        (mean, square), offsets = _moments(ratios, shares), population_draws(len(varying))
        values = np.concatenate([each.at(offsets) for each in ratios], axis=2)
        shares = np.repeat(shares, offsets.shape[1], axis=1)[:, None] / offsets.shape[1]
        order = np.argsort(values, axis=2)
        below = np.take_along_axis(np.broadcast_to(shares, values.shape), order, 2).cumsum(axis=2)
        places = np.stack([(below < q).sum(axis=2) for q in quantiles], axis=2)
        places = np.take_along_axis(order, np.minimum(places, order.shape[2] - 1), 2)
        above = ((values > 0) * shares).sum(axis=2).round(12)
        return np.dstack([mean, _sd(mean, square), np.take_along_axis(values, places, 2), above])

    def of_people(self, alpha: float) -> pd.DataFrame:
        """Each person's posterior mean and SD."""
        fit, faults = self.fit, self._faults(alpha)
        ratios = self.ratios(fit._theta, np.ones(len(self.is_random), dtype=bool))
        has_mean = np.all([each.has_mean for each in ratios], axis=0)

        def values(number: int, people: Array, nodes: Array) -> Array:
            top, bottom = ratios[number].sides(nodes, people)
            return np.concatenate([top / bottom, top, bottom], axis=1)

        shares, moments = posterior_moments(fit._problem, fit._theta, values)
        spoilt = np.array([fault.wrong_sign | fault.unsure for fault in faults])
        lost = (shares.T[:, :, None] * spoilt).sum(axis=0)
        with np.errstate(all="ignore"):
            weights = np.tile(shares.T[:, :, None] * ~spoilt / (1 - lost), 3)
            (mean, top, bottom), (square, _, _) = (
                np.split((weights * each).sum(axis=0), 3, axis=1) for each in moments
            )
            estimate = np.where(has_mean, mean, top / bottom)
            sd = np.where(has_mean, _sd(mean, square), np.nan)
        bad = (lost > _NEGLIGIBLE_CLASS) | (~has_mean & (bottom <= 0))
        table = pd.DataFrame({"estimate": estimate.ravel(), "sd": sd.ravel(), "reason": ""})
        reason = "This person's effect of price may not be negative."
        table.loc[bad.ravel(), :] = np.nan, np.nan, reason
        table = self._labelled(table, np.where(has_mean, "mean", "ratio of means").ravel())
        people = fit._problem.sets.people.repeat(len(self.rows)).to_frame().set_axis(table.index)
        return pd.concat([people, table], axis=1)

    def _labelled(
        self, table: pd.DataFrame, statistic: Any, n_classes: int = 1, repeats: int = 1
    ) -> pd.DataFrame:
        """A table that runs over classes, points, attributes and repeats, with their labels."""
        grid, rows = self.contrasts.grid, pd.DataFrame(self.rows)
        shape = (n_classes, len(grid), len(rows), repeats)
        number, point, row, _ = np.indices(shape).reshape(4, -1)
        before = grid.iloc[point].reset_index(drop=True)
        if n_classes > 1:
            before.insert(0, "class", number + 1, allow_duplicates=True)
        rows = rows.iloc[row].reset_index(drop=True)
        after = rows[["change", "held"]].assign(reason=table["reason"])
        after.insert(0, "statistic", statistic)
        result = pd.concat([before, table.drop(columns="reason"), after], axis=1)
        result = result.set_axis(pd.Index(rows["label"], name="attribute"))
        return with_coverage(result, table.attrs["alpha"]) if table.attrs else result


def _moments(ratios: list[Ratios], shares: Array) -> Array:
    """The mean and the mean square over tastes and classes, by point and row."""
    return np.einsum("pc,ckpr->kpr", shares, np.array([each.moments() for each in ratios]))


def _sd(mean: Array, square: Array) -> Array:
    """An SD from two moments. A variance that is only rounding is zero."""
    variance = square - mean**2
    return np.sqrt(np.where(variance < 1e-12 * square, 0.0, variance))
