"""Weighted draws from each subject's posterior, by quasi-random importance sampling.

The proposal has the posterior's own mean and covariance and heavier tails, so the weights recover
a posterior that is skewed or cut off. Given a draw of a subject's own effects, the groups nested in
that subject are independent. Each then tries several candidates and keeps one, which stops the
weights from degenerating as the groups grow in number.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from smdemand.integration.draws import Draws
from smdemand.mixed.predictors import Predictors
from smdemand.mixed.residuals import FittedRows
from smdemand.mixed.results import MixedResults
from smdemand.numerics.arrays import Array, combine_codes, constant_within, first_rows

_CANDIDATES = 16
_VALUES_AT_ONCE = 40_000  # Rows times draws in one pass, which keeps the arrays in the cache.


@dataclass(frozen=True)
class Weighted:
    """Draws for some rows, each from another subject. Every array begins with draws by rows."""

    u: Array
    """The standardised effects that act on the row."""
    predictors: Predictors
    on_curve: Array
    """The log weight of the draw, with the row's series following the curve."""
    always_zero: Array
    """Its log weight with that series of the kind that is always zero."""


class PosteriorSample:
    """`size` draws of every effect. They can be weighted for other parameters than the fit's."""

    def __init__(self, res: MixedResults, size: int, rng: np.random.Generator) -> None:
        self.res, self.fitted, problem = res, FittedRows(res), res.model.problem
        self.problem, levels = problem, problem.nesting.levels
        # Draws are weighted by block. A piece is the share of one series in one block.
        blocks = pieces = levels[:2][-1].units
        if problem.mixture:
            # A series of zeros has one likelihood, so it cannot be divided between blocks.
            divided = blocks != blocks[first_rows(problem.series)][problem.series]
            whole = np.bincount(problem.units, divided & problem.all_zero[problem.series]) > 0
            blocks = combine_codes(problem.units, blocks * ~whole[problem.units])
            pieces = combine_codes(blocks, problem.series)
        self.blocks, self.pieces, self.heads = blocks, pieces, first_rows(pieces)
        self._to_pieces, self._to_blocks = _summing(pieces), _summing(blocks[self.heads])
        self._to_subjects = _summing(problem.units[first_rows(blocks)])
        with np.errstate(all="ignore"):
            self.u, self.log_ratio = self._draw(size, rng)
        """Draws by innermost units by dimensions; and each subject's log weight, less the
        log-likelihood."""

    def weighted(self, rows: Array, draws: slice, params: Array | None = None) -> Weighted:
        """Some of the draws for these rows, at the estimates or at parameters near them."""
        own = self.fitted if params is None else FittedRows(self.res, params)
        u, problem = self.u[draws], self.problem
        with np.errstate(all="ignore"):
            on_curve, total = self._loglike(own, u)
        by_subject = self._to_subjects @ (self._to_blocks @ total.T)
        weights = (self.log_ratio[draws] + by_subject.T)[:, problem.units[rows]]
        share = (on_curve - total)[:, self.pieces[rows]]
        with np.errstate(divide="ignore"):
            off_curve = weights + np.log(-np.expm1(np.minimum(share, 0.0)))
        predictors = self._predictors(own, u, rows)
        return Weighted(u[:, problem.innermost[rows]], predictors, weights + share, off_curve)

    def _predictors(self, own: FittedRows, u: Array, rows: Array | slice) -> Predictors:
        """The predictors of these rows, as draws by rows where they vary."""
        spec, u = self.problem.spec, u.transpose(2, 0, 1).take(own.units[rows], axis=2)
        shifts = {}
        for i, part in enumerate(spec.options.random_parts):
            # The likelihood is a step in a part that has diverged, so no weight can stand for a
            # move in it. It stays where the data put it.
            source = self.fitted if part in self.res.model.layout.renamed else own
            shifts[part] = (source.typical.linear[part] - own.typical.linear[part])[rows]
            for loading, each in zip(source.moves[rows, i].T, u, strict=True):
                if loading.any():
                    shifts[part] = shifts[part] + loading * each
        return own.typical.take(rows).moved(shifts)

    def _loglike(self, own: FittedRows, u: Array) -> tuple[Array, Array]:
        """Draws by pieces: the log-likelihood if the series follows the curve, and in all."""
        problem, found = self.problem, np.empty((len(u), len(self.heads)))
        step = max(_VALUES_AT_ONCE // len(problem.y), 1)
        for some in (slice(start, start + step) for start in range(0, len(u), step)):
            predictors = self._predictors(own, u[some], slice(None))
            rows = own.row_loglike(predictors, problem.rows_on_curve)
            found[some] = (self._to_pieces @ rows.T).T
        if not problem.mixture:
            return found, found
        log_odds = own.typical.linear[problem.mixture.name][self.heads]
        zeros = problem.all_zero[problem.series[self.heads]]
        found = np.where(problem.rows_on_curve[self.heads], found, -np.inf)
        return found, np.logaddexp(found, np.where(zeros, log_odds, -np.inf))

    def _proposal(self) -> tuple[Array, Array]:
        """Each innermost unit's mean, and a root of its covariance with the outer levels first."""
        problem, (mean, cov) = self.problem, self.fitted.posterior()
        if problem.mixture and constant_within(problem.series, problem.innermost):
            # Where a series is always zero, its own effects keep their prior.
            chance = self.res._posterior.zero_kind[problem.series[first_rows(problem.innermost)]]
            own = np.arange(mean.shape[1])[::-1] < problem.nesting.levels[-1].width
            chance, gap = chance[:, None, None], mean * own
            other = cov * np.outer(~own, ~own) + np.diag(own)
            cov = cov + chance * (other - cov + (1 - chance) * gap[:, :, None] * gap[:, None])
            mean = mean - chance[:, 0] * gap
        values, vectors = np.linalg.eigh(cov)
        cov = (vectors * np.maximum(values, 1e-12)[:, None]) @ vectors.swapaxes(1, 2)
        return mean, np.linalg.cholesky(cov)

    def _draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        (mean, root), levels = self._proposal(), self.problem.nesting.levels
        first, ends = first_rows(self.problem.innermost), np.cumsum([each.width for each in levels])
        t, u = np.zeros((2, size, *mean.shape))

        def place(depth: int, nodes: Array, log_weights: Array) -> Array:
            """Set one level's effects. It returns their log prior over the proposal's density."""
            units, end = levels[depth].units[first], ends[depth]
            heads, own = first_rows(units), slice(end - levels[depth].width, end)
            t[..., own] = nodes[:, units]
            moves = np.einsum("nij,mnj->mni", root[heads, own, :end], t[:, heads, :end])
            u[..., own] = (effects := mean[heads, own] + moves)[:, units]
            return log_weights - (effects**2).sum(axis=2) / 2

        def points(depth: int, count: int, copies: int) -> tuple[Array, Array]:
            """Points by copies by units, with dimensions last; and their log weights."""
            n, width = levels[depth].units.max() + 1, levels[depth].width
            nodes, log_weights = Draws("sobol", count, width, copies * n, rng)(
                np.arange(copies * n)
            )
            shape = (count, copies, n)
            return nodes.transpose(2, 0, 1).reshape(*shape, width), log_weights.T.reshape(shape)

        nodes, log_weights = points(0, size, 1)
        log_ratio = place(0, nodes[:, 0], log_weights[:, 0])
        if len(levels) == 1:
            return u, log_ratio
        inner = {depth: points(depth, _CANDIDATES, size) for depth in range(1, len(levels))}
        to_blocks = {d: _summing(self.blocks[first_rows(levels[d].units)]) for d in inner}
        kept, total = u.copy(), np.full((size, self.blocks.max() + 1), -np.inf)
        kept_loglike = np.zeros(total.shape)
        for order in np.transpose([rng.permutation(_CANDIDATES) for _ in inner]):
            weights = sum(
                (to_blocks[depth] @ place(depth, nodes[k], log_weights[k]).T).T
                for k, (depth, (nodes, log_weights)) in zip(order, inner.items(), strict=True)
            )
            loglike = (self._to_blocks @ self._loglike(self.fitted, u)[1].T).T
            total = np.logaddexp(total, weights + loglike)
            keep = rng.random(total.shape) < np.exp(weights + loglike - total)
            kept = np.where(keep[:, self.blocks[first], None], u, kept)
            kept_loglike = np.where(keep, loglike, kept_loglike)
        return kept, log_ratio + (self._to_subjects @ (total - kept_loglike).T).T


def _summing(codes: Array) -> sparse.csr_array:
    """The matrix that sums rows into their groups."""
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
