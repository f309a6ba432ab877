"""Rows at one level: each subject's own, the typical subject's, or the population's."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.design import two_sides
from smdemand.core.variables import as_frame, names_in
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.predictors import Predictors, Rows
from smdemand.mixed.subjects import Match, Posterior
from smdemand.numerics.arrays import Array

LEVELS = ("subject", "typical", "population")


class RowsAtLevel:
    """Rows to predict at. Unless they `match` fitted subjects, each different row is kept once."""

    def __init__(
        self,
        layout: MixedLayout,
        rows: Rows,
        index: pd.Index,
        level: str,
        match: Match | None = None,
        series: Array | None = None,
    ) -> None:
        self.layout, self.index, self.level, self.match = layout, index, level, match
        self.series = series
        """With a mixture, each row's fitted series, or -1 for a new one."""
        self.uses_posterior = match is not None or series is not None
        self.which_row: Array | slice
        self.rows, self.which_row = (rows, slice(None)) if self.uses_posterior else rows.distinct()

    def predictors(self, params: Array, posterior: Posterior | None) -> Predictors:
        """The rows' predictors. At the subject level with no `posterior`, they are typical."""
        values, population = self.layout.unpack(params), self.level == "population"
        found = Predictors.of(self.layout.spec, values, self.rows, population=population)
        if posterior is None or not self.uses_posterior:
            return found if population else found.on_curve()
        if self.series is not None:
            own = posterior.zero_kind[self.series]
            found = found.with_zero_chance(np.where(self.series < 0, found.zero_chance, own))
        if self.match is None:
            return found
        return found.shifted(
            np.einsum("rpe,re->rp", self._by_part, self.match.effects(posterior.mean))
        )

    def posterior_variance(
        self, function: Callable[[Predictors], Array], params: Array, posterior: Posterior
    ) -> Array:
        """The variance of a function that comes from not knowing the subject's effects."""
        assert self.match is not None
        known = self._by_part * self.match.known[:, None]
        unknown = (self._by_part - known) @ self.layout.unpack(params).factor
        cov = known @ posterior.cov[self.match.unit] @ known.swapaxes(1, 2)
        cov += unknown @ unknown.swapaxes(1, 2)
        centre, slopes = self.predictors(params, posterior), []
        for part in range(cov.shape[1]):
            steps = np.zeros(cov.shape[:2])
            steps[:, part] = 1e-4 * np.sqrt(np.abs(cov[:, part, part])) + 1e-300
            change = function(centre.shifted(steps)) - function(centre.shifted(-steps))
            slopes.append((change.T / (2 * steps[:, part])).T)
        return np.maximum(np.einsum("pr...,rpq,qr...->r...", slopes, cov, slopes), 0)

    @cached_property
    def _by_part(self) -> Array:
        return self.rows.by_part(self.layout.spec)


def as_rows(formula: str, new: Any) -> pd.DataFrame:
    """New data as a frame. Bare numbers are values of x."""
    if isinstance(new, pd.Series) and new.index.dtype.kind == "O":
        used = {name for name, _ in names_in("formula", formula)}
        if used.intersection(new.index):  # one row of a frame, as statsmodels takes it
            return pd.DataFrame([new])
    if isinstance(new, Mapping) and all(np.ndim(value) == 0 for value in new.values()):
        new = pd.DataFrame([new])
    elif not isinstance(new, Mapping | str) and not hasattr(new, "columns") and np.ndim(new) < 2:
        values = new if isinstance(new, pd.Series) else pd.Series(np.atleast_1d(new))
        new = values.to_frame(two_sides(formula)[1])
    return as_frame("new", new)
