"""A covariance clustered by subject for some parameters, with a small-sample correction."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from smdemand.numerics.arrays import Array
from smdemand.numerics.optimize import Optimum

_MOST_LEVERAGE = 0.75  # Fay and Graubard's (2001) bound.
_NO_SPREAD = 1e-6  # As a share of the model's own variance.
MOST_HESSIAN_ENTRIES = 5_000_000
"""Each subject's own Hessian is formed only if all of them hold no more numbers than this."""


@dataclass(frozen=True)
class Sandwich:
    """Bell and McCaffrey's (2002) estimator, with each subject's information as their leverage."""

    influence: Array
    """Subjects by parameters, enlarged to undo each subject's pull on the fit."""
    df: Array
    """Satterthwaite's degrees of freedom for each parameter's variance."""

    @classmethod
    def at(cls, optimum: Optimum, slopes: Array, chosen: Array) -> Sandwich:
        """For the `chosen` parameters. `slopes` are those of the reported parameters in `theta`.

        Leverage is on those parameters alone, since one subject's information on a variance is
        mostly noise.
        """
        root, evaluation = optimum.axes / np.sqrt(optimum.curvature), optimum.evaluation
        own = slopes[chosen] @ root
        root = root @ linalg.orth(own.T / (np.linalg.norm(own, axis=1) + 1e-300), 1e-6)
        scores, targets = evaluation.derivatives()[0] @ root, slopes @ root
        n, size = scores.shape
        if (
            evaluation.unit_hessians is None
            or n * len(root) ** 2 > MOST_HESSIAN_ENTRIES
            or not size
        ):
            return cls(scores @ targets.T * np.sqrt(n / (n - 1)), np.full(len(slopes), n - 1.0))
        leverages, axes = np.linalg.eigh(-root.T @ evaluation.unit_hessians() @ root)
        leverages = np.clip(leverages, 0.0, _MOST_LEVERAGE)[..., None]
        enlarged = axes.swapaxes(1, 2) @ targets.T / np.sqrt(1 - leverages)
        influence = np.einsum("na,nab,nbp->np", scores, axes, enlarged, optimize=True)
        own, shared = (leverages * enlarged**2).sum(axis=1), axes @ (leverages * enlarged)
        lengths = (shared**2).sum(axis=1)
        crossed = (np.einsum("nap,nbp->pab", shared, shared) ** 2).sum(axis=(1, 2))
        with np.errstate(all="ignore"):
            df = (own - lengths).sum(axis=0) ** 2 / (
                (own * (own - 2 * lengths)).sum(axis=0) + crossed
            )
        return cls(influence, np.clip(np.nan_to_num(df, nan=n), 1.0, n - 1.0))

    def replace_in(self, cov: Array, chosen: Array) -> Array:
        """`cov` with this covariance for the chosen parameters.

        The others keep their variance given those, and their regression on them.
        """
        sd = np.sqrt(np.diag(cov))[chosen]
        own, influence = (
            cov[np.ix_(chosen, chosen)] / np.outer(sd, sd),
            self.influence[:, chosen] / sd,
        )
        slopes = cov[:, chosen] / sd @ np.linalg.pinv(own, 1e-10, hermitian=True)
        robust = influence.T @ influence
        # If no subject differs between conditions, the scores say nothing, and the model must.
        robust += np.diag(np.diag(robust) < _NO_SPREAD)
        return cov + slopes @ (robust - own) @ slopes.T
