"""Quantile residuals, which are independent standard normals if the model is right.

Residuals from the subjects' posterior means are too small, and more so where a subject's answers
say little. But the data with one draw from the posterior are a draw from the model itself, so
residuals from that draw have exactly the errors' distribution.
"""

import numpy as np
import pandas as pd
from scipy import special

from smdemand.families.family import Chances, Given
from smdemand.mixed.predictors import Predictors, Rows
from smdemand.mixed.results import MixedResults
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array, first_rows
from smdemand.numerics.parallel import check_seed

_METROPOLIS_STEPS = 60
_PROPOSAL_DF = 5
_IMPOSSIBLE = -1e9  # Stands for a log-likelihood of minus infinity, so that sums stay finite.


def residuals(res: MixedResults, seed: int | None) -> pd.DataFrame:
    """A row for each fitted answer.

    `residual` places the answer in its whole distribution. `amount` places an exact answer among
    such answers only, and is NaN for the others. `curve` is the subject's. `floor` is the residual
    of a zero, where the model fits zeros as ordinary numbers. A series that is drawn as always zero
    has answers that were certain, so its residuals are pure noise.
    """
    rng, rows = np.random.default_rng(check_seed(seed)), FittedRows(res)
    family, y, x = res.model.spec.family, res.model.problem.y, res.model.problem.x
    with np.errstate(all="ignore"):
        on_curve = rows.draw_kinds(rng)
        given = rows.predictors(rows.draw_effects(rng, on_curve)).given(x)
        # Drawn in a fixed order, so that the order of the rows does not matter.
        shares = np.empty(len(y))
        shares[np.lexsort((y, given.mu, x, rows.units))] = rng.random(len(y))
        amount = _normal_score(family.chances_if_exact(y, given), shares)
        floor = _normal_score(family.chances_if_exact(0 * y, given), shares)
        columns = {
            "x": x,
            "curve": family.scale.inverse(given.mu) * on_curve,
            "residual": np.where(
                on_curve, _normal_score(family.chances(y, given), shares), special.ndtri(shares)
            ),
            "amount": np.where(family.is_exact(y) & on_curve, amount, np.nan),
            "floor": np.where(family.has_zeros, -np.inf, floor),
            "below": family.is_zero(y) & family.has_zeros,
            "above": family.is_capped(y),
        }
    return pd.DataFrame(columns, index=res.model.variables.frame.index)


class FittedRows:
    """A fit's rows, and their likelihood at any values of the standardised effects, u.

    The parameters are the estimates, unless `params` gives others.
    """

    def __init__(self, res: MixedResults, params: Array | None = None) -> None:
        self.res, spec, problem = res, res.model.spec, res.model.problem
        self.nesting = problem.nesting
        self.units = problem.innermost if spec.blocks else np.zeros_like(problem.innermost)
        effects = np.hstack([np.zeros((len(self.units), 0)), *self.nesting.matrices])
        rows = Rows(problem.x, problem.matrices, effects)
        values = res.model.layout.unpack(res.estimate.params if params is None else params)
        self.typical = Predictors.of(spec, values, rows)
        self.terms = spec.family.terms(problem.y, problem.x, np.ones(len(problem.y), dtype=bool))
        if spec.blocks:
            self.loadings = np.vstack(self.nesting.loadings(values.factors))
            self.moves = rows.by_part(spec) @ self.loadings

    def predictors(self, u: Array | None) -> Predictors:
        """The rows' predictors, given u for each innermost unit."""
        if u is None:
            return self.typical
        return self.typical.shifted(np.einsum("rpd,rd->rp", self.moves, u[self.units]))

    def loglike(self, u: Array, on_curve: Array) -> Array:
        """Each innermost unit's log-likelihood given u, less what does not depend on u."""
        return np.bincount(self.units, self.row_loglike(self.predictors(u), on_curve))

    def row_loglike(self, predictors: Predictors, on_curve: Array) -> Array:
        """The same for each row, from predictors that may have a first axis of draws."""
        given = predictors.given(self.res.model.problem.x)
        total = np.zeros(np.broadcast(given.mu, *predictors.linear.values()).shape)
        for term in self.terms:
            if (used := term.rows & on_curve).any():
                rows = slice(None) if used.all() else np.flatnonzero(used)
                values = {name: jets.take(value, rows) for name, value in given.values.items()}
                own = Given(given.x[rows], jets.take(given.mu, rows), values)
                total[..., rows] += term.function(own, *(each[rows] for each in term.columns))
        return np.fmax(total, _IMPOSSIBLE)

    def posterior(self) -> tuple[Array, Array]:
        """The posterior mean and covariance of u. A direction with no effect keeps its prior."""
        norms = np.linalg.norm(self.loadings, axis=1)
        norms[norms == 0] = 1.0
        back = np.linalg.pinv(self.loadings / norms[:, None], 1e-8) / norms
        idle = np.eye(len(back)) - back @ self.loadings
        return self.res._posterior.mean @ back.T, back @ self.res._posterior.cov @ back.T + idle

    def draw_kinds(self, rng: np.random.Generator) -> Array:
        """Whether each row's series follows the curve, in one draw from the posterior."""
        problem = self.res.model.problem
        if not problem.mixture:
            return np.ones(len(problem.y), dtype=bool)
        chances = self.res._posterior.zero_kind
        return (rng.random(len(chances)) >= chances)[problem.series]

    def draw_effects(self, rng: np.random.Generator, on_curve: Array) -> Array | None:
        """One draw of u from the posterior.

        Outer levels, which many rows inform, are drawn as normal. The innermost effects can be far
        from normal, so they take Metropolis steps.
        """
        if not self.nesting.levels:
            return None
        mean, cov = self.posterior()
        values, vectors = np.linalg.eigh(cov)
        values = np.maximum(values, 1e-12)
        root = np.linalg.cholesky((vectors * values[:, None]) @ vectors.swapaxes(1, 2))
        first = first_rows(self.units)
        outer = [
            rng.standard_normal((level.units.max() + 1, level.width))[level.units[first]]
            for level in self.nesting.levels[:-1]
        ]
        held = np.hstack([np.zeros((len(mean), 0)), *outer])
        shape = (len(mean), mean.shape[1] - held.shape[1])

        def effects(t: Array) -> Array:
            return mean + np.einsum("nij,nj->ni", root, np.hstack([held, t]))

        def log_posterior(t: Array) -> Array:
            u = effects(t)
            return self.loglike(u, on_curve) - 0.5 * (u**2).sum(axis=1)

        def log_proposal(t: Array) -> Array:
            return -(_PROPOSAL_DF + shape[1]) / 2 * np.log1p((t**2).sum(axis=1) / _PROPOSAL_DF)

        t = np.zeros(shape)
        current = log_posterior(t)
        for step in range(_METROPOLIS_STEPS):
            proposed = rng.standard_normal(shape)
            # Independent proposals cross the posterior, and short steps follow a curved one.
            if step % 3:
                proposed /= np.sqrt(rng.chisquare(_PROPOSAL_DF, (len(t), 1)) / _PROPOSAL_DF)
                correction = log_proposal(t) - log_proposal(proposed)
            else:
                proposed, correction = t + 0.5 * proposed, np.zeros(len(t))
            value = log_posterior(proposed)
            accept = np.log(rng.random(len(t))) < value - current + correction
            t[accept], current[accept] = proposed[accept], value[accept]
        return effects(t)


def _normal_score(chances: Chances, shares: Array) -> Array:
    """The normal quantile at these shares of each answer's own probability.

    It is taken from whichever tail is smaller, and so more exact.
    """
    left = np.logaddexp(chances.below, chances.at + np.log(shares))
    right = np.logaddexp(chances.above, chances.at + np.log1p(-shares))
    smaller = special.ndtri_exp(np.minimum(left, right))
    return np.where(left < right, smaller, -smaller)
