"""What a fit keeps of its people once the data are gone: counts and means, never of a few."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from smdemand.consumption.measures.corrections import (
    CORRECTIONS_SCHEMA,
    MOST_CORRECTIONS,
    Corrections,
)
from smdemand.consumption.measures.covariates import Covariates, Shares
from smdemand.core.schema import Schema
from smdemand.core.variables import group_codes
from smdemand.mixed.results import MixedResults
from smdemand.numerics.arrays import Array, combine_codes, first_rows

LEAST_SUBJECTS = 5
"""The answers of a group with fewer subjects than this are not kept, even as means."""
_MOST_LEVELS = 20


@dataclass(frozen=True)
class Kept:
    """The factors' shares, and the corrections of the whole sample and of each factor."""

    cells: list[pd.DataFrame]
    """The factors together, or each alone if some combination is that of one person."""
    weights: list[Array]
    corrections: list[Corrections]

    @classmethod
    def of(cls, results: MixedResults) -> Kept:
        """From a fit that has its data."""
        covariates, model = Covariates(results.model), results.model

        def is_common(names: Sequence[str], least: int = LEAST_SUBJECTS) -> bool:
            codes = group_codes(model.variables.frame, names)
            return bool(
                np.bincount(codes[first_rows(combine_codes(codes, model.units))]).min() >= least
            )

        factors = [name for name in covariates.factors if name in covariates.coded]
        sets = [factors] if is_common(factors, 2) else [[name] for name in factors]
        shares = list(map(covariates.shares().of, sets))
        groupings = [[name] for name in factors if len(covariates.factors[name]) <= _MOST_LEVELS]
        few_prices = len(np.unique(model.problem.x)) * _MOST_LEVELS <= MOST_CORRECTIONS
        found = [
            Corrections.of(results, by) for by in [[], *groupings * few_prices] if is_common(by)
        ]
        safe = [each for each in found if each and each.subjects.min() >= LEAST_SUBJECTS]
        return cls([each.cells for each in shares], [each.weights for each in shares], safe)

    @property
    def caveat(self) -> str:
        """What a table that uses `shares` must say."""
        return "the factors are taken as unrelated, since their joint shares went with the data" * (
            len(self.cells) > 1
        )

    def shares(self) -> Shares:
        """The shares of the factors' combinations."""
        return reduce(
            Shares.crossed, map(Shares, self.cells, self.weights, strict=True), Shares.equal({})
        )

    def corrections_by(self, names: Sequence[str]) -> Corrections | None:
        """The corrections for the groups of these covariates, if they were kept."""
        return next((each for each in self.corrections if list(each.labels) == list(names)), None)


KEPT_SCHEMA = Schema(Kept, "cells weights", corrections=[CORRECTIONS_SCHEMA])
