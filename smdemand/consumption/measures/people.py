"""The people in a study: what each answered at each price, and the weight that each carries."""

from functools import cached_property

import numpy as np
import pandas as pd

from smdemand.consumption.fitting.asked import Asked
from smdemand.consumption.measures.covariates import codes_in
from smdemand.consumption.measures.quantities import quantity
from smdemand.core.variables import group_codes
from smdemand.mixed.results import MixedResults
from smdemand.numerics.arrays import Array, combine_codes, first_rows


class People:
    """Every price on each series' list. The arrays have an entry for each."""

    def __init__(self, results: MixedResults) -> None:
        self.results, model = results, results.model
        options = model.spec.options
        self.asked = Asked.of(options, model.offered, every_column=False)
        self.known = ~np.isnan(self.asked.y)
        """False for an answer that is missing, unless a stop rule made it 0."""
        persons = model.units
        if not model.spec.blocks and (columns := options.series_columns(model.variables)):
            persons = group_codes(model.variables.frame, columns)
        self.person = persons[self.asked.fitted]
        clusters = results.inference.clusters
        self.cluster_of_unit = persons[first_rows(model.units)] if clusters is None else clusters
        """For each of the model's units, the independent draw from the population that holds it."""
        self.cluster = self.cluster_of_unit[model.units][self.asked.fitted]

    @cached_property
    def answers(self) -> dict[str, Array]:
        """The amounts and the zeros. A missing one comes from the person's own fitted curve."""
        model, y = self.results.model, np.nan_to_num(self.asked.y)
        family = model.spec.family
        found = {"mean": family.recorded(y) * 1.0, "prob_zero": family.is_zero(y) * 1.0}
        if len(missing := np.flatnonzero(~self.known)):
            rows = model._rows_at(self.asked.table.iloc[missing], "subject")
            posterior = self.results._posterior if rows.uses_posterior else None
            own = rows.predictors(self.results.estimate.params, posterior)
            for which, values in found.items():
                values[missing] = quantity(own, rows.rows.x, which)[rows.which_row]
            if not family.has_zeros:
                # Such a curve has no zeros, so the person is taken to do as others at that price.
                zeros = pd.Series(found["prob_zero"]).groupby(self.asked.price).transform("mean")
                never = own.zero_chance[rows.which_row]
                found["prob_zero"][missing] = np.fmax(zeros.to_numpy()[missing], never)
        return found

    def weights(self, cells: Array, rows: Array) -> Array:
        """The share of each of these rows in its cell, where every person counts once."""
        own = combine_codes(cells, self.person[rows])
        weights = 1 / np.bincount(own)[own]
        return weights / np.bincount(cells, weights)[cells]

    def price_range(self, cells: pd.DataFrame, keys: list[str]) -> tuple[Array, Array, Array]:
        """For the series that these columns mark: the lowest and highest prices, and whether
        anything was bought at the highest."""
        kind, wanted = codes_in(cells, self.asked.table, keys)
        price = pd.Series(self.asked.price).groupby(kind)
        lowest, highest = price.min().to_numpy(), price.max().to_numpy()
        at_top = self.asked.price == highest[kind]
        bought = (
            np.bincount(kind, at_top & ~self.results.model.spec.family.is_zero(self.asked.y)) > 0
        )
        return lowest[wanted], highest[wanted], bought[wanted]


def people_of(results: MixedResults) -> People:
    """The people of a fit, found once."""
    if "people" not in results._cache:
        results._cache["people"] = People(results)
    return results._cache["people"]
