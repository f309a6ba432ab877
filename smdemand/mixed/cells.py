"""The likelihood of a cell: rows that share every predictor and differ only in x."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smdemand.curves.curve import Curve, Split
from smdemand.families.family import Family, Given, Term
from smdemand.integration.integrand import Integrand, Point
from smdemand.numerics import jets, work
from smdemand.numerics.arrays import Array, unravel_runs
from smdemand.numerics.jets import Jet

# Rows times evaluation points in one pass, which keeps the arrays in the processor's cache.
_BLOCK = 20_000
# Work is counted in values at one point of a cell with so many rows. A call counts for this much
# besides, and derivatives multiply the count.
_USUAL_ROWS, _CALL_WORK, _SLOPES_WORK = 12, 1500, 2.5
_ROW_COST = 2.5  # What a row that needs a distribution function adds to the cost of a node.


class Table:
    """Some rows' values as rectangles of rows by cells. A short cell repeats a row at no weight."""

    def __init__(self, cells: Array, n_cells: int, rows: Array, columns: Sequence[Array]) -> None:
        self.counts = np.bincount(cells[rows], minlength=n_cells)
        cell, place = unravel_runs(self.counts)
        index = np.full((self.counts.max(), n_cells), rows[0])
        index[:, cell] = rows
        index[place, cell] = rows
        self.columns = [column[index] for column in columns]

    def of(self, cells: Array) -> tuple[Array | None, list[Array]]:
        """The weights, or None if they are all 1, and each column, for these cells."""
        counts = self.counts[cells]
        height = counts.max(initial=1)
        weights = None if counts.min() == height else 1.0 * (np.arange(height)[:, None] < counts)
        return weights, [column[:height].take(cells, axis=1) for column in self.columns]


class Cells(Integrand):
    """Cells under any curve and family. `order` lists the rows in order of `cells`.

    The quadrature lays its nodes in the order of `coordinates`, so consecutive nodes share the
    leading ones, and what depends only on those is computed once for each run of nodes.
    """

    def __init__(
        self, curve: Curve, family: Family, terms: list[Term], x: Array, cells: Array, order: Array
    ) -> None:
        self.curve, n = curve, cells.max() + 1
        *parts, sigma = family.parts
        self._leading = [part.name for part in parts] + [shape.name for shape in family.shapes]
        self.coordinates: list[tuple[str, ...]] = [(name,) for name in self._leading]
        self.coordinates += [*curve.coordinates, *((s.name,) for s in curve.shapes), (sigma.name,)]
        self.constant, self._squares, self._terms = np.zeros(n), None, []
        for term in (term for term in terms if term.rows.any()):
            rows = order[term.rows[order]]
            self.constant += np.bincount(cells[rows], (term.constant + np.zeros(len(x)))[rows], n)
            if term.is_normal:
                self._squares = _Squares(curve, x, term.columns[0], cells, rows)
            else:
                self._terms.append((term, Table(cells, n, rows, [x, *term.columns])))
        self._work = max(len(x) / n / _USUAL_ROWS, 0.5)
        costly = sum(t.rows.mean() * max(len(t.columns), 1) for t, _ in self._terms if t.uses_curve)
        self.node_cost = 1 + _ROW_COST * costly
        self._only_squares = not any(term.uses_curve for term, _ in self._terms)
        self._separable = not any(term.uses_curve and term.columns for term, _ in self._terms)

    def lengths(self, units: Array) -> Array:
        return (
            super().lengths(units) if self._squares is None else self._squares.table.counts[units]
        )

    def is_quadratic(self, coordinate: int) -> bool:
        own = coordinate - len(self._leading)
        return own >= 0 and self._only_squares and self.curve.is_linear(own)

    def is_unimodal(self, coordinate: int) -> bool:
        own = coordinate - len(self._leading)
        return self._separable if own < 0 else self.curve.is_unimodal(own)

    def evaluate(self, units: Array, x: Point, wrt: frozenset[int]) -> Jet:
        work.current().add(_CALL_WORK + len(units) * self._work * (_SLOPES_WORK if wrt else 1.0))
        *point, log_sigma = (jets.variable(at, i) if i in wrt else at for i, at in enumerate(x))
        leading = dict(zip(self._leading, point, strict=False))
        split = self.curve.split(*point[len(leading) :])
        total: Any = self.constant[units]
        if self._squares is not None:
            total = self._squares.log_likelihood(units, split, log_sigma) + total
        for term, table in self._terms:
            if term.uses_curve:
                values = leading | {"sigma": log_sigma}
                pieces = [
                    (some, self._rows(term, table, units, some, values, split))
                    for some in _like_sized(table.counts[units])
                ]
                total = total + jets.assemble(len(units), pieces)
            else:
                heads, run = _runs(units, *leading.values())
                total = total + jets.take(self._rows(term, table, units, heads, leading), run)
        return jets.lift(total)

    def _rows(
        self,
        term: Term,
        table: Table,
        units: Array,
        some: Any,
        values: dict[str, Any],
        split: Split | None = None,
    ) -> Any:
        """A term summed over the rows of some of the evaluation points."""
        weights, (x, *columns) = table.of(units[some])
        mu = None if split is None else self.curve.height(x, _take(split, some))
        values = {name: jets.take(value, some) for name, value in values.items()}
        if not (isinstance(mu, Jet) and len(mu.grad) > 1):
            return jets.sum_rows(term.function(Given(x, mu, values), *columns), weights)
        # The term is differentiated in the curve's height alone, and then by the chain rule.
        outer = term.function(Given(x, jets.variable(mu.value, -1), values), *columns)
        return jets.sum_composed(outer, -1, mu, weights)


class _Squares:
    """Normal errors. The offset and the gain enter only through a few sums over the rows."""

    def __init__(self, curve: Curve, x: Array, y: Array, cells: Array, rows: Array) -> None:
        n, self.curve = cells.max() + 1, curve
        self.n = np.bincount(cells[rows], minlength=n)
        # An offset is measured from the cell's own mean, so that large sums do not cancel.
        has_offset = curve.split(*np.zeros(len(curve.parts) + len(curve.shapes))).offset is not None
        self.centre = np.bincount(cells[rows], y[rows], n) / np.maximum(self.n, 1) * has_offset
        y = y - self.centre[cells]
        self.table = Table(cells, n, rows, [x, y])
        self.total = np.bincount(cells[rows], y[rows] ** 2, n)

    def log_likelihood(self, units: Array, split: Split, log_sigma: Any) -> Any:
        n, (offset, gain, arguments) = self.n[units], split
        heads, run = _runs(units, *arguments)
        weights, (x, y) = self.table.of(units[heads])
        profile = self.curve.profile(x, *(jets.take(each, heads) for each in arguments))

        def total(terms: Any) -> Any:
            return jets.take(jets.sum_rows(terms, weights), run)

        if gain is None:
            squares = total(jets.square(profile - y))
        else:
            squares = gain * (gain * total(jets.square(profile)) + total(profile * (-2 * y)))
            squares = squares + self.total[units]
        if offset is not None:
            offset, fitted = offset - self.centre[units], total(profile) * 2.0
            squares = squares + offset * (offset * n + (fitted if gain is None else fitted * gain))
        return (
            squares * (-0.5 * jets.exp(-2 * log_sigma)) - (log_sigma + 0.5 * np.log(2 * np.pi)) * n
        )


def _take(split: Split, some: Any) -> Split:
    offset, gain, *arguments = (jets.take(each, some) for each in (*split[:2], *split.arguments))
    return Split(offset, gain, tuple(arguments))


def _runs(units: Array, *values: Any) -> tuple[Array | slice, Array | slice]:
    """The first point of each run with the same unit and values, and each point's run."""
    starts = np.empty(len(units), dtype=bool)
    starts[0] = True
    np.not_equal(units[1:], units[:-1], out=starts[1:])
    for value in map(jets.value_of, values):
        if np.ndim(value):
            starts[1:] |= value[1:] != value[:-1]
    heads = np.flatnonzero(starts)
    if len(heads) == len(units):
        return slice(None), slice(None)
    return heads, np.cumsum(starts) - 1


def _like_sized(counts: Array) -> list[Array]:
    """The points with any rows, in cache-sized blocks that need little padding."""
    some = np.flatnonzero(counts)
    if len(some) * counts.max() <= _BLOCK:
        return [some] if len(some) else []
    some = some[np.argsort(counts[some].astype(np.uint16), kind="stable")]
    return np.split(some, np.flatnonzero(np.diff(np.cumsum(counts[some]) // _BLOCK)) + 1)
