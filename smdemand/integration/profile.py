"""One end of a profile-likelihood interval, for any smooth function of the parameters.

The function is not constrained to a value. The likelihood is maximised with a quadratic penalty on
it, as in an augmented Lagrangian. That maximum is an exact point of the profile, whose slope there
balances the penalty's. So no parameter needs a model of its own, and a bound shows itself as a
point that a stronger penalty does not move.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smdemand.integration.estimation import Space
from smdemand.integration.marginal import Marginal
from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian
from smdemand.numerics.likelihood import Evaluation
from smdemand.numerics.optimize import maximize

_MOST_PENALTIES = 30  # The most penalties tried for one end.
_STIFFNESS = 8.0  # The penalty's curvature, as a multiple of the profile's own.
_FAR = 200.0  # Parameters are of order one, so one that has moved this far is diverging.
_LOSS_TOLERANCE, _DISTANCE_TOLERANCE = 0.01, 1e-4  # The relative accuracy of the loss or distance.
# The target is at a bound if its distance changes by less than the first share of itself, and that
# is less than the second share of its shortfall from the aim.
_STUCK, _SHORTFALL = 1e-5, 1e-3
_MOST_GROWTH, _RETREAT = 4.0, 8  # The most that the aim grows, and its divisor when nothing moves.
_LEAST_LOSS, _LEAST_POWER = 1e-3, 0.2  # The smallest loss that gives a local power, and its floor.
_TOLERANCE, _NOISE, _MOST_STEPS = 1e-5, 1e-4, 40  # The settings of each penalised search.
_MOST_REFINEMENTS, _MOVED = 4, 0.2  # The rules are fitted again after a move as long as this.


@dataclass(frozen=True)
class Target:
    """A smooth function of `theta`, with the values that it cannot pass."""

    function: Callable[[Array], float]
    size: int
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @cached_property
    def involved(self) -> Array:
        """The entries of `theta` that the function depends on."""
        ordinary = 0.5 + 0.1 * np.sin(np.arange(self.size))
        slopes = np.abs(jacobian(self.value, ordinary, 0.1))
        return slopes > 1e-10 * slopes.max()

    def value(self, theta: Array) -> Array:
        """The function."""
        return np.asarray(self.function(theta))

    def gradient(self, theta: Array) -> Array:
        """Its first derivatives."""
        return jacobian(self.value, theta, 1e-5 * self.involved)

    def hessian(self, theta: Array) -> Array:
        """Its second derivatives."""
        return jacobian(self.gradient, theta, 1e-4 * self.involved)


@dataclass(frozen=True)
class Profile:
    """A likelihood and its maximum."""

    likelihood: Marginal
    space: Space
    theta: Array
    llf: float

    def limit(self, target: Target, side: int, drop: float, guess: float) -> float:
        """The value, below (-1) or above (+1) the estimate, where the profile has lost `drop`.

        `guess` is a first distance. The answer is a bound if the profile never falls that far, and
        NaN if the search fails.
        """
        centre, bound = float(target.value(self.theta)), target.bounds[side > 0]
        room = side * (bound - centre)
        if room <= 1e-9 * guess:
            return bound
        likelihood, theta = self.likelihood.copy(), self.theta
        aim, power, inside, outside = min(guess, room), 2.0, 0.0, np.inf
        for _ in range(_MOST_PENALTIES):
            penalty = _Penalty(target, centre, side, aim, power * drop / aim, 2 * drop / aim**2)
            theta = self._maximize(likelihood, theta, penalty)
            distance = penalty.distance(theta)
            lost = self.llf - likelihood.exact(theta)[1].values.sum()
            if not np.isfinite(lost):
                return np.nan
            if lost < drop / 2 and distance < _DISTANCE_TOLERANCE * aim:
                # The estimate is on a boundary, and this penalty was too weak to lift it off.
                aim, power = aim / _RETREAT, 1.0
                continue
            if lost < drop:
                if distance >= room * (1 - 1e-6) or np.abs(theta - self.theta).max() > _FAR:
                    return bound
                moved, short = abs(distance - inside), aim - distance
                if inside and moved < _STUCK * inside < _SHORTFALL * short:
                    return centre + side * distance
                inside = max(inside, distance)
            else:
                outside = min(outside, distance)
            # Locally the loss is a power of the distance: 2 inside a range, 1 from a boundary.
            local = distance * penalty.slope_at(distance) / lost if lost > _LEAST_LOSS else 0.0
            power = max(local, _LEAST_POWER)
            growth = min((drop / lost) ** (1 / power), _MOST_GROWTH) if local > 0 else _MOST_GROWTH
            aim = growth * (distance if local > 0 else aim)
            if abs(lost - drop) < _LOSS_TOLERANCE * drop and local > 0:
                return centre + side * min(aim, room)
            if np.isfinite(outside) and not inside < aim < outside:
                aim = (inside + outside) / 2
            if outside - inside < _DISTANCE_TOLERANCE * inside:
                return centre + side * aim
            aim = min(aim, 2 * room)
        return np.nan

    def _maximize(self, likelihood: Marginal, theta: Array, penalty: _Penalty) -> Array:
        """The maximum under this penalty. After a long move, the rules are fitted again."""

        def penalised(at: Array) -> Evaluation:
            return penalty.added_to(likelihood(at), at)

        for _ in range(_MOST_REFINEMENTS):
            start, noise = theta, _NOISE + likelihood.refine(theta)
            theta = maximize(
                penalised,
                theta,
                lower=self.space.lower,
                fixed=self.space.fixed,
                frozen=self.space.frozen,
                constraint=self.space.constraint,
                tolerance=_TOLERANCE,
                noise=noise,
                maxiter=_MOST_STEPS,
            ).theta
            if np.abs(theta - start).max() < _MOVED:
                break
        return theta


@dataclass(frozen=True)
class _Penalty:
    """A quadratic in the target's distance from the estimate, with slope `strength` at `aim`."""

    target: Target
    centre: float
    side: int
    aim: float
    strength: float
    curvature: float

    def distance(self, theta: Array) -> float:
        return self.side * (float(self.target.value(theta)) - self.centre)

    def slope_at(self, distance: float) -> float:
        return self.strength - _STIFFNESS * self.curvature * (distance - self.aim)

    def added_to(self, evaluation: Evaluation, theta: Array) -> Evaluation:
        scores, hessian = evaluation.derivatives()
        distance, slope = self.distance(theta), self.side * self.target.gradient(theta)
        multiplier = self.slope_at(distance)
        bonus = (distance - self.aim) * (self.strength + multiplier) / 2
        hessian = hessian + multiplier * self.side * self.target.hessian(theta)
        hessian -= _STIFFNESS * self.curvature * np.outer(slope, slope)
        gradient = scores.sum(axis=0) + multiplier * slope
        return Evaluation(np.array([evaluation.value + bonus]), gradient[None], hessian)
