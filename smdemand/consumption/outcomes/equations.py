"""The estimating equations of an outcome whose mean is averaged over uncertain predictors.

Only that mean is modelled. A full likelihood would let a surprising outcome move the subject's
demand, so that overdispersed counts or uneven variances would inflate the slopes. For a binary
outcome the mean is the whole distribution, and the two are the same.
"""

from typing import Any

import numpy as np
from statsmodels.genmod import families

from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Evaluation

FAMILIES = {
    "gaussian": families.Gaussian,
    "binomial": families.Binomial,
    "poisson": families.Poisson,
}
_LARGEST_PREDICTOR = 50.0  # Beyond this a logit or a log mean is held, so that sums stay finite.


def family_name(family: Any) -> str:
    """The name of one of `FAMILIES`, from that name or statsmodels' class or instance."""
    if isinstance(family, str | None):
        return checks.one_of("family", (family or "gaussian").lower(), FAMILIES)
    for name, kind in FAMILIES.items():
        if family is kind or (type(family) is kind and type(family.link) is type(kind().link)):
            return name
    given = getattr(family, "__name__", type(family).__name__)
    if isinstance(family, families.Family):
        given += f" with the link {type(family.link).__name__}"
    raise ValueError(
        "family must be sm.families.Gaussian(), Binomial() or Poisson(), with its usual link, not "
        f"{given}. Poisson() suits any outcome that is never negative, overdispersed or not."
    )


def check_outcome(name: str, y: Any) -> None:
    """Refuse a Series of values that this family cannot describe."""
    bad = {"gaussian": y != y, "binomial": ~y.isin([0, 1]), "poisson": y < 0}[name]
    if bad.any():
        need = "0 or 1" if name == "binomial" else "0 or more"
        raise ValueError(
            f"family={name!r} needs outcomes of {need}, but {y.name!r} is {y[bad].iloc[0]:g} for "
            f"subject {checks.listing(y.index[bad][:1])}. Recode it, or use another family."
        )
    if y.nunique() < 2:
        raise ValueError(
            f"{y.name!r} is {y.iloc[0]:g} for every subject, so it cannot be predicted."
        )


class Equations:
    """`x` is points by subjects by columns, and weights are points by subjects."""

    def __init__(self, name: str, y: Array) -> None:
        self.family, self.y, self.is_linear = FAMILIES[name](), y, name == "gaussian"
        self.scale = float(y.var()) if self.is_linear else 1.0

    def mean(self, params: Array, x: Array, weights: Array) -> tuple[Array, Array]:
        """Each subject's mean, and its slopes in the parameters."""
        linear, link = x @ params, self.family.link
        if not self.is_linear:
            linear = np.clip(linear, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR)
        means = link.inverse(linear)
        # Under a canonical link, the slope of the mean is the variance function.
        slopes = weights if self.is_linear else weights * self.family.variance(means)
        return (weights * means).sum(axis=0), np.einsum("mn,mnp->np", slopes, x)

    def variance(self, mean: Array) -> Array:
        """The working variance of each outcome."""
        return self.scale * self.family.variance(mean)

    def evaluate(self, params: Array, x: Array, weights: Array) -> Evaluation:
        """The quasi-likelihood, with the expected information."""
        mean, slopes = self.mean(params, x, weights)
        scaled = slopes / self.variance(mean)[:, None]
        with np.errstate(all="ignore"):
            values = self.family.loglike_obs(self.y, mean, scale=self.scale)
        return Evaluation(values, scaled * (self.y - mean)[:, None], -scaled.T @ slopes)
