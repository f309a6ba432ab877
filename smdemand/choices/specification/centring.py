"""Latent variables measured from their mean, for the fit.

With a covariate far from zero, such as a year, a structural coefficient mostly moves everyone's
latent variable alike, which the indicators' constants and the main effects then undo. That makes
the likelihood a narrow, curved ridge and magnifies the integration error in its Hessian.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from smdemand.choices.data.panel import Tasks
from smdemand.choices.specification.indicators import Indicator, indicator_slots
from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Centring:
    """An exact change of parameters on the fitted data."""

    centres: Array
    """The covariates' means. They are zero for a latent variable whose origin matters."""
    main_effects: Array
    """For each latent interaction, weights on the fixed columns that give its main effect."""

    @classmethod
    def learn(cls, utility: Utility, tasks: Tasks) -> Centring:
        """Centre each latent variable whose utility columns all have their main effects."""
        interacting = np.flatnonzero(utility.latent >= 0)
        centres = tasks.covariates.mean(axis=0)
        main_effects = np.zeros((len(utility.latent), len(interacting)))
        if not (len(centres) and len(interacting)):
            return cls(centres, main_effects)
        triangle = np.asarray(np.linalg.qr(tasks.x - tasks.x[tasks.base[tasks.task]], mode="r"))
        linear = utility.latent < 0
        linear[utility.random[utility.lognormal]] = False
        if utility.numeraire is not None:
            linear[utility.numeraire] = False
        for weights, j in zip(main_effects.T, interacting, strict=True):
            alike = linear & (utility.masks == utility.masks[:, [j]]).all(axis=0)
            weights[alike] = np.linalg.lstsq(triangle[:, alike], triangle[:, j], rcond=None)[0]
            left = np.linalg.norm(triangle @ weights - triangle[:, j])
            if left > 1e-10 * np.linalg.norm(triangle[:, j]):
                centres[utility.structural == utility.latent[j]] = 0.0
        return cls(centres, main_effects)

    def apply(
        self, theta: Array, utility: Utility, indicators: Sequence[Indicator], direction: int
    ) -> Array:
        """Centred parameters from plain ones for a `direction` of 1, and back for -1."""
        if not utility.n_latent:
            return theta
        theta, interacting = theta.copy(), np.flatnonzero(utility.latent >= 0)
        means = direction * utility.node_means(theta, self.centres)[len(utility.random) :]
        effects = theta[interacting] * means[utility.latent[interacting]]
        theta[: len(utility.latent)] += self.main_effects @ effects
        for indicator, own in zip(indicators, indicator_slots(utility, indicators), strict=True):
            theta[own] = indicator.from_origin(theta[own], means[indicator.latent])
        return theta
