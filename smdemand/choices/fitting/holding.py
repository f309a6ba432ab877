"""Parameters held at given values, as entries of `theta` to fix and a constraint on the rest."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from smdemand.choices.specification.layout import ChoiceLayout
from smdemand.numerics.arrays import Array
from smdemand.numerics.constraint import Constraint
from smdemand.numerics.differences import jacobian


@dataclass(frozen=True)
class _Narrow(Constraint):
    """A constraint that is differenced only in the entries of `theta` that it depends on."""

    support: Array

    def normals(self, theta: Array, free: Array) -> Array:
        return super().normals(theta, free & self.support)

    def curvature(self, theta: Array, free: Array, gradient: Array) -> Array:
        return super().curvature(theta, free & self.support, gradient)


class Holding:
    """Most parameters depend on one entry of `theta`, which can simply be fixed."""

    def __init__(self, layout: ChoiceLayout, values: Mapping[str, float]) -> None:
        self.values, size = dict(values), len(layout.parameters)
        self.fixed, self.theta = np.zeros(size, dtype=bool), np.zeros(size)
        self.constraint: Constraint | None = None
        self.places = [i for i, each in enumerate(layout.parameters) if each.name in values]
        if not values:
            return
        self.fixed[layout.constraint(values)[0]] = True
        anywhere = np.random.default_rng(0).uniform(0.2, 1.0, size) * ~self.fixed
        moves = jacobian(layout.to_params, anywhere, 1e-3 * ~self.fixed) != 0
        alone = [i for i in self.places if moves[i, i] and moves[i].sum() == 1]
        names = [parameter.name for parameter in layout.parameters]
        if simple := layout.constraint({names[i]: values[names[i]] for i in alone})[1]:
            found = simple.restore(anywhere, np.isin(np.arange(size), alone))
            # Rounding must not leave a lambda of 1 beyond its bound.
            self.theta[alone] = np.maximum(found, layout.lower)[alone].round(14)
        self.fixed[alone] = True
        rest = [i for i in self.places if i not in alone]
        if joint := layout.constraint({names[i]: values[names[i]] for i in rest})[1]:
            self.constraint = _Narrow(joint.gaps, moves[rest].any(axis=0))
        if np.isnan(self.theta).any():
            raise ValueError(
                f"constraints={self.values} holds a value hundreds of times what the data could "
                "support. Check its units."
            )

    def apply(self, theta: Array) -> Array:
        """`theta` with the fixed entries at their values."""
        return np.where(self.fixed, self.theta, theta)
