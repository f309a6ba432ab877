"""The fitted rows as numbers, with their designs and their groups."""

from collections.abc import Mapping

import numpy as np

from smdemand.core.design import check_rank
from smdemand.core.variables import Variables, group_codes
from smdemand.mixed.nesting import Nesting
from smdemand.mixed.separation import (
    SATURATED,
    infinite_directions,
    logistic_fit,
    unseen_directions,
)
from smdemand.mixed.specification import Specification
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within, first_rows


class Sample:
    """The rows of one model. It refuses designs that they cannot identify."""

    def __init__(
        self, spec: Specification, variables: Variables, matrices: Mapping[str, Array]
    ) -> None:
        self.spec, self.matrices = spec, matrices
        self.y, self.x = spec.options.sides(variables)
        self.nesting = Nesting(spec.blocks, variables)
        self.logistic = spec.family.logistic(self.y, self.x)
        each_row = np.arange(len(self.y))
        self.units = self.nesting.levels[0].units if spec.blocks else each_row
        """Each row's subject; in a pooled fit, the row itself."""
        self.innermost = self.nesting.levels[-1].units if spec.blocks else each_row
        self.mixture = spec.family.mixture
        if self.mixture:
            self.series_columns = spec.options.series_columns(variables)
            self._arrange_series(
                self.mixture.name, group_codes(variables.frame, self.series_columns)
            )
        self.unseen: dict[str, Array] = {}
        """By part, the changes of its coefficients that move only series that are surely zeros."""
        self._check_designs()
        self._check_size()

    def only_zeros(self, groups: Array) -> Array:
        """Whether each group of rows has nothing but zeros."""
        return np.bincount(groups, ~self.spec.family.is_zero(self.y)) == 0

    def _arrange_series(self, part: str, series: Array) -> None:
        spec, matrix = self.spec, self.matrices[part]
        if not constant_within(matrix, series).all():
            raise ValueError(
                f"{part}={spec.designs[part].formula!r} varies within a series, but is about whole "
                "series. Drop that term, or add its variable to series=."
            )
        for level in self.nesting.levels:
            if not (constant_within(level.units, series) or constant_within(series, level.units)):
                raise ValueError(
                    f"The series cut across the groups of re={spec.options.re!r}. Name the columns "
                    f"of one series in series=, or pass {part}=False."
                )
            if constant_within(level.units, series) and constant_within(series, level.units):
                series = level.units
        self.series, self.series_matrix = series, matrix[first_rows(series)]
        self.all_zero = self.only_zeros(series)
        check_rank(
            f"{part}={spec.designs[part].formula!r}", self.series_matrix, spec.designs[part].names
        )
        self.mixture_start = logistic_fit(self.series_matrix, self.all_zero)
        """The coefficients if the curve never gave a series of zeros."""
        if not spec.blocks:
            self.units = series

    def _check_designs(self) -> None:
        spec, logistic = self.spec, self.logistic
        positive, possible = ~spec.family.is_zero(self.y), np.ones(len(self.y), dtype=bool)
        if self.mixture:
            possible = (self.series_matrix @ self.mixture_start < SATURATED)[self.series]
        for part, design in spec.designs.items():
            argument, matrix, names = (
                f"{part}={design.formula!r}",
                self.matrices[part],
                design.names,
            )
            if logistic and part == logistic.part.name:
                matrix = np.column_stack([matrix, logistic.regressor])
                check_rank(argument, matrix, [*names, logistic.slope.name])
                continue
            check_rank(argument, matrix, names)
            if self.mixture and part == self.mixture.name:
                continue
            if (unseen := unseen_directions(matrix, possible)).size:
                self.unseen[part] = unseen
            elif not (positive.all() or names == ["Intercept"] or spec.curve.can_be_negative):
                check_rank(
                    f"{argument}, among the answers that are not zero,", matrix[positive], names
                )
        for name, shape in spec.shapes.items():
            if (
                (part := shape.absorbed_by or "")
                and spec.parts[part].is_log
                and spec.rate_intercept is None
            ):
                raise ValueError(
                    f"{part}={spec.designs[part].formula!r} has no intercept, which {name}='fit' "
                    f"needs because {name} and {part} trade off. Add the intercept, or fix {name}."
                )

    def refuse_separation(self) -> None:
        """Refuse a logistic part whose fixed terms alone can rule its event in or out somewhere."""
        if (logistic := self.logistic) is None:
            return
        design = self.spec.designs[logistic.part.name]
        matrix = np.column_stack([self.matrices[logistic.part.name], logistic.regressor])
        is_infinite = np.abs(infinite_directions(matrix, logistic.event)).sum(axis=1) > 1e-6
        if is_infinite.any():
            names = [f"{logistic.part.name}_{name}" for name in design.names]
            listed = checks.listing(np.array([*names, logistic.slope.name])[is_infinite], 4)
            raise ValueError(
                f"With {logistic.part.name}={design.formula!r}, there is no finite estimate of "
                f"{listed}: {logistic.if_separated}"
            )

    def _check_size(self) -> None:
        spec = self.spec
        part = max(spec.between_df, key=spec.between_df.__getitem__)
        if spec.n_units <= spec.between_df[part]:
            units = "subjects" if spec.blocks else "rows"
            raise ValueError(
                f"There are {spec.n_units} {units} for {spec.between_df[part]} coefficients"
                f"{f' in {part}' if spec.blocks else ''}. Use fewer terms, or more {units}."
            )
