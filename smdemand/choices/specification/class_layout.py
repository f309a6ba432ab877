"""The parameters of one class of people, and their map to the optimiser's order-one values."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from smdemand.choices.specification.indicators import Indicator, indicator_slots
from smdemand.choices.specification.structure import Specification
from smdemand.core.design import Design
from smdemand.core.parameters import Parameter
from smdemand.integration.covariance import Covariance
from smdemand.numerics.arrays import Array

_HEYWOOD_RATIO = 10.0  # A loading this many times its indicator's residual SD is a Heywood case.
_VANISHING_LAMBDA = 0.02  # A search that fails with a lambda below this was taking it to zero.


def _coefficients(part: str, design: Design | None) -> list[Parameter]:
    """The coefficients of a design, without its intercept."""
    return [
        Parameter(f"{part}_{name}", term=f"{part}_{term}", parts=(part,), column=name)
        for term, columns in (design.terms.items() if design else ())
        for name in (design.names[j] for j in columns if j and design)
    ]


class ClassLayout:
    """Utility coefficients, eta and scale, SDs and correlations, structure, then measurement.

    A nested logit ends with its lambdas, whose working values are -ln(lambda).
    """

    def __init__(self, spec: Specification) -> None:
        utility, columns, parts = spec.utility, spec.coding.columns, ("utility",)
        self.utility, self.indicators = utility, spec.indicators
        self.slots = indicator_slots(utility, spec.indicators)
        parameters = [Parameter(c.name, term=c.term, parts=parts, column=c.name) for c in columns]
        parameters += [Parameter(f"eta_{i.key}", role="shape", parts=parts) for i in spec.incomes]
        parameters += _coefficients("scale", spec.scale)
        self.covariances = []
        for covariance in spec.covariances:
            own = covariance.parameters()
            if own:
                place = slice(len(parameters), len(parameters) + len(own))
                self.covariances.append((covariance, place))
            parameters += [replace(p, parts=parts * (1 if p.role == "sd" else 2)) for p in own]
        for name, design in zip(spec.coding.latent, spec.structural, strict=True):
            parameters += _coefficients(name, design)
        parameters += [each for indicator in spec.indicators for each in indicator.parameters()]
        self.nest_slots = len(parameters) + np.arange(len(spec.nests))
        parameters += [
            Parameter(f"lambda_{name}", "fraction", role="shape", parts=("nests",))
            for name in spec.nests
        ]
        self.parameters = parameters
        self.spec = spec
        self._parts: list[tuple[Covariance | Indicator, slice]] = [
            *self.covariances,
            *zip(self.indicators, self.slots, strict=True),
        ]

    def usual_scale(self, theta: Array) -> float:
        """The scale at the mean of its covariates, which the coefficients in `theta` include."""
        centres = self.spec.multiplier_centres / self.spec.multiplier_sds
        return float(np.exp(theta[self.utility.multiplier_slots] @ centres))

    def column_units(self, scale: float) -> Array:
        """What multiplies each column's coefficient in `theta`. Money is free of the scale."""
        sds, price = self.spec.column_sds, self.spec.numeraire
        if price is None:
            return sds * scale
        return np.where(np.arange(len(sds)) == price, sds * scale, sds / sds[price])

    def _units(self, scale: float) -> tuple[Array, Array]:
        """What multiplies each parameter in `theta`, and what is then added to a log-normal."""
        spec, utility = self.spec, self.utility
        columns, logged = self.column_units(scale), utility.random[utility.lognormal]
        units, shifts = np.ones(len(self.parameters)), np.zeros(len(self.parameters))
        shifts[logged], columns[logged] = np.log(columns[logged]), 1.0
        factor = columns[utility.random[utility.entries[0]]]
        units[: utility.size] = np.concatenate(
            [columns, spec.multiplier_sds, factor, spec.covariate_sds]
        )
        return units, shifts

    def to_params(self, theta: Array) -> Array:
        """Reported values from optimised ones."""
        theta = self.spec.centring.apply(theta, self.utility, self.indicators, -1)
        units, shifts = self._units(self.usual_scale(theta))
        params = (theta - shifts) / units
        for part, own in self._parts:
            params[own] = part.to_params(params[own])
        params[self.nest_slots] = np.exp(-params[self.nest_slots])
        return params

    def to_theta(self, params: Array) -> Array:
        """Optimised values from reported ones."""
        return self.spec.centring.apply(self.uncentred(params), self.utility, self.indicators, 1)

    def uncentred(self, params: Array) -> Array:
        """`theta` with the latent variables at their own origin, which suits any data."""
        theta = np.array(params, dtype=float)
        for part, own in self._parts:
            theta[own] = part.to_theta(theta[own])
        theta[self.nest_slots] = -np.log(theta[self.nest_slots])
        scale = np.exp(params[self.utility.multiplier_slots] @ self.spec.multiplier_centres)
        units, shifts = self._units(scale)
        return theta * units + shifts

    def oriented(self, theta: Array, held: Mapping[str, float]) -> Array:
        """The same model with no negative diagonal in the factor, and first loadings positive.

        A held value that is not zero sets its latent variable's direction instead.
        """
        theta, utility = theta.copy(), self.utility
        flipped = np.diag(utility.factor(theta)) < 0
        theta[utility.factor_slots[flipped[utility.entries[1]]]] *= -1
        for k in range(utility.n_latent):
            measures = zip(self.slots, self.indicators, strict=True)
            loadings = [own.start for own, indicator in measures if indicator.latent == k]
            if theta[loadings[0]] < 0:
                effects = np.flatnonzero(utility.latent == k)
                structural = utility.structural_slots[utility.structural == k]
                turning = [*loadings, *effects, *structural]
                if not any(held.get(self.parameters[i].name) for i in turning):
                    theta[turning] *= -1
        return theta

    def boundary(self, theta: Array) -> tuple[Array, list[str]]:
        """Which parameters are on a boundary, and a note of one that no parameter shows."""
        at_bound, notes = np.zeros(len(theta), dtype=bool), []
        for covariance, own in self.covariances:
            at_bound[own], found = covariance.boundary(theta[own])
            notes += [] if at_bound[own].any() else found
        at_bound[self.nest_slots] = theta[self.nest_slots] <= 0
        return at_bound, notes

    def degenerate(self, theta: Array) -> list[str]:
        """A note for each indicator or nest whose own variance has vanished."""
        vanishing = self.nest_slots[np.exp(-theta[self.nest_slots]) < _VANISHING_LAMBDA]
        return [
            f"{self.parameters[i].name} is heading for 0, where the choice within the nest is "
            "certain. Drop the nest, or add terms that tell its alternatives apart."
            for i in vanishing
        ] + [
            f"The indicator {indicator.name!r} is left with no error of its own (a Heywood case). "
            "Add indicators, or put it in the utility as an ordinary covariate."
            for indicator, own in zip(self.indicators, self.slots, strict=True)
            if indicator.signal_to_noise(theta[own]) > _HEYWOOD_RATIO
        ]
