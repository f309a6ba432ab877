"""What each parameter is, and the map between reported and optimised values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from smdemand.numerics.arrays import Array
from smdemand.numerics.constraint import Constraint


@dataclass(frozen=True)
class Parameter:
    """One entry of `params`."""

    name: str
    kind: str = "real"
    """"real", "positive", "fraction" (above 0, and at most 1) or "correlation". It sets the scale
    of the interval, and only a real parameter is tested against zero."""
    term: str | None = None
    """The formula term whose joint test this parameter belongs to."""
    between_df: int = 1
    """What the small-sample correction subtracts from the number of subjects."""
    role: str = "coefficient"
    """"coefficient", "shape", "sd" or "correlation"."""
    parts: tuple[str, ...] = ()
    """The parts of the model that it belongs to: one, or two for a correlation."""
    column: str | None = None
    """A coefficient's column in its design matrix."""


class Strata(NamedTuple):
    """For each parameter, where its error comes from, if not from differences between subjects."""

    sizes: Array
    """The number of independent differences between the nested groups; otherwise NaN."""
    df: Array
    """What the terms at that level leave of those. A clustered term has its design's df in both."""
    clustered: Array
    """True where no random effect stands for the variation that the parameter is judged against."""


RANGES = {
    "real": (-np.inf, np.inf),
    "positive": (0.0, np.inf),
    "fraction": (0.0, 1.0),
    "correlation": (-1.0, 1.0),
}
"""The values that a parameter of each kind can take."""


class Layout(ABC):
    """The map between `params` and `theta`, the smooth, order-one vector that is optimised.

    `theta` may be longer than `params`, when a limiting case has no use for some entries.
    """

    parameters: Sequence[Parameter]

    @abstractmethod
    def to_params(self, theta: Array) -> Array:
        """Reported values from optimised ones."""

    @abstractmethod
    def to_theta(self, params: Array) -> Array:
        """Optimised values from reported ones."""

    def zeroed_by(self, name: str) -> Array:
        """The entries of `theta` that are zero when this SD is, with those it leaves undefined."""
        raise NotImplementedError

    def constraint(self, held: Mapping[str, float]) -> tuple[Array, Constraint | None]:
        """The entries of `theta` to fix at zero, and the constraint, that hold these parameters."""
        kinds = {parameter.name: (i, parameter.kind) for i, parameter in enumerate(self.parameters)}
        vanishing = [
            name for name, value in held.items() if kinds[name][1] == "positive" and not value
        ]
        zeros = np.unique([i for name in vanishing for i in self.zeroed_by(name)]).astype(np.intp)
        others = {name: value for name, value in held.items() if name not in vanishing}
        places, values = [kinds[name][0] for name in others], np.array(list(others.values()))
        # On the log scale a step cannot carry a positive parameter through zero or infinity.
        logged = np.array([kinds[name][1] == "positive" for name in others])

        def scaled(params: Array) -> Array:
            return np.where(logged, np.log(np.where(logged, params, 1.0)), params)

        def gaps(theta: Array) -> Array:
            # A difference may step past the bound of a parameter that is not held, such as 1 / k.
            with np.errstate(divide="ignore", invalid="ignore"):
                found = self.to_params(theta)[places]
            return scaled(found) - scaled(values)

        return zeros, Constraint(gaps) if others else None

    def count_held(self, held: Mapping[str, float]) -> int:
        """How many parameters holding these removes: an SD of zero takes its correlations too."""
        zeros = self.constraint(held)[0]
        return len(zeros) + sum(
            p.kind != "positive" or bool(held[p.name]) for p in self.parameters if p.name in held
        )


def critical_value(alpha: float, df: Array | float) -> Array:
    """The two-sided t quantile; the normal one where `df` is infinite."""
    finite = np.isfinite(df)
    t = special.stdtrit(np.where(finite, df, 1.0), 1 - alpha / 2)
    return np.where(finite, t, special.ndtri(1 - alpha / 2))


def p_value(statistic: Array, df: Array | float) -> Array:
    """The two-sided p-value of a t statistic; of a z statistic where `df` is infinite."""
    finite, tail = np.isfinite(df), -np.abs(statistic)
    return 2 * np.where(finite, special.stdtr(np.where(finite, df, 1.0), tail), special.ndtr(tail))


def interval(estimate: Array, margin: Array, kind: Array | str) -> tuple[Array, Array]:
    """Wald intervals, on a scale that keeps each in range. `margin` is on the estimate's scale.

    Besides a parameter's kinds, `kind` may be "probability". That takes the probit scale, since
    a probability averaged over normal effects has normal tails.
    """
    names = ("positive", "correlation", "probability", "fraction")
    kinds = [np.asarray(kind) == name for name in names]
    z = special.ndtri(np.where(kinds[2], estimate, 0.5))

    def end(shift: Array) -> Array:
        inside = [
            estimate * np.exp(shift / estimate),
            np.tanh(np.arctanh(estimate) + shift / (1 - estimate**2)),
            special.ndtr(z + shift * np.sqrt(2 * np.pi) * np.exp(z * z / 2)),
            np.minimum(estimate * np.exp(shift / estimate), 1.0),
        ]
        return np.where(shift == 0, estimate, np.select(kinds, inside, estimate + shift))

    with np.errstate(all="ignore"):
        return end(-margin), end(margin)
