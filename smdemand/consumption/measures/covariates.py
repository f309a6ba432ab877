"""The covariate values that a table is about: a grid of groups and cells, or the subjects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from smdemand.core.sides import side_names, two_sides
from smdemand.core.variables import group_codes
from smdemand.mixed.model import MixedModel
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows, members

MOST_CELLS = 1_000_000


@dataclass(frozen=True)
class Grid:
    """Groups, each a weighted average of cells."""

    labels: pd.DataFrame
    """A row for each group."""
    cells: pd.DataFrame
    """Every covariate, with the cells of each group in a run."""
    group: Array
    """Each cell's group."""
    weights: Array
    """Each cell's share of its group."""

    @classmethod
    def of_single_cells(cls, labels: pd.DataFrame, cells: pd.DataFrame) -> Grid:
        """Groups that are each one cell."""
        return cls(labels, cells, np.arange(len(cells)), np.ones(len(cells)))


class Shares(NamedTuple):
    """Combinations of covariates, with the share of the subjects that has each."""

    cells: pd.DataFrame
    weights: Array

    def of(self, names: Sequence[str]) -> Shares:
        """Summed over every covariate but these."""
        codes = group_codes(self.cells, names)
        cells = self.cells[list(names)].iloc[first_rows(codes)].reset_index(drop=True)
        return Shares(cells, np.bincount(codes, self.weights))

    def crossed(self, other: Shares) -> Shares:
        """Each combination with each of the other's, as if the two were independent."""
        check_size(len(self.cells) * len(other.cells))
        return Shares(
            _each_with_each(self.cells, other.cells), np.outer(self.weights, other.weights).ravel()
        )

    @classmethod
    def equal(cls, values: Mapping[str, list[Any]]) -> Shares:
        """Every combination of these values, alike."""
        cells = _crossed(values)
        return cls(cells, np.full(len(cells), 1 / len(cells)))


class Covariates:
    """The variables in a model's formulas, and the values at which each is held."""

    def __init__(self, model: MixedModel) -> None:
        self.model, spec = model, model.spec
        designs = [*spec.designs.items()]
        designs += [(term.part, term.design) for block in spec.blocks for term in block.terms]
        self.parts: dict[str, set[str]] = {}
        self._levels: dict[str, list[Any]] = {}
        self.coded: set[str] = set()
        """The factors whose levels the designs hold, and so outlive the data."""
        for part, design in designs:
            for name in design.columns:
                self.parts.setdefault(name, set()).add(part)
            for factor in design.factors:
                if factor.column is not None:
                    self._levels[factor.column] = factor.levels
                    self.coded.add(factor.column)
                elif len(factor.columns) == 1 and model.has_data:
                    # A factor such as dose.astype(str) has no level for the mean dose.
                    values = pd.factorize(self.column(factor.columns[0]), sort=True)[1]
                    if len(values) == len(factor.levels):
                        self._levels.setdefault(factor.columns[0], values.tolist())
        self.price_name = two_sides(model.formula)[1]
        price_columns = [
            name
            for name in side_names(model.formula)[1]
            if name in self.parts or not (name in model.context or name in TRANSFORMS)
        ]
        # A dose that divides the price can be held still while price moves. Price itself cannot.
        moving = all(name in self.parts for name in price_columns)
        self.moved_by_price: list[str] = price_columns if moving else []

    def levels(self, name: str) -> list[Any] | None:
        """A factor's levels; None for a number."""
        if name in self._levels:
            return self._levels[name]
        if not self.model.has_data:
            return None
        column = self.model.variables.frame[name]
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            return None
        return pd.factorize(column, sort=True)[1].tolist()

    def check(self, argument: str, name: Any) -> None:
        """Refuse a name that is not a covariate."""
        known = self.names
        if name not in known:
            advice = checks.suggestion(name, known) if known else "This model has none."
            raise ValueError(
                f"{argument} names {name!r}, which is not a covariate in the model's formulas. "
                f"{advice} To compare its values, fit with it, as in q0='~ group', alpha='~ group'."
            )

    def chosen(self, at: Any) -> dict[str, list[Any]]:
        """`at` as lists of values, checked."""
        if not isinstance(at, Mapping | None):
            raise TypeError(f"at must be a dict such as {{'age': [20, 40]}}, not {at!r:.60}.")
        found = {}
        for name, given in (at or {}).items():
            self.check("at", name)
            values = list(dict.fromkeys(given)) if pd.api.types.is_list_like(given) else [given]
            if not values:
                raise ValueError(f"at[{name!r}] is empty. Give it a value, or leave it out.")
            levels = self.levels(name)
            for value in values:
                if levels is not None and value not in levels:
                    raise ValueError(
                        f"at[{name!r}] has {value!r}, which is not a level in the fitted data. "
                        f"{checks.suggestion(value, levels)}"
                    )
                if levels is None and self.model.has_data:
                    checks.number(f"at[{name!r}]", value)
            found[name] = values
        return found

    def mean(self, name: str) -> float:
        """A number's mean, in which each subject counts once."""
        return float(self.column(name).to_numpy(dtype=float) @ self._shares)

    @property
    def names(self) -> list[str]:
        """The covariates that stay as they are while price moves."""
        return [name for name in self.parts if name not in self.moved_by_price]

    @cached_property
    def factors(self) -> dict[str, list[Any]]:
        """The levels of each factor among those."""
        return {name: levels for name in self.names if (levels := self.levels(name))}

    def shares(self) -> Shares:
        """The subjects' own covariates. One with several rows is shared out among them."""
        return Shares(self.model.variables.frame, self._shares).of(self.names)

    def observed(self, by: Sequence[str], at: Mapping[str, list[Any]]) -> list[str]:
        """Those of `by` that sort people into groups. A number in `at` is given to everyone."""
        return [name for name in dict.fromkeys(by) if name in self.factors or name not in at]

    def labels(self, by: Sequence[str], at: Mapping[str, list[Any]]) -> pd.DataFrame:
        """A row for each combination of `by` and `at`."""
        for name in by:
            self.check("by", name)
        return _crossed(
            {name: at.get(name) or self._values(name) for name in dict.fromkeys([*by, *at])}
        )

    def grid(self, labels: pd.DataFrame, shares: Shares, own: Sequence[str] = ()) -> Grid:
        """The cells of each group. A covariate that neither has is held at its mean.

        A group takes the cells that have its values of the covariates in `own`, or all of them if
        there are none.
        """
        others = [name for name in shares.cells if name not in labels]
        cells, weights = shares.of([*own, *others])
        kind, wanted = codes_in(labels, cells, own)
        counts = np.bincount(kind)
        check_size(int(np.where(wanted < 0, len(cells), counts[wanted]).sum()))
        group, rows = members(
            np.append(counts, len(cells)), np.where(wanted < 0, len(counts), wanted)
        )
        rows = np.append(np.argsort(kind, kind="stable"), np.arange(len(cells)))[rows]
        parts = (labels.iloc[group], cells[others].iloc[rows])
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        held = {name: self._held(name) for name in self.parts if name not in table}
        return Grid(
            labels,
            table.assign(**held),
            group,
            weights[rows] / np.bincount(group, weights[rows])[group],
        )

    def subjects(self, by: Sequence[str], at: Mapping[str, list[Any]]) -> Grid:
        """A group for each subject and each set of covariate values that the subject has."""
        blocks, variables = self.model.spec.blocks, self.model.variables
        if not blocks:
            raise ValueError(
                "level='subject' needs random effects. Pass re='id' to the model, or use fit_each."
            )
        frame = variables.frame.reset_index(drop=True)
        for name in by:
            if name not in frame.columns:
                if name not in variables.source.columns:
                    raise ValueError(
                        f"by names {name!r}, which is not a column. "
                        f"{checks.suggestion(name, variables.source.columns)}"
                    )
                frame = frame.assign(**{name: variables.source[name].array})
        keys = [name for name in self.subject_keys(by) if name not in at]
        own = frame.iloc[first_rows(group_codes(frame, keys))].drop(columns=list(at))
        chosen = _crossed(at)
        check_size(len(own) * len(chosen))
        cells = _each_with_each(own, chosen)
        return Grid.of_single_cells(cells[[*keys, *at]], cells)

    def subject_keys(self, by: Sequence[str]) -> list[str]:
        """The columns that tell one curve of a subject from another, with those of `by`."""
        spec = self.model.spec
        groups = [name for block in spec.blocks for name in block.groups]
        series = self.model.problem.series_columns if spec.family.mixture else []
        return list(dict.fromkeys([*groups, *by, *self.names, *series]))

    def column(self, name: str) -> pd.Series:
        """A covariate in the fitted rows."""
        if not self.model.has_data:
            raise ValueError(
                f"The values of {name!r} went with the data, which remove_data() discarded. "
                f"Give them, as in at={{{name!r}: ...}}."
            )
        return self.model.variables.frame[name]

    def _values(self, name: str) -> list[Any]:
        return self.levels(name) or np.unique(self.column(name)).tolist()

    def _held(self, name: str) -> Any:
        if name not in self.moved_by_price:
            return self.mean(name)
        return (self.levels(name) or [self.model.spec.x_range[1]])[0]

    @cached_property
    def _shares(self) -> Array:
        sizes = np.bincount(self.model.units)
        return 1 / (len(sizes) * sizes[self.model.units])


def codes_in(
    labels: pd.DataFrame, cells: pd.DataFrame, names: Sequence[str]
) -> tuple[Array, Array]:
    """Number the cells' combinations of these columns, and find each label's, or else -1."""
    kind = group_codes(cells, names)
    if not names:
        return kind, np.zeros(len(labels), dtype=np.intp)
    known, asked = (
        pd.MultiIndex.from_frame(frame[list(names)].astype(object))
        for frame in (cells.iloc[first_rows(kind)], labels)
    )
    return kind, known.get_indexer(asked)


def _crossed(values: Mapping[str, list[Any]]) -> pd.DataFrame:
    check_size(math.prod(map(len, values.values())))
    frame = pd.DataFrame(index=pd.RangeIndex(1))
    for name, some in values.items():
        frame = _each_with_each(frame, pd.DataFrame({name: some}))
    return frame


def _each_with_each(outer: pd.DataFrame, inner: pd.DataFrame) -> pd.DataFrame:
    rows = np.divmod(np.arange(len(outer) * len(inner)), len(inner))
    parts = zip((outer, inner), rows, strict=True)
    return pd.concat([part.iloc[some].reset_index(drop=True) for part, some in parts], axis=1)


def check_size(cells: int) -> None:
    """Refuse a table with too many cells."""
    if cells > MOST_CELLS:
        raise ValueError(
            f"by, at and the model's factors make {cells:,} combinations; the limit is "
            f"{MOST_CELLS:,}. Hold some of them at one value with at=."
        )
