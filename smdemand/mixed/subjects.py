"""Each subject's random effects, given their answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smdemand.core.sandwich import MOST_HESSIAN_ENTRIES
from smdemand.core.schema import Schema
from smdemand.core.variables import clean_column, group_index
from smdemand.integration.marginal import Marginal
from smdemand.integration.posterior import Moments
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.nesting import Nesting
from smdemand.mixed.sample import Sample
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows


@dataclass(frozen=True)
class Posterior:
    """For each innermost unit, the mean and covariance of every effect that acts on it."""

    mean: Array
    cov: Array
    zero_kind: Array
    """With a mixture, each series' chance of being of the kind that is always zero."""

    @classmethod
    def at(
        cls, params: Array, layout: MixedLayout, likelihood: Marginal, nesting: Nesting
    ) -> Posterior:
        """The posterior at these parameters."""
        raw = likelihood.transform @ layout.to_theta(params)
        found = Moments(likelihood.copy().hierarchy, raw)
        loadings = np.vstack(nesting.loadings(layout.unpack(params).factors) or [np.zeros((0, 0))])
        return cls(found.mean @ loadings.T, loadings @ found.cov @ loadings.T, found.zero_kind)


POSTERIOR_SCHEMA = Schema(Posterior, "mean cov zero_kind")


def means_from_scores(
    sample: Sample, layout: MixedLayout, likelihood: Marginal, params: Array
) -> Callable[[Array], Array] | None:
    """The posterior means at parameters near these, to first order, from one pass over the data.

    By Tweedie's formula they are the effects' covariance times each subject's score for the
    coefficients that the effects shift. It is None without such coefficients, and for nested
    effects, a mixture or a limit that rescales a part.
    """
    nesting = sample.nesting
    size = (sample.units.max() + 1) * len(params) ** 2
    if len(nesting.levels) > 1 or sample.mixture or layout.renamed or size > MOST_HESSIAN_ENTRIES:
        return None
    shifts = []
    for block, matrix in zip(nesting.blocks, nesting.matrices, strict=True):
        for part, weights in zip(block.parts, matrix.T, strict=True):
            same = (sample.matrices[part] == weights[:, None]).all(axis=0)
            if not same.any():
                return None
            shifts.append(np.eye(layout.size)[layout.index[part][same.argmax()], layout.reported])
    theta = layout.to_theta(params)
    found = likelihood.copy()(theta)
    if found.unit_hessians is None:
        return None
    scores, hessians = found.derivatives()[0], found.unit_hessians()

    def means(at: Array) -> Array:
        moved, factor = layout.to_theta(at), layout.unpack(at).factor
        directions = np.array([layout.to_theta(at + shift) - moved for shift in shifts])
        return (scores + hessians @ (moved - theta)) @ directions.T @ factor @ factor.T

    return means


@dataclass(frozen=True)
class Match:
    """Rows matched to the fitted subjects."""

    unit: Array
    """For each row, an innermost unit that shares all of its known effects."""
    known: Array
    """Rows by effects: whether the data hold anything on it. They do not on a new visit's."""

    def effects(self, mean: Array) -> Array:
        """Rows by effects, from the posterior means."""
        return mean[self.unit] * self.known


class Directory:
    """Finds the fitted subjects, visits and cells from their labels."""

    def __init__(self, nesting: Nesting, frame: pd.DataFrame) -> None:
        self.nesting, innermost = nesting, nesting.levels[-1].units
        self.labels, self.sources, self.depths = [], [], []
        for number, (block, groups) in enumerate(zip(nesting.blocks, nesting.groups, strict=True)):
            self.labels.append(group_index(frame, block.groups, first_rows(groups)))
            depths = nesting.depths(number)
            source = np.full((groups.max() + 1, len(depths)), -1)
            for effect, depth in enumerate(depths):
                whole_group = nesting.levels[depth].units.max() == groups.max()
                rows = (nesting.matrices[number][:, effect] != 0) | whole_group
                source[groups[rows], effect] = innermost[rows]
            self.sources.append(source)
            self.depths.append(depths)

    def match(self, frame: pd.DataFrame, weights: Array) -> Match:
        """Match rows whose effects have these weights. An unknown subject is an error."""
        found: list[Array] = []
        for block, labels, source in zip(
            self.nesting.blocks, self.labels, self.sources, strict=True
        ):
            for name in block.groups:
                if name not in frame.columns:
                    raise ValueError(
                        f"level='subject' needs the column {name!r} in the new data. "
                        "Add it, or use level='population' or 'typical'."
                    )
            asked = _labels(frame, block.groups)
            group = labels.get_indexer(asked)
            if not found and (group < 0).any():
                raise ValueError(
                    f"level='subject' needs subjects that were in the fit, and "
                    f"{':'.join(block.groups)} {checks.listing(asked[group < 0][:1])} was not. "
                    "Use level='population' or 'typical' for new people."
                )
            found.append(np.where(group[:, None] < 0, -1, source[group]))
        sources = np.hstack(found)
        known = (sources >= 0) & (weights != 0)
        deepest = (known * (np.concatenate(self.depths) + 1)).argmax(axis=1)
        return Match(sources[np.arange(len(sources)), deepest], known)

    def table(self, mean: Array, names: list[str]) -> pd.DataFrame:
        """The effects, a row for each group of the innermost block."""
        rows = first_rows(self.nesting.groups[-1])
        sources = np.hstack(
            [s[g[rows]] for s, g in zip(self.sources, self.nesting.groups, strict=True)]
        )
        values = np.where(sources < 0, 0.0, mean[sources, np.arange(len(names))])
        return pd.DataFrame(values, index=self.labels[-1], columns=names)


def find_series(
    fitted: pd.DataFrame, series: Array, columns: list[str], new: pd.DataFrame
) -> Array:
    """Each new row's series among the fitted ones, which `columns` label; -1 if it has none."""
    if not set(columns) <= set(new.columns):
        return np.full(len(new), -1)
    return group_index(fitted, columns, first_rows(series)).get_indexer(_labels(new, columns))


def _labels(frame: pd.DataFrame, columns: list[str]) -> pd.Index:
    keys = pd.DataFrame({name: clean_column(name, frame[name]).array for name in columns})
    return group_index(keys, columns, np.arange(len(keys)))
