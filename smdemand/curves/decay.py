"""Demand curves that are a level and a decay with price, for which the level has a closed form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.curves.curve import Split, Values
from smdemand.curves.own_price import DemandCurve
from smdemand.curves.scan import RATE_STEP, Binned, Scan
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class DecayCurve(DemandCurve):
    """On the log scale, ln Q0 plus `decay`; on any other, the level times exp(`decay`).

    The decay has a `rate`, which multiplies price, and at most one shape.
    """

    normalised = True
    """Whether price is multiplied by Q0."""

    def decay(self, rate: Any, shape: Any, price: Any) -> Any:
        """The log of the curve's height over its level, given the shape's working value."""
        raise NotImplementedError

    def rate(self, log_q0: Any, steepness: Any) -> Any:
        """The rate, from the steepness: alpha times `gain`, and times Q0 if normalised."""
        return steepness

    @property
    def gain(self) -> float:
        """What multiplies alpha in the steepness, unless an estimated shape does."""
        return 1.0

    @property
    def held_shape(self) -> float:
        """The working value of a shape that is not estimated."""
        return 0.0

    @property
    def coordinates(self) -> list[tuple[str, ...]]:
        # ln alpha + ln Q0 is as normal as either, and alone sets the decay.
        summed = self.normalised and self.alpha_link == "log"
        return [("alpha", "q0") if summed else ("alpha",), ("q0",)]

    def split(self, *working: Any) -> Split:
        predictor, log_q0, shape = (*working, self.held_shape)[:3]
        if self.alpha_link == "log":
            steepness = jets.exp(predictor + np.log(self.gain))
        else:
            steepness = predictor * (self.gain * jets.exp(log_q0) if self.normalised else self.gain)
        arguments = (self.rate(log_q0, steepness), shape)
        if self.scale.is_log:
            return Split(log_q0, None, arguments)
        return Split(None, self.scale.of_log(log_q0), arguments)

    def profile(self, price: Any, *arguments: Any) -> Any:
        decay = self.decay(arguments[0], arguments[1], price)
        return decay if self.scale.is_log else jets.exp(decay)

    def rate_and_shape(self, values: Values) -> tuple[Any, ...]:
        """The arguments of `decay`."""
        return self.split(*self.working(values)).arguments

    def is_linear(self, coordinate: int) -> bool:
        return self.scale.is_log and self.is_unimodal(coordinate)

    def is_unimodal(self, coordinate: int) -> bool:
        return coordinate == 1 and (self.alpha_link == "log" or not self.normalised)

    def sensitivities(self, values: Values, sd: Sequence[Array]) -> list[Any]:
        return [super().sensitivities(values, sd)[0], 0.5]

    def why_no_mean(self, values: Values, varying: set[str]) -> str | None:
        return super().why_no_mean(values, varying) if self.normalised else None

    def steepness(self, log_q0: Array, rate: Array) -> Array:
        """The inverse of `rate`."""
        return rate / self.rate(log_q0, 1.0)

    def scan(self, data: Binned, shapes: Sequence[float]) -> Scan:
        counts, sums, paid = data.counts, data.sums, data.prices[data.prices > 0]
        grid = np.arange(np.log(0.02 / paid.max()), np.log(8 / paid.min()), RATE_STEP)
        profile = self.profile(data.prices[:, None], np.exp(grid), *shapes, self.held_shape)
        if self.scale.is_log:
            gap = sums.sum(axis=1, keepdims=True) - counts @ profile
            level = gap / np.maximum(counts.sum(axis=1, keepdims=True), 1)
            squares = data.total - 2 * sums @ profile + counts @ profile**2 - level * gap
        else:
            overlap, length = sums @ profile, counts @ profile**2
            level = np.minimum(overlap / (length + 1e-100), 3 * data.y.max())
            squares = data.total - 2 * level * overlap + level**2 * length

        def predictors(weights: Array) -> list[Array]:
            q0, seen = self.scale.inverse((weights * level).sum(axis=1)), counts.any(axis=1)
            least = 0.0 if self.scale.is_log else np.median(q0[q0 > 0]) / 10
            log_q0 = np.log(np.maximum(q0, least))
            log_q0[~seen] = log_q0[seen].mean()
            steepness = self.steepness(log_q0, np.exp(weights @ grid))
            log_alpha = np.log(steepness / self.gain) - self.normalised * log_q0
            return [log_q0, self._alpha_predictor(log_alpha)]

        return Scan(grid, squares, predictors)
