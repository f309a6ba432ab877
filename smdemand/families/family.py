"""`Family`: the distribution of an answer around its curve."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, special

from smdemand.core.components import Part, Shape
from smdemand.families.scales import Scale
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array

# A mean with no closed form is integrated on this many nodes, as far as this log density.
_MEAN_NODES, _NEGLIGIBLE_DENSITY = 64, -26.0
# A table of means has this many steps for each sigma, which is accurate to 1e-7; ends this many
# sigmas below an edge; and is used if it has this many times fewer entries than were asked for.
_TABLE_STEPS, _TABLE_REACH, _TABLE_GAIN = 24, 40.0, 3


@dataclass(frozen=True)
class Given:
    """What the distribution of an answer depends on. The values may be arrays or jets."""

    x: Any
    """The price."""
    mu: Any
    """The curve, on the error scale."""
    values: Mapping[str, Any]
    """The predictor of each of the family's parts, and the value of each of its shapes."""

    @cached_property
    def sigma(self) -> Any:
        """The scale of the errors."""
        return jets.exp(self.values["sigma"])

    def standardised(self, value: Any) -> Any:
        """The error that would give this value on the error scale."""
        return (value - self.mu) * jets.exp(-self.values["sigma"])

    def interpolated(self, function: Callable[[Given], Array], edge: float) -> Array:
        """A costly, non-negative function of `mu` and `sigma` that is flat far below `edge`.

        Averages over random effects ask for very many values at one sigma, so a table is used.
        """
        log_sigma = np.unique(self.values["sigma"])
        if len(log_sigma) > 1 or np.size(self.mu) < _TABLE_GAIN * _TABLE_STEPS:
            return function(self)
        sigma = np.exp(log_sigma[0])
        mu, step = np.maximum(self.mu, edge - _TABLE_REACH * sigma), sigma / _TABLE_STEPS
        first, last = np.floor(mu.min() / step) - 3, np.ceil(mu.max() / step) + 3
        if not _TABLE_GAIN * (last - first) < mu.size:
            return function(self)
        grid = step * np.arange(first, last + 1)
        table = function(Given(None, grid, {"sigma": log_sigma[0]}))
        if not np.isfinite(table).all():
            return function(self)
        return np.maximum(interpolate.CubicSpline(grid, table)(mu), 0.0) + 0 * self.sigma


@dataclass(frozen=True)
class Term:
    """A share of the log-likelihood of some rows."""

    rows: Array
    """A mask."""
    columns: tuple[Array, ...]
    function: Callable[..., Any]
    """Takes a `Given`, and then the `columns`."""
    constant: Array | float = 0.0
    """A further share that no parameter moves."""
    uses_curve: bool = True
    is_normal: bool = False
    """Whether it is the normal density of its one column, which sums of squares can give."""


@dataclass(frozen=True)
class LogisticPart:
    """A part whose predictor, plus a slope times `regressor`, is the log-odds of an event."""

    part: Part
    slope: Shape
    regressor: Array
    event: Array
    ambiguous: bool
    """Whether an answer that looks like the event can also arise without it."""
    if_separated: str
    """What it means that the terms separate the events, and the ways out."""


class Chances(NamedTuple):
    """The log probabilities of a lower answer, of this very answer, and of a higher one."""

    below: Array
    at: Any
    above: Array


@dataclass(frozen=True)
class Family:
    """Errors around the curve, on the equation's error scale.

    A subclass gives its `name` and the three functions of a standardised error: `logpdf`, `logcdf`
    and `draw`. The first two may use arithmetic and NumPy's ufuncs. The likelihood, residuals,
    predictions and simulation are derived from them, with any treatment of zeros and caps.

    Examples
    --------
    >>> import numpy as np
    >>> import smdemand as smd
    >>> class Logistic(smd.Family):
    ...     name = "logistic"
    ...
    ...     def logpdf(self, z):
    ...         return self.logcdf(z) + self.logcdf(-z)
    ...
    ...     def logcdf(self, z):
    ...         return -np.logaddexp(0, -z)
    ...
    ...     def draw(self, rng, size):
    ...         return rng.logistic(size=size)
    >>> data = smd.datasets.load("alcohol").query("id <= 60")
    >>> smd.demand("y ~ price", data, censor=0.5, k=2, errors=Logistic).fit().converged
    True
    """

    scale: Scale

    name = "unnamed"
    is_normal = False
    has_zeros = False
    """Whether a zero has a probability."""
    has_edges = False
    """Whether the mean changes abruptly as the curve passes a threshold."""
    zero_name = "zero"
    """What an answer that counts as a zero is called."""

    def logpdf(self, z: Any) -> Any:
        """Compute the log density of a standardised error. Each subclass defines this.

        Parameters
        ----------
        z : array
            Residuals on the equation's error scale, divided by sigma.

        Returns
        -------
        array
            The natural log of the density at each.

        Examples
        --------
        >>> import numpy as np
        >>> import smdemand as smd
        >>> class Logistic(smd.Family):
        ...     def logpdf(self, z):
        ...         return -z - 2 * np.logaddexp(0, -z)
        >>> print(np.exp(Logistic(scale=None).logpdf(0.0)).round(2))
        0.25
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method logpdf(z).")

    def logcdf(self, z: Any) -> Any:
        """Compute the log distribution function of the errors. Each subclass defines this.

        Parameters
        ----------
        z : array
            Residuals on the equation's error scale, divided by sigma.

        Returns
        -------
        array
            The natural log of the probability of an error below each.

        Examples
        --------
        >>> import numpy as np
        >>> import smdemand as smd
        >>> class Logistic(smd.Family):
        ...     def logcdf(self, z):
        ...         return -np.logaddexp(0, -z)
        >>> print(np.exp(Logistic(scale=None).logcdf(1.0)).round(2))
        0.73
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method logcdf(z).")

    def logsf(self, z: Any) -> Any:
        """Compute the log survival function. Override this if the errors are not symmetric.

        Parameters
        ----------
        z : array
            Residuals on the equation's error scale, divided by sigma.

        Returns
        -------
        array
            The natural log of the probability of an error above each. By default, `logcdf(-z)`.

        Examples
        --------
        >>> import numpy as np
        >>> import smdemand as smd
        >>> class Logistic(smd.Family):
        ...     def logcdf(self, z):
        ...         return -np.logaddexp(0, -z)
        >>> print(np.exp(Logistic(scale=None).logsf(1.0)).round(2))
        0.27
        """
        return self.logcdf(-z)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Draw random standardised errors, for simulation. Each subclass defines this.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of random numbers.
        size : int
            The number of draws.

        Returns
        -------
        ndarray
            The draws.

        Examples
        --------
        >>> import numpy as np
        >>> import smdemand as smd
        >>> class Logistic(smd.Family):
        ...     def draw(self, rng, size):
        ...         return rng.logistic(size=size)
        >>> Logistic(scale=None).draw(np.random.default_rng(1), 3).shape
        (3,)
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method draw(rng, size).")

    def log_between(self, low: Any, high: Any) -> Any:
        """The log chance of a standardised error in this range, from the nearer tail."""
        outer = np.where(low > 0, self.logsf(low), self.logcdf(high))
        inner = np.where(low > 0, self.logsf(high), self.logcdf(low))
        return outer + np.log(-np.expm1(inner - outer))

    # Parameters

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parameters with formulas. The last is sigma."""
        return (Part("sigma", "the residual SD", units=self.scale.label),)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The parameters with one value."""
        return ()

    @property
    def mixture(self) -> Part | None:
        """The part that gives the log-odds that a whole series is zeros, if there is one."""
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """What two fits must share for one to be nested in the other, by argument."""
        return {"family": self.name}

    @property
    def resolution(self) -> tuple[float, float | None] | None:
        """The unit and the cap, if every answer has a probability rather than a density."""
        return None

    @property
    def on_curve(self) -> Family:
        """The distribution in a series that is not of the kind that is always zero."""
        return self

    @property
    def of_buyers(self) -> Family:
        """The distribution of the answers that come from the curve."""
        return self

    # Kinds of answer

    def is_zero(self, y: Array) -> Array:
        """True for an answer that counts as buying nothing."""
        return y == 0

    def is_capped(self, y: Array) -> Array:
        """True for an answer that may stand for a larger amount."""
        return np.zeros(len(y), dtype=bool)

    def is_exact(self, y: Array) -> Array:
        """True for an answer that is taken as the amount itself."""
        return ~(self.is_zero(y) & self.has_zeros | self.is_capped(y))

    def recorded(self, y: Array) -> Array:
        """Amounts as the model sees them: 0 for any zero, and no more than a cap."""
        return y

    def whole(self, y: Array) -> Array:
        """Simulated answers as whole numbers, without turning a purchase into a modelled zero."""
        return np.where(y > 0, np.maximum(np.round(y), float(self.scale.is_log)), 0.0)

    def stand_ins(self, y: Array) -> Array:
        """Amounts to fit rough curves to; NaN for an answer that says nothing of the curve."""
        return y

    def check(self, y: Array, name: str, equation: str, rows: Any) -> None:
        """Refuse answers that this family cannot describe. `rows` labels them."""
        if self.scale.is_log and not y.all():
            raise ValueError(
                f"equation={equation!r} works on the log of {name!r}, which has "
                f"{(y == 0).sum():,} zeros. Pass censor=0.5 to treat them as small amounts, "
                "zeros='~ 1' to model them, or equation='exponentiated' to fit them as they are."
            )

    # The distribution

    def terms(self, y: Array, price: Array, rows: Array, origin: Any = 0.0) -> list[Term]:
        """The log-likelihood of these rows. A `LogisticPart` is measured from `origin`."""

        def log_density(given: Given, value: Array) -> Any:
            return self.logpdf(given.standardised(value)) - given.values["sigma"]

        with np.errstate(divide="ignore"):
            values, constant = self.scale.of(y), self.scale.log_jacobian(y)
        return [Term(rows, (values,), log_density, constant, is_normal=self.is_normal)]

    def logistic(self, y: Array, price: Array) -> LogisticPart | None:
        """The logistic part on these rows, if there is one."""
        return None

    def log_odds(self, given: Given) -> Array:
        """The log-odds of the `logistic` event."""
        raise NotImplementedError

    def chances(self, y: Array, given: Given) -> Chances:
        """Where each answer lies in its distribution."""
        z = given.standardised(self.scale.of(y))
        return Chances(self.logcdf(z), -np.inf, self.logsf(z))

    def chances_if_exact(self, y: Array, given: Given) -> Chances:
        """Where each exact answer lies among the exact answers."""
        return self.chances(y, given)

    def mean(self, given: Given) -> Array:
        """The mean answer, zeros included."""
        return self.mean_above(given, -np.inf)

    def log_prob_zero(self, given: Given) -> Any:
        """The log of the chance of a zero, in a family that a hurdle can wrap."""
        raise NotImplementedError

    def prob_zero(self, given: Given) -> Array:
        """The chance of a zero."""
        return 0 * given.mu

    def prob_positive(self, given: Given) -> Array:
        """One less `prob_zero`, without the rounding of a subtraction."""
        return 0 * given.mu + 1

    def breakpoint(self, given: Given, price_at: Callable[[float], Array]) -> Array | None:
        """The price at which a zero has even odds, if that has a closed form.

        `price_at` gives the price at which the curve falls to an amount: 0 if it starts below it,
        and infinity if it never gets there. The result follows the same convention.
        """
        return None

    def sample(self, given: Given, rng: np.random.Generator) -> Array:
        """Random answers. One that falls below zero is 0."""
        amount = self.scale.inverse(given.mu + given.sigma * self.draw(rng, len(given.x)))
        return np.maximum(amount, np.finfo(float).tiny * self.scale.is_log)

    def mean_above(self, given: Given, bound: float) -> Array:
        """The mean amount, counting it as 0 where it is below `bound` on the error scale."""
        mu, sigma = given.mu, given.sigma
        if self.is_normal and (mean := self.scale.normal_mean_above(mu, sigma, bound)) is not None:
            return mean
        bound = max(bound, self.scale.lowest)
        return given.interpolated(partial(self._integrate_above, bound), bound)

    def _integrate_above(self, bound: float, given: Given) -> Array:
        mu, sigma = given.mu, given.sigma
        # The errors that matter reach further up where the amount grows exponentially with them.
        z = np.concatenate([-np.geomspace(1e3, 1, 70), np.geomspace(1, 1e3, 70)])
        growth = np.nanmax(sigma) * np.maximum(z, 0) * self.scale.growth
        matter = z[self.logpdf(z) + growth > _NEGLIGIBLE_DENSITY]
        if matter[-1] == z[-1] and self.scale.growth:
            return np.inf + 0 * mu
        low = np.maximum(given.standardised(bound), matter[0])
        start, end = np.arcsinh(low), np.arcsinh(np.maximum(low, matter[-1]))
        total = 0.0
        # The amount can rise from zero like a fourth root, so the nodes crowd the lower end.
        for node, weight in zip(*special.roots_sh_legendre(_MEAN_NODES), strict=True):
            t = start + (end - start) * node**2
            density = jets.exp(self.logpdf(np.sinh(t))) * np.cosh(t)
            total = total + 2 * node * weight * density * self.scale.inverse(
                mu + sigma * np.sinh(t)
            )
        return total * (end - start)

    # Text

    def facts(self, zeros: int, capped: int) -> list[tuple[str, str]]:
        """Lines for the top of the summary, given the counts of such answers."""
        return [("Zeros", f"{zeros}")]

    def sentences(self, zeros: int, capped: int, rows: int) -> list[str]:
        """How the methods paragraph says that zeros and caps were treated."""
        kept = f"Zeros ({zeros:,} of {rows:,}) were fitted as they are."
        return [kept if zeros else "No answer was zero."]

    def notes(self) -> list[str]:
        """Sentences for the foot of the summary."""
        transformed = "The likelihood is on the transformed scale, not that of consumption."
        return [transformed] * (not self.scale.has_density)

    @property
    def advice_on_zeros(self) -> str:
        """What to try when the model gets the share of zeros wrong."""
        return "Model the zeros, with censor=0.5 or zeros='~ 1'."


class Normal(Family):
    """Normal errors, the default."""

    name = "normal"
    is_normal = True

    def logpdf(self, z: Any) -> Any:
        return -0.5 * jets.square(z) - 0.5 * np.log(2 * np.pi)

    def logcdf(self, z: Any) -> Any:
        return jets.log_ndtr(z)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return rng.standard_normal(size)
