"""Likelihood ratios put on the footing of the Wald tests of the same parameters.

In a linear model with n subjects, a likelihood ratio L has the Wald statistic n (exp(L / n) - 1).
Dividing that by the ratio of the reported variance to the inverse information gives an F test.
For clustered errors that ratio is Rao and Scott's (1984) mean design effect, and unequal design
effects lower the test's degrees of freedom, as in their second-order correction.
Parts that have their own random effects are like several responses, so a test across them is
Wilks's, in Rao's (1951) approximation.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import stats

from smdemand.core.hypotheses import likelihood_ratio_p
from smdemand.core.parameters import critical_value
from smdemand.core.results import Results
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Correction:
    """The correction for a test of some parameters."""

    inflation: float = 1.0
    n: float = np.inf
    df: float = np.inf
    is_sandwich: bool = False
    evenness: float = 1.0
    """The squared mean of the design effects over their mean square."""

    @classmethod
    def of(cls, results: Results, chosen: Array, boundary_inflation: float = 1.0) -> Correction:
        """For the parameters at these places. Any on a boundary count as `boundary_inflation`."""
        inference, plain = results.inference, results.estimate.cov
        is_sandwich = results._is_sandwich(np.eye(len(plain))[chosen])
        known = chosen[~results.estimate.at_bound[chosen]]
        sd = np.sqrt(np.diag(plain)[known])
        one, other = (
            cov[np.ix_(known, known)] / np.outer(sd, sd) for cov in (plain, inference.cov)
        )
        effects = np.full(len(chosen), boundary_inflation)
        effects[: len(known)] = np.linalg.eigvals(np.linalg.solve(one, other)).real
        inflation, df = float(effects.mean()), inference.df[known if len(known) else chosen]
        if not is_sandwich:
            return cls(inflation, inflation * df.min(), df.min())
        # The parameters with the largest design effects decide how well their mean is known.
        mean_df = np.average(df, weights=np.diag(other) + 1e-12 if len(known) else None)
        return cls(inflation, np.inf, float(mean_df), True, inflation**2 / (effects**2).mean())

    def p_value(self, statistic: float, rank: int, responses: int = 1) -> float:
        """For a likelihood ratio of so many constraints, spread over so many `responses`."""
        effective = rank * self.evenness
        if not np.isfinite(self.df):
            return float(stats.chi2.sf(statistic / self.inflation * self.evenness, effective))
        if self.is_sandwich:
            return float(
                stats.f.sf(statistic / self.inflation / rank, effective, self.df * effective)
            )
        responses = min(responses, int(self.df))
        each, root = rank / responses, 1.0
        if min(each, responses) > 1:
            root = np.sqrt((rank**2 - 4) / (responses**2 + each**2 - 5))
        df = root * (self.df - (responses - each + 1) / 2) - rank / 2 + 1
        ratio = np.expm1(min(statistic / (self.n * root), 500))
        return float(stats.f.sf(ratio * df / rank, rank, df))

    def critical(self, alpha: float) -> float:
        """The likelihood ratio at which a test of one parameter has this p-value."""
        wald = float(critical_value(alpha, self.df) ** 2 * self.inflation)
        return self.n * np.log1p(wald / self.n) if np.isfinite(self.n) else wald


def corrected_p(
    full: Results, restricted: Results, statistic: float, df: int, on_boundary: int
) -> float:
    """The p-value of a likelihood ratio between two mixed fits."""
    theirs = {
        (p.parts, p.column)
        for p in restricted.model.parameters
        if p.name not in restricted.estimate.held
    }
    theirs |= {(("sigma",), "Intercept")} if (("sigma",), None) in theirs else set()
    tested = [
        place
        for place, p in enumerate(full.model.parameters)
        if p.role == "coefficient"
        and (p.parts, p.column) not in theirs
        and p.name not in full.estimate.held
    ]
    if not tested or statistic <= 0:
        return likelihood_ratio_p(statistic, df, on_boundary)
    # A chance on its boundary has no variance, so the smaller fit's clustering stands in for it.
    parts = {full.model.parameters[i].parts for i in tested if full.estimate.at_bound[i]}
    others = np.array(
        [
            i
            for i in restricted.inference.clustered
            if restricted.model.parameters[i].parts in parts
        ],
        dtype=int,
    )
    stand_in = max(Correction.of(restricted, others).inflation, 1.0) if len(others) else 1.0
    correction = Correction.of(full, np.array(tested), stand_in)
    clusters = full.inference.clusters
    independent = full.model.spec.n_units if clusters is None else clusters.max() + 1
    if correction.is_sandwich and len(tested) >= independent:
        warnings.warn(
            f"The p-value is NaN: too few subjects stand behind the clustered errors to test "
            f"{len(tested)} coefficients. Give each series its own effects: re='id/condition'.",
            stacklevel=4,
        )
        return np.nan
    is_fixed = len(tested) >= df and not on_boundary
    from_rows = (
        all(full.model.parameters[i].parts == ("sigma",) for i in tested)
        and full._unit_name != "row"
    )
    if is_fixed and (correction.is_sandwich or not from_rows):
        varying = {full.model.parameters[i].parts[0] for i in tested} & full.model.spec.varying
        return correction.p_value(statistic, df, max(len(varying), 1))
    if correction.is_sandwich:
        statistic /= 1 + (correction.inflation - 1) * min(len(tested) / df, 1.0)
    return likelihood_ratio_p(statistic, df, on_boundary)
