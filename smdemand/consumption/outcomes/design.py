"""The formula's columns and their weights at each draw, for the subjects whom it describes."""

import numpy as np
import pandas as pd

from smdemand.consumption.measures.population import QUIT_ALREADY
from smdemand.consumption.outcomes.conditioning import Prior, Reweighted
from smdemand.consumption.outcomes.draws import MetricDraws
from smdemand.consumption.outcomes.subjects import Subjects
from smdemand.mixed.results import MixedResults
from smdemand.mixed.sampling import PosteriorSample
from smdemand.numerics.arrays import Array

MOST_UNDEFINED = 0.05  # A subject with more of their posterior undefined than this is left out.


class DrawnDesign:
    """The draws of the formula's columns, for the subjects for whom it is defined."""

    def __init__(
        self, results: MixedResults, subjects: Subjects, sample: PosteriorSample, covariates: Array
    ) -> None:
        self.results, self.subjects, self.sample = results, subjects, sample
        drawn = sample.weighted(subjects.rows, slice(None))
        self.metrics, self.prior = MetricDraws(results, subjects, drawn), Prior(covariates, drawn)
        self.posterior = Reweighted(self.prior, drawn)
        self.values = self.prior.fit(self.posterior)
        weights = _by_point(self.posterior.weights(self.values))
        # A first pass finds who is left out, and the design is then learnt from the others alone.
        self._leave_out(weights, np.isfinite(self.metrics.values.sum(axis=0)))
        first = self.metrics.learn(weights * self._is_kept, buyers_only=True)
        which = np.flatnonzero(self._is_kept)
        defined = np.zeros(weights.shape, dtype=bool)
        columns = self.metrics.columns(first, self.metrics.values, which)
        defined[:, which] = np.isfinite(columns).all(axis=2)
        self._leave_out(weights, defined)
        self.kept = np.flatnonzero(self._is_kept)
        self.defined = defined[:, self.kept]
        self.partly = int(((weights * ~defined).sum(axis=0)[self.kept] > 1e-3).sum())
        self.design = self.metrics.learn(weights * defined * self._is_kept, buyers_only=False)
        x = self.metrics.columns(self.design, self.metrics.values, self.kept)
        self.x = np.where(self.defined[..., None], x, 0.0)
        """Points by kept subjects by columns."""
        self.weights = self.weights_from(self.posterior.weights(self.values), self.defined)

    @property
    def _is_kept(self) -> Array:
        return self.subjects.reasons[self.subjects.units] == ""

    def _leave_out(self, weights: Array, defined: Array) -> None:
        """Leave out those for whom the formula may be undefined.

        That depends on their answers alone, so the outcome's mean stays right for the others.
        """
        subjects, lost = self.subjects, weights * ~defined
        reasons = self.metrics.why_undefined(lost)[lost.sum(axis=0) > MOST_UNDEFINED]
        for reason, some in reasons.groupby(reasons).groups.items():
            which = np.isin(np.arange(len(subjects.labels)), subjects.units[some])
            subjects.leave_out(which, str(reason))

    def weights_from(self, weights: Array, defined: Array) -> Array:
        """Points by kept subjects, given that the formula is defined."""
        own = _by_point(weights)[:, self.kept] * defined + 1e-300 * defined
        return own / own.sum(axis=0)

    def notes(self) -> list[str]:
        """The sentences that say whom the regression describes."""
        subjects, reasons = self.subjects, pd.Series(self.subjects.reasons)
        notes = [
            "Metrics stand for each subject's true values, and are averaged over their posterior. "
            "Standard errors are robust, and include the uncertainty of the demand fit."
            if subjects.metrics
            else "The formula has no metric, so this is an ordinary regression."
        ]
        if self.prior.has_mixture and subjects.metrics:
            notes.append(
                "Non-buyers are included, with no consumption and no spending."
                if self.defined[-1].any()
                else "The formula is not finite for non-buyers, so the regression describes buyers."
            )
        if (self.metrics.reasons == QUIT_ALREADY).any():
            notes.append(f"The breakpoint is taken as 0 where {QUIT_ALREADY}.")
        for reason, count in reasons[reasons != ""].value_counts().items():
            notes.append(f"{count:,} of {len(reasons):,} subjects are left out: {reason}.")
        if self.partly:
            notes.append(
                f"For {self.partly:,} of the subjects the formula is undefined on under "
                f"{MOST_UNDEFINED:.0%} of the posterior, and the rest of it is used."
            )
        return notes + subjects.notes


def _by_point(weights: Array) -> Array:
    """Subjects by kinds by draws, as points by subjects."""
    return np.vstack([weights[:, 0].T, weights[:, 1:].sum(axis=2).T])
