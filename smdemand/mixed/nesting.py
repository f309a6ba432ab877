"""How the groups of the random effects nest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from smdemand.core.design import check_rank
from smdemand.core.variables import Variables, group_codes
from smdemand.integration.hierarchy import Effect, Level
from smdemand.mixed.blocks import Block
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, combine_codes, constant_within, first_rows, unravel_runs

MOST_LEVELS = 3
MOST_DIMENSIONS = 30


@dataclass
class GroupingLevel:
    """Units, with the dimension of u that each column of each block's factor multiplies."""

    units: Array
    label: str
    dimensions: dict[tuple[int, int], int]

    @property
    def width(self) -> int:
        """The number of dimensions of u."""
        return len(set(self.dimensions.values()))

    def add(self, block: int, columns: Sequence[Sequence[int]]) -> None:
        """Give each set of columns a dimension. No unit may use two columns of one set."""
        for dimension, shared in enumerate(columns, self.width):
            self.dimensions.update({(block, column): dimension for column in shared})


class Nesting:
    """The blocks' groups as nested grouping levels, outermost first.

    An uncorrelated effect for each value of a factor is one effect for each combination of group
    and value, which makes a grouping level of its own.
    """

    def __init__(self, blocks: Sequence[Block], variables: Variables) -> None:
        self.blocks = blocks
        self.matrices = [block.matrix(variables.frame, variables.context) for block in blocks]
        self.groups = [group_codes(variables.frame, block.groups) for block in blocks]
        self.levels: list[GroupingLevel] = []
        for block, groups in zip(blocks, self.groups, strict=True):
            if self._level_of(groups, ":".join(block.groups)) is None:
                raise ValueError(
                    f"re groups by {self.levels[-1].label!r} and by {':'.join(block.groups)!r}, "
                    "which are crossed, not nested. If the labels of one count within the other, "
                    "write 'outer/inner'; otherwise make one of them a fixed effect."
                )
        for number in range(len(blocks)):
            self._place(number)
        for outer, inner in pairwise(self.levels):
            inner.units = combine_codes(outer.units, inner.units)
        self._check()

    def hierarchy_levels(
        self,
        rows: Array,
        moves: Mapping[str, Sequence[int]],
        entries: Sequence[Array],
        *,
        flat: bool = False,
    ) -> list[Level]:
        """The levels for a `Hierarchy` of cells that have these first rows.

        `moves` gives each part's coordinates, and `entries` each block's parameters. With `flat`,
        all of a subject's effects form one level.
        """
        found, used = [], 0
        for level in self.levels:
            units, width = level.units[rows], level.width
            slots = np.zeros(len(rows), dtype=np.intp)
            if flat:
                subjects = self.levels[0].units
                slots = unravel_runs(np.bincount(subjects[first_rows(level.units)]))[1][units]
            effects = []
            for number, row in level.dimensions:
                block = self.blocks[number]
                pairs = zip(*block.covariance().entries, entries[number], strict=True)
                loadings = [
                    (level.dimensions[number, j], entry) for i, j, entry in pairs if i == row
                ]
                for slot in range(slots.max() + 1):
                    weights = self.matrices[number][rows, row] * (slots == slot)
                    moved = [(used + slot * width + k, entry) for k, entry in loadings]
                    effects.append(Effect(dict.fromkeys(moves[block.parts[row]], weights), moved))
            used += flat * width * int(slots.max() + 1)
            found.append(Level(units, effects))
        if flat and found:
            return [Level(found[0].units, [effect for level in found for effect in level.effects])]
        return found[::-1]

    def loadings(self, factors: Sequence[Array]) -> list[Array]:
        """For each block, its effects in terms of u at every level, outermost first."""
        widths = [level.width for level in self.levels]
        result = [np.zeros((len(factor), sum(widths))) for factor in factors]
        for level, first in zip(self.levels, np.cumsum(widths) - widths, strict=True):
            for (number, column), dimension in level.dimensions.items():
                result[number][:, first + dimension] += factors[number][:, column]
        return result

    def depths(self, number: int) -> Array:
        """The level of each effect of a block."""
        depths = np.zeros(self.matrices[number].shape[1], dtype=np.intp)
        for depth, level in enumerate(self.levels):
            depths[[row for block, row in level.dimensions if block == number]] = depth
        return depths

    def weights(self, part: str, depth: int) -> Array:
        """The weights of one level's effects on a part, rows by effects."""
        found = [
            self.matrices[number][:, [row]]
            for number, row in self.levels[depth].dimensions
            if self.blocks[number].parts[row] == part
        ]
        return np.hstack([np.zeros((len(self.groups[0]), 0)), *found])

    def _level_of(self, units: Array, label: str) -> GroupingLevel | None:
        """The level of these units, made if it is new; None if they cross an existing one."""
        for place, level in enumerate(self.levels):
            inside, outside = (
                constant_within(level.units, units),
                constant_within(units, level.units),
            )
            if inside and outside:
                return level
            if outside:
                self.levels.insert(place, GroupingLevel(units, label, {}))
                return self.levels[place]
            if not inside:
                return None
        self.levels.append(GroupingLevel(units, label, {}))
        return self.levels[-1]

    def _place(self, number: int) -> None:
        block, groups, first = self.blocks[number], self.groups[number], 0
        home = self._level_of(groups, "")
        assert home is not None
        for term in block.terms:
            columns = list(range(first, first + len(term.labels)))
            first += len(columns)
            matrix, inner = self.matrices[number][:, columns], None
            is_factor = len(columns) > 1 and ((matrix != 0).sum(axis=1) == 1).all()
            if is_factor and not block.correlated and len(self.levels) <= MOST_LEVELS:
                inner = self._level_of(
                    combine_codes(groups, (matrix != 0).argmax(axis=1)), home.label
                )
            (inner or home).add(number, [columns] if inner else [[column] for column in columns])

    def _check(self) -> None:
        if len(self.levels) > MOST_LEVELS:
            raise ValueError(f"re nests {len(self.levels)} levels; the limit is {MOST_LEVELS}.")
        if self.levels and self.levels[0].units.max() == 0:
            raise ValueError(
                f"re groups by {self.levels[0].label!r}, which has a single value. Random effects "
                "need several subjects: leave out re= to fit one curve."
            )
        for level in self.levels:
            if level.width > MOST_DIMENSIONS:
                raise ValueError(
                    f"re gives each {level.label!r} more than {MOST_DIMENSIONS} effects that "
                    "depend on each other. Use '||' or 'id/visit'."
                )
            seen: dict[str, list[tuple[str, Array]]] = {}
            for number, row in level.dimensions:
                block = self.blocks[number]
                name = block.covariance().effects[row] + block.suffix
                seen.setdefault(block.parts[row], []).append((name, self.matrices[number][:, row]))
            for effects in seen.values():
                if len(effects) > 1:
                    names, columns = zip(*effects, strict=True)
                    check_rank(
                        f"re, within {checks.listing([level.label])},",
                        np.column_stack(columns),
                        names,
                    )
