"""Averages over the distribution of the random effects."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from smdemand.families.family import Given
from smdemand.integration import rules
from smdemand.mixed.predictors import Predictors
from smdemand.numerics.arrays import Array

_NODES_AT_ONCE = 60_000
_PANEL_NODES = 18
# The trapezoid rule's longest step in SDs, and the most that a smooth curve changes in one step.
_LONGEST_STEP, _SMOOTH_CHANGE = 0.7, 0.5
_REACH = 8.0
_ROUGH = 3.5  # A rough rule's steps are this many times as long, and its reach is shorter.


def average(
    predictors: Predictors, x: Array, function: Callable[[Given], Array], *, of_curve: bool = False
) -> Array:
    """The mean of a function for each row, over any effects that are left to average over.

    `of_curve` says that the function uses the curve alone, and not the distribution around it.
    """
    if predictors.loadings is None:
        return function(predictors.given(x))
    result = np.full(len(x), np.nan)
    known = np.flatnonzero(
        np.isfinite(predictors.values[0] + x + predictors.loadings.sum(axis=(1, 2)))
    )
    if len(known):
        result[known] = _Population(predictors.take(known), x[known], of_curve).average(function)
    return result


class _Population:
    """A product rule, in the order of the likelihood's coordinates.

    A logistic part may be a step, so it gets panels that end there. The curve's coordinates are
    smooth, and get the trapezoid rule.
    """

    def __init__(self, predictors: Predictors, x: Array, of_curve: bool) -> None:
        assert predictors.loadings is not None
        spec, self.x, self.coarseness = predictors.spec, x, _ROUGH if predictors.rough else 1.0
        self.parts, self.n_leading = spec.options.random_parts, len(spec.family.parts[:-1])
        coordinates = [(part,) for part in self.parts[: self.n_leading]] + spec.curve.coordinates
        sums = np.array(
            [[part in names for part in self.parts] for names in coordinates], dtype=float
        )
        ordered = (sums @ predictors.loadings).swapaxes(1, 2)
        # An extra dimension for a coordinate that does not vary keeps the next out of its place.
        idle = np.eye(len(sums)) * ~ordered.any(axis=1, keepdims=True)
        upper: Any = np.linalg.qr(np.concatenate([ordered, idle], axis=1), mode="r")
        self.root = (upper * ~idle.any(axis=1, keepdims=True)).transpose(2, 1, 0)
        """Coordinates by dimensions by rows, lower triangular."""
        log_sigma = predictors.linear["sigma"]
        self.has_edges = spec.family.has_edges and not of_curve
        if (
            not of_curve
            and spec.family.is_normal
            and spec.curve.is_linear(len(spec.curve.parts) - 1)
        ):
            # A normal level that adds to normal errors is one more error.
            log_sigma = np.log(np.hypot(np.exp(log_sigma), self.root[-1, -1]))
            self.root[-1, -1] = 0.0
        self.predictors = replace(
            predictors, linear={**predictors.linear, "sigma": log_sigma}, loadings=None
        )
        self.part_root = np.einsum("pc,cdr->pdr", np.linalg.inv(sums), self.root)

    def average(self, function: Callable[[Given], Array]) -> Array:
        row, t, weight = self._logistic_nodes()
        smooth = [self._smooth_nodes(j) for j in range(self.n_leading, len(self.root))]
        grids = np.meshgrid(*(nodes for nodes, _ in smooth), indexing="ij", sparse=True)
        means = np.empty(len(row))
        size = max(_NODES_AT_ONCE // np.broadcast(*grids, 0).size, 1)
        for some in (slice(start, start + size) for start in range(0, len(row), size)):
            rows, first = (each[some].reshape(-1, *[1] * len(grids)) for each in (row, t))
            nodes = [first] * self.n_leading + list(grids)
            shifts = {
                part: sum(
                    each[rows] * node for each, node in zip(root, nodes, strict=True) if each.any()
                )
                for part, root in zip(self.parts, self.part_root, strict=True)
            }
            values = function(self.predictors.take(rows).moved(shifts).given(self.x[rows]))
            for _, weights in reversed(smooth):
                values = values @ weights
            means[some] = values
        return np.bincount(row, weight * means)

    def _logistic_nodes(self) -> tuple[Array, Array, Array]:
        """Each node's row, place and weight."""
        sd, n, predictors = self.root[0, 0], len(self.x), self.predictors
        if not (self.n_leading and sd.any()):
            return np.arange(n), np.zeros(n), np.ones(n)
        log_odds = predictors.spec.family.log_odds(predictors.given(self.x))
        step = np.clip(np.nan_to_num(-log_odds / sd), -_REACH, _REACH)
        width = np.where(np.abs(sd) > 1e5, 1.0, np.minimum(1 / np.abs(sd), 1.0))
        breaks, scales = np.column_stack([0 * step, step]), np.column_stack([np.ones(n), width])
        row, t, log_weight = rules.panels(
            np.full(n, int(_PANEL_NODES / self.coarseness)), breaks, scales
        )
        return row, t, np.exp(log_weight - t * t / 2)

    def _smooth_nodes(self, dimension: int) -> tuple[Array, Array]:
        """A step small enough for the curve's fall, and for the edge at a censoring threshold."""
        spec, sd = self.predictors.spec, np.abs(self.root[self.n_leading :, dimension])
        if not sd.any():
            return np.zeros(1), np.ones(1)
        change = _SMOOTH_CHANGE if spec.curve.scale.has_density else _SMOOTH_CHANGE / 2
        if self.has_edges:
            change = np.clip(np.exp(self.predictors.linear["sigma"].min()) / 3, 0.04, 0.2)
        rates = spec.curve.sensitivities(self.predictors.values, sd)
        rate = np.max(sum(each * own for each, own in zip(rates, sd, strict=True)))
        step = change / max(
            rate / self.coarseness, change / _LONGEST_STEP / np.cbrt(self.coarseness)
        )
        # A mean of exponentials takes its weight from further out.
        reach = 3.5 + rate / 2 if self.predictors.rough else max(5 + 2 * rate, _REACH)
        count = int(min(reach, 2 * _REACH) / step)
        t = step * np.arange(-count, count + 1)
        return t, np.exp(-t * t / 2) * step / np.sqrt(2 * np.pi)
