"""The variation that each coefficient of a mixed model is judged against."""

import numpy as np

from smdemand.core.parameters import Strata
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.sample import Sample
from smdemand.numerics.arrays import Array, constant_within, first_rows


def strata_of(sample: Sample, layout: MixedLayout, series: Array) -> Strata:
    """`series` numbers the runs of x.

    A term that differs between a subject's series is judged against that part's own effects for
    those series. Where it has none, the model knows only the noise of single answers, which is far
    smaller, so the term's errors are clustered. So are those of a term that differs between
    subjects, where the subjects have no effects in that part.
    """
    sizes, df = np.full((2, layout.size), np.nan)
    clustered, levels = np.zeros(layout.size, dtype=bool), sample.nesting.levels
    for part, matrix in sample.matrices.items():
        index = layout.index[part]
        if sample.mixture and part == sample.mixture.name:
            clustered[index] = True
        elif levels:
            between = constant_within(matrix, sample.units)
            if (matrix[:, between] != matrix[0, between]).any():
                effects = sample.nesting.weights(part, 0)
                clustered[index[between]] = not effects.size or ~_spanned(
                    matrix[:, between], effects, sample.units
                )
            left = constant_within(matrix, series) | constant_within(matrix, sample.innermost)
            left &= ~between
            outer = 0
            for depth, level in enumerate(levels):
                effects, n = sample.nesting.weights(part, depth), level.units.max() + 1
                if not effects.size:
                    continue
                own = left.copy()
                own[left] = _spanned(matrix[:, left], effects, level.units)
                if depth and own.any():
                    # With no effects further out, the terms between subjects are judged here too.
                    lost = own.sum() + (0 if outer else (~left).sum())
                    sizes[index[own]], df[index[own]] = n - outer, max(n - outer - lost, 1)
                left, outer = left & ~own, n
            clustered[index[left]] = True
        if (chosen := clustered[index]).any():
            most = sample.spec.n_units - sample.spec.between_df[part]
            own_df = np.clip(_effective_subjects(matrix, sample.units) - 1, 1, most)
            sizes[index[chosen]] = df[index[chosen]] = own_df[chosen]
    return Strata(sizes[layout.reported], df[layout.reported], clustered[layout.reported])


def _effective_subjects(matrix: Array, units: Array) -> Array:
    """How many subjects each column's least-squares coefficient rests on, by partial leverage."""
    squares = np.linalg.pinv(matrix / np.abs(matrix).max(axis=0)) ** 2
    shares = np.array([np.bincount(units, row) / row.sum() for row in squares])
    return (1 / (shares**2).sum(axis=1)).round(6)


def _spanned(columns: Array, effects: Array, units: Array) -> Array:
    """Whether each column is, within every unit, a combination of the effects' weights."""
    if (effects == effects[first_rows(units)[units]]).all():
        return constant_within(columns, units)

    def sums(left: Array, right: Array) -> Array:
        return np.array([[np.bincount(units, a * b) for b in right.T] for a in left.T]).transpose(
            2, 0, 1
        )

    if not columns.size:
        return np.zeros(0, dtype=bool)
    slopes = np.linalg.pinv(sums(effects, effects), 1e-10) @ sums(effects, columns)
    missed = columns - np.einsum("ne,nec->nc", effects, slopes[units])
    return np.abs(missed).max(axis=0) < 1e-6 * np.abs(columns).max(axis=0)
