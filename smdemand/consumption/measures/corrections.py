"""What turns a model's mean and share of zeros into the observed ones, at each price offered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from smdemand.consumption.measures.covariates import Covariates, Grid
from smdemand.consumption.measures.groups import Curves, Groups
from smdemand.consumption.measures.people import People, people_of
from smdemand.core.schema import Schema
from smdemand.core.variables import group_codes
from smdemand.mixed.results import MixedResults
from smdemand.numerics.arrays import Array, combine_codes, first_rows, members

QUANTITIES = ("prob_zero", "mean")
MOST_CORRECTIONS = 4_000  # Groups times prices.
_LEAST_CHANCE = 1e-6  # A model's chance is kept this far from 0 and 1, where it has no log-odds.
_STEP = 1e-4  # The step of a gradient, in standard errors.


class Link(NamedTuple):
    """The scale on which a correction is added."""

    of: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    uses_model: bool = True


_LOG = Link(np.log, np.exp, np.reciprocal)
_LOGIT = Link(special.logit, special.expit, lambda share: 1 / (share * (1 - share)))
_IDENTITY = Link(np.asarray, lambda value: np.maximum(value, 0.0), np.ones_like)


def link_of(groups: Groups, which: str) -> Link:
    """Where the model does not give a quantity, the observed values are interpolated alone."""
    if groups.why_undefined(which):
        return (_LOG if which == "mean" else _IDENTITY)._replace(uses_model=False)
    if which == "prob_zero":
        return _LOGIT
    return _IDENTITY if groups.model.spec.curve.can_be_negative else _LOG


def model_values(groups: Groups, chosen: Array, prices: Array, which: str) -> tuple[Array, Array]:
    """The model's quantity on the scale of its link, and its gradient along a new last axis."""
    link, results = link_of(groups, which), groups.results
    params, steps = results.estimate.params, results._difference_steps(_STEP)
    gradient = np.zeros((*prices.shape, len(params)))
    if not link.uses_model:
        return np.zeros(prices.shape), gradient

    def linked(curves: Curves) -> Array:
        value = curves.at(chosen, prices, which)
        if link is _LOGIT:
            value = _LEAST_CHANCE + (1 - 2 * _LEAST_CHANCE) * value
        return link.of(np.maximum(value, 1e-300) if link is _LOG else value)

    base = linked(groups.fitted.roughly())
    for i in np.flatnonzero(steps):
        moved = groups.curves(params + steps[i] * np.eye(len(params))[i])
        gradient[..., i] = (linked(moved.roughly()) - base) / steps[i]
    return linked(groups.fitted), gradient


@dataclass(frozen=True)
class Corrections:
    """An entry for each group and each price that at least half of its series were given."""

    labels: pd.DataFrame
    """A row for each group."""
    group: Array
    price: Array
    subjects: Array
    """The number of independent subjects, or clusters, behind each entry."""
    observed: Array
    """`QUANTITIES` by entries."""
    values: Array
    """The observed less the model's, on the link's scale; NaN where that is not finite."""
    root: Array
    """A square root of the covariance of the parameters and then the `values`, in a row."""

    @classmethod
    def of(cls, results: MixedResults, by: Sequence[str]) -> Corrections | None:
        """For the groups of these covariates. None if no group has such a price."""
        key = f"corrections by {list(by)}"
        if key not in results._cache:
            results._cache[key] = _corrections(results, by)
        return results._cache[key]


CORRECTIONS_SCHEMA = Schema(Corrections, "labels group price subjects observed values root")


class Entries:
    """The rows at each of a group's prices; with `common`, those that half its series have."""

    def __init__(self, people: People, by: Sequence[str], prices: Array, *, common: bool) -> None:
        self.people, asked = people, people.asked
        group = group_codes(asked.table, by)
        self.labels = asked.table[list(by)].iloc[first_rows(group)].reset_index(drop=True)
        entry = combine_codes(group, pd.factorize(prices, sort=True)[0])
        first = first_rows(entry)
        answered = _distinct(entry[people.known], asked.series[people.known], len(first))
        least = _distinct(group, asked.series, len(self.labels))[group[first]] / 2
        if not people.results.model.spec.options.series_columns(people.results.model.variables):
            # With no series, the price that has most rows shows how many there were.
            least = pd.Series(answered).groupby(group[first]).transform("max").to_numpy() / 2
            least = np.maximum(least, 2)
        kept = answered >= (least if common else 1)
        self.rows = np.flatnonzero(kept[entry])
        self.entry = (np.cumsum(kept) - 1)[entry[self.rows]]
        self.group, self.price = group[first[kept]], prices[first[kept]]
        if len(self.rows):
            self.weights = people.weights(self.entry, self.rows)
            self.subjects = _distinct(self.entry, people.cluster[self.rows], len(self.price))

    def means(self, which: str) -> tuple[Array, Array]:
        """The observed means, and each subject's influence on them: subjects by entries."""
        values, size = self.people.answers[which][self.rows], len(self.price)
        means = np.round(np.bincount(self.entry, self.weights * values), 14)
        with np.errstate(all="ignore"):
            inflation = np.nan_to_num(np.sqrt(self.subjects / (self.subjects - 1)), posinf=0.0)
        pull = self.weights * (values - means[self.entry]) * inflation[self.entry]
        n_subjects = self.people.cluster_of_unit.max() + 1
        places = self.people.cluster[self.rows] * size + self.entry
        return means, np.bincount(places, pull, n_subjects * size).reshape(-1, size)

    def populations(self) -> tuple[Groups, Array]:
        """The different sets of people that the entries have, and each entry's set."""
        results = self.people.results
        covariates, table = Covariates(results.model), self.people.asked.table
        pattern = group_codes(table, covariates.names)[self.rows]
        cell = combine_codes(self.entry, pattern)
        first, weights = first_rows(cell), np.bincount(cell, self.weights)
        counts = np.bincount(self.entry[first])
        runs = np.split(
            np.column_stack([pattern[first], weights.round(12)]), np.cumsum(counts)[:-1]
        )
        which = pd.factorize(np.array([run.tobytes().hex() for run in runs], dtype=object))[0]
        group, cells = members(counts, first_rows(which))
        labels = pd.DataFrame(index=pd.RangeIndex(which.max() + 1))
        grid = Grid(labels, table.iloc[self.rows[first[cells]]], group, weights[cells])
        return Groups(results, covariates, grid, "population"), which


def _corrections(results: MixedResults, by: Sequence[str]) -> Corrections | None:
    people = people_of(results)
    entries = Entries(people, by, people.asked.price, common=True)
    if not len(entries.rows):
        return None
    if len(entries.price) > MOST_CORRECTIONS:
        raise ValueError(
            f"Calibration would correct {len(entries.price):,} pairs of group and price; the "
            f"limit is {MOST_CORRECTIONS:,}. Use fewer groups, or pass calibrate=False."
        )
    groups, chosen = entries.populations()
    by_unit = pd.DataFrame(np.nan_to_num(results._influence()))
    influence = by_unit.groupby(people.cluster_of_unit).sum().to_numpy()
    influence = influence * np.sqrt(len(influence) / max(len(influence) - 1, 1))
    observed, values, columns = [], [], [influence]
    for which in QUANTITIES:
        link, (means, pull) = link_of(groups, which), entries.means(which)
        with np.errstate(all="ignore"):
            model, gradient = model_values(groups, chosen, entries.price[:, None], which)
            value = link.of(means) - model[:, 0]
            own = pull * link.slope(means) - influence @ gradient[:, 0].T
        observed.append(means)
        values.append(np.where(np.isfinite(value), value, np.nan))
        columns.append(np.where(np.isfinite(value), own, 0.0))
    root: Any = np.linalg.qr(np.hstack(columns), mode="r")
    return Corrections(
        entries.labels,
        entries.group,
        entries.price,
        entries.subjects,
        np.array(observed),
        np.array(values),
        root,
    )


def _distinct(codes: Array, values: Array, size: int) -> Array:
    """How many different values each code has."""
    return np.bincount(codes[first_rows(combine_codes(codes, values))], minlength=size)
