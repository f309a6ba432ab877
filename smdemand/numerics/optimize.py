"""A trust-region Newton maximiser with lower bounds, which does not stop at saddles or ridges."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from smdemand.numerics.arrays import Array
from smdemand.numerics.constraint import Constraint
from smdemand.numerics.likelihood import Evaluation

# Convergence. Lengths are absolute, since parameters are scaled to be of order one.
_SETTLED_STEP, _SETTLED_SHARE = 0.02, 0.003  # The longest final step, or its share of a parameter.
_LAST_GAIN = 5e-4  # The most that a final step without an evaluation may gain.
_HOPE = 4.0  # A search is not expected to gain more than this many times a Newton step's gain.
_SURPRISE = 1.5  # But it may, just after a step that gained this many times its prediction.
_FLAT, _FLAT_RATIO = 1e-9, 1e-13  # Curvature counts as zero below this, or this share of the most.
# The trust region
_ACCEPT, _POOR, _GOOD = 0.01, 0.25, 0.7  # Gain over predicted gain: to move, not shrink, and grow.
_SHRINK, _GROW, _LARGEST_RADIUS = 0.3, 2, 50.0  # The new radius over the last step, and its cap.
# Stalling
_SMALLEST_RADIUS, _SMALLEST_ROUGH_RADIUS = 1e-7, 1e-2  # A search stalls at a smaller radius,
_MOST_IDLE, _IDLE_RATIO = 5, 0.6  # or after more steps that fail to cut the predicted gain so far.
# A rough search
_EDGE, _EDGE_TOLERANCE = 0.9, 0.1  # Past this share of the radius, a step has this much tolerance.
_CAUTIOUS_GAIN = 2.0  # It ignores upward curvature while it can gain this many tolerances so.
_ROUGH_LAST_STEP = 0.3  # The longest final step that it takes without an evaluation.
# The secular equation: its most iterations, and the share of the radius that a step may reach.
_SECULAR_STEPS, _SECULAR_SLACK = 30, 1.05


@dataclass(frozen=True)
class Optimum:
    """Where the search ended."""

    theta: Array
    evaluation: Evaluation
    free: Array
    """False for a parameter that is fixed or held at its bound."""
    converged: bool
    iterations: int
    axes: Array
    """Parameters by directions: the Hessian's principal axes, among the moves that are allowed.
    The first has the least curvature, so the estimates drift along it if there is no maximum."""
    curvature: Array
    stalled: bool = False
    """Whether the search ended because further steps gain nothing."""
    radius: float = 1.0
    """The trust region, for a search that carries on from here."""
    hopeless: bool = False
    """Whether the search ended because its maximum would be too low."""

    @property
    def value(self) -> float:
        """The objective; minus infinity where it is not a number."""
        return float(np.nan_to_num(self.evaluation.value, nan=-np.inf))

    @property
    def cov(self) -> Array:
        """The inverse observed information, with zeros where `theta` cannot move."""
        return self.axes / self.curvature @ self.axes.T


def maximize(
    objective: Callable[[Array], Evaluation],
    start: Array,
    *,
    lower: Array | None = None,
    fixed: Array | None = None,
    frozen: Array | None = None,
    constraint: Constraint | None = None,
    tolerance: float = 1e-7,
    noise: float = 1e-9,
    maxiter: int = 100,
    radius: float = 1.0,
    give_up: Callable[[Array, Evaluation], bool] | None = None,
    accept: Callable[[], None] = lambda: None,
    rough: bool = False,
    unseen_step: float = 0.0,
    floor: float = -np.inf,
) -> Optimum:
    """Maximise an objective that returns scores and a Hessian, in parameters of order one.

    It moves no `fixed` entry, keeps `frozen @ theta` as it is, and meets the `constraint`.
    It has converged when the Hessian is negative definite in the free parameters and the Newton
    step is short and predicts a gain below `tolerance`. `noise` is how far the objective's value
    may disagree with its derivatives. The search ends where `give_up` is true, and calls `accept`
    whenever it moves to the point last evaluated. A `rough` search ends as soon as a step predicts
    a gain below `tolerance`, and takes that step without evaluating it. The same goes for
    a last step within `unseen_step`, for a caller who will compute the value there anyway. A search
    that is plainly heading for a maximum below `floor` ends at once.
    """
    theta = np.array(start, dtype=float)
    lower = np.full(len(theta), -np.inf) if lower is None else lower
    movable = np.ones(len(theta), dtype=bool) if fixed is None else ~fixed
    if constraint and np.isnan(theta := constraint.restore(theta, movable)).any():
        raise ValueError("The constraints cannot all hold at once. Change a value, or free one.")
    current = objective(theta)
    if not current.is_finite():
        return Optimum(theta, current, movable, False, 0, np.zeros((len(theta), 1)), np.zeros(1))
    accept()
    # Until a rough step has gained about what was predicted, predictions rule nothing out.
    idle, least, may_surprise = 0, np.inf, rough
    smallest_radius = _SMALLEST_ROUGH_RADIUS if rough else _SMALLEST_RADIUS
    for iteration in range(maxiter + 1):
        scores, hessian = current.derivatives()
        gradient = scores.sum(axis=0)
        free = movable & ~((theta <= lower) & (gradient <= 0))
        normals = np.zeros((0, len(theta))) if frozen is None else frozen
        if constraint:
            normals = np.vstack([normals, constraint.normals(theta, free)])
            hessian = hessian - constraint.curvature(theta, free, gradient)
        quadratic = _Quadratic(gradient, hessian, free, normals)
        settled = np.maximum(_SETTLED_STEP, _SETTLED_SHARE * np.abs(theta))
        converged = not rough and quadratic.at_maximum(tolerance, settled)
        stalled = radius < smallest_radius or idle > _MOST_IDLE
        if converged or stalled or iteration == maxiter or (give_up and give_up(theta, current)):
            break
        is_low = current.value < floor and not may_surprise
        if is_low and quadratic.at_maximum((floor - current.value) / _HOPE, 1.0):
            return Optimum(
                theta, current, free, False, iteration, *quadratic.principal, hopeless=True
            )
        step = _bounded_step(quadratic, lower - theta, radius)
        predicted = quadratic.gain(step)
        if rough and quadratic.curvature[:1].sum() < 0:
            # Far from a maximum, upward curvature seldom lasts for the length of a step.
            concave = quadratic.reflected()
            cautious = _bounded_step(concave, lower - theta, radius)
            if (gain := concave.gain(cautious)) > _CAUTIOUS_GAIN * tolerance:
                step, predicted = cautious, gain
        target = np.where(step <= lower - theta, lower, theta + step)
        length = float(np.linalg.norm(step))
        if constraint:
            target = constraint.restore(target, free & (target > lower))
            if not (target >= lower).all():
                radius = _SHRINK * length
                continue
        if quadratic.is_last(step, unseen_step):
            current = current.moved(target - theta)
            return Optimum(target, current, free, True, iteration + 1, *quadratic.principal)
        if rough and predicted < tolerance * (1 if length < _EDGE * radius else _EDGE_TOLERANCE):
            theta = target if np.abs(step).max() < _ROUGH_LAST_STEP else theta
            break
        trial = objective(target)
        gained = trial.value - current.value if trial.is_finite() else -np.inf
        may_surprise = rough and gained > _SURPRISE * predicted
        # Noise may excuse a Newton step's loss, but a step to the region's edge has to gain.
        if gained + noise * (length < _EDGE * radius or rough) < _POOR * predicted:
            radius = _SHRINK * length
        elif gained > _GOOD * predicted:
            radius = min(max(radius, _GROW * length), _LARGEST_RADIUS)
        if gained + noise > _ACCEPT * predicted:
            theta, current = target, trial
            accept()
            is_idle = predicted < tolerance or _IDLE_RATIO * least < predicted < noise
            idle, least = idle + 1 if is_idle else 0, min(least, predicted)
    if stalled and not rough:
        converged = quadratic.at_maximum(max(tolerance, min(noise, _LAST_GAIN)), settled)
    return Optimum(
        theta, current, free, converged, iteration, *quadratic.principal, stalled, radius
    )


class _Quadratic:
    """The second-order model of the objective in its free parameters."""

    def __init__(self, gradient: Array, hessian: Array, free: Array, normals: Array) -> None:
        self.gradient, self.hessian, self.free, self.normals = gradient, hessian, free, normals
        basis = np.eye(len(free))[:, free]
        if len(normals):
            lengths = np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
            basis = basis @ linalg.null_space(normals[:, free] / lengths, 1e-9)
        self.curvature, axes = np.linalg.eigh(-basis.T @ hessian @ basis)
        self.axes = basis @ axes
        self.slope, self.principal = gradient @ self.axes, (self.axes, self.curvature)

    def gain(self, step: Array) -> float:
        return float(step @ self.gradient + 0.5 * step @ self.hessian @ step)

    def reflected(self) -> _Quadratic:
        """The model with each upward curvature turned downward."""
        hessian = self.hessian + 2 * self.axes * np.minimum(self.curvature, 0) @ self.axes.T
        return _Quadratic(self.gradient, hessian, self.free, self.normals)

    def at_maximum(self, tolerance: float, settled: Array | float) -> bool:
        if not len(self.slope):
            return True
        if self.curvature[0] <= max(_FLAT, _FLAT_RATIO * self.curvature[-1]):
            return False
        step = self.slope / self.curvature
        return bool(
            step @ self.slope < 2 * tolerance and (np.abs(self.axes @ step) < settled).all()
        )

    def is_last(self, step: Array, longest: float) -> bool:
        """Whether this is a Newton step so short that the model is as good as a new evaluation."""
        if not (np.abs(step).max() < longest and self.at_maximum(_LAST_GAIN, longest)):
            return False
        return bool(np.allclose(step, self.axes @ (self.slope / self.curvature), atol=1e-12))

    def step(self, radius: float) -> Array:
        """The best step no longer than `radius`, by Moré and Sorensen's secular equation."""
        if not len(self.slope):
            return self.axes @ self.slope
        lowest = self.curvature[0]
        shift = 0.0 if lowest > _FLAT else _FLAT - lowest * (1 + 1e-9)
        for _ in range(_SECULAR_STEPS):
            step = self.slope / (self.curvature + shift)
            length = np.linalg.norm(step)
            if length < _SECULAR_SLACK * radius:
                break
            shift += (length / radius - 1) * length**2 / (step @ (step / (self.curvature + shift)))
        if lowest < -_FLAT and length < 0.5 * radius:
            # At a saddle the gradient has no component along the upward axis, so add one.
            step[0] = np.copysign(np.sqrt(radius**2 - length**2), step[0])
        return self.axes @ step


def _bounded_step(quadratic: _Quadratic, room: Array, radius: float) -> Array:
    """The trust-region step; if it crosses a bound, it stops there or continues along it."""
    step = quadratic.step(radius)
    crossing = step < room
    if not crossing.any():
        return step
    stopped = np.maximum(step * (room[crossing] / step[crossing]).min(), room)
    to_bound = np.where(crossing, room, 0.0)
    gradient = quadratic.gradient + quadratic.hessian @ to_bound
    rest = _Quadratic(gradient, quadratic.hessian, quadratic.free & ~crossing, quadratic.normals)
    return max(np.maximum(to_bound + rest.step(radius), room), stopped, key=quadratic.gain)
