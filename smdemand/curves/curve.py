"""`Curve`: consumption as a function of price and some named parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from smdemand.core.components import Part, Shape
from smdemand.curves.measures import Measure
from smdemand.curves.scan import Binned, Scan
from smdemand.families.scales import Scale
from smdemand.numerics import checks, jets
from smdemand.numerics.arrays import Array

type Values = Sequence[Any]
"""The linear predictor of each part, and then the value of each shape. They broadcast."""


class Split(NamedTuple):
    """A curve on the error scale, as `offset` + `gain` * `profile(price, *arguments)`.

    None stands for no offset or no gain. Integration nodes that share the arguments share all the
    work that depends on price, so a curve is faster the more it leaves outside them.
    """

    offset: Any
    gain: Any
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Curve:
    """A mean function. A subclass declares its `parts` and `shapes`, and gives `consumption`.

    Everything else is derived from those, and a subclass may override it with a closed form.
    """

    scale: Scale

    name = "unnamed"
    citation = ""
    """Its name in print."""
    form = ""
    """Its equation in print."""
    needs_positive_price = False
    can_be_negative = False
    falls = False
    """Whether it is a curve of consumption against the good's own price."""
    has_k = False
    """Whether the argument `k` applies."""
    rate_restarts: ClassVar[Sequence[float]] = ()
    """Shifts of the log rate to search from too, where the likelihood often has several maxima."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parameters that have formulas. The first sets the level, and the last the rate."""
        raise NotImplementedError

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The parameters that have one value."""
        return ()

    @property
    def declared(self) -> list[Part | Shape]:
        """The parts, and then the shapes."""
        return [*self.parts, *self.shapes]

    def consumption(self, price: Any, *parameters: Any) -> Any:
        """Compute consumption at a price. Each subclass defines this.

        It is differentiated automatically, so it may use only arithmetic, NumPy's ufuncs and
        `np.where`.

        Parameters
        ----------
        price : array
            The prices.
        *parameters
            Q0, alpha and then each of the `shapes`, in their own units and not as logs. They
            broadcast with `price`.

        Returns
        -------
        array
            Consumption at each price.

        Examples
        --------
        >>> import smdemand as smd
        >>> class Hyperbola(smd.DemandCurve):
        ...     name = "hyperbola"
        ...
        ...     def consumption(self, price, q0, alpha):
        ...         return q0 / (1 + alpha * price)
        >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), equation=Hyperbola).fit()
        >>> res.predict({"price": [0, 5]}).round(1).tolist()
        [8.1, 2.8]
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method consumption(price, ...).")

    # The curve in the terms of the likelihood

    @property
    def coordinates(self) -> list[tuple[str, ...]]:
        """The sums of parts that the curve is integrated over, from the outermost."""
        return [(part.name,) for part in reversed(self.parts)]

    def split(self, *working: Any) -> Split:
        """The curve from its `coordinates` and then the working value of each shape."""
        n_parts = len(self.parts)
        declared = zip(self.declared, (*working[:n_parts][::-1], *working[n_parts:]), strict=True)
        return Split(None, None, tuple(each.natural(value) for each, value in declared))

    def profile(self, price: Any, *arguments: Any) -> Any:
        """The factor of `split` that depends on price."""
        return self.scale.of(self.consumption(price, *arguments))

    def is_linear(self, coordinate: int) -> bool:
        """Whether the curve on the error scale is a straight line in this coordinate."""
        return False

    def is_unimodal(self, coordinate: int) -> bool:
        """Whether a series' likelihood has a single mode along this coordinate."""
        return False

    def sensitivities(self, values: Values, sd: Sequence[Array]) -> list[Any]:
        """About how fast the curve changes with each coordinate, relative to its own size."""
        return [
            1.0 if part.is_log else 1 / np.maximum(np.abs(value), each / 3 + 1e-300)
            for part, value, each in zip(
                self.parts[::-1], values[len(sd) - 1 :: -1], sd, strict=True
            )
        ]

    def working(self, values: Values) -> list[Any]:
        """The arguments of `split`."""
        by_name = dict(zip((each.name for each in self.declared), values, strict=True))
        for shape in self.shapes:
            for part in (part for part in self.parts if part.name == shape.absorbed_by):
                predictor, gain = by_name[part.name], shape.gain(by_name[shape.name])
                by_name[part.name] = predictor + np.log(gain) if part.is_log else predictor * gain
        summed = [sum(by_name[name] for name in names) for names in self.coordinates]
        return summed + [shape.working(by_name[shape.name]) for shape in self.shapes]

    def height(self, price: Any, split: Split) -> Any:
        """The curve on the error scale."""
        height = self.profile(price, *split.arguments)
        height = height if split.gain is None else height * split.gain
        return height if split.offset is None else height + split.offset

    # Derived quantities

    def mu(self, price: Any, values: Values) -> Any:
        """The curve on the error scale."""
        return self.height(price, self.split(*self.working(values)))

    def amount(self, price: Any, values: Values) -> Any:
        """The curve as consumption."""
        return self.scale.inverse(self.mu(price, values))

    def elasticity(self, price: Array, values: Values) -> Array:
        """The point elasticity, d ln Q / d ln P; NaN where the curve is not above zero."""
        log_amount = jets.lift(
            self.scale.log_inverse(self.mu(jets.Jet(price, {0: price}, {}), values))
        )
        slope = np.where(price == 0, 0.0, log_amount.grad.get(0, 0.0))
        return np.where(log_amount.value > -np.inf, slope, np.nan)

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the `measures`."""
        return tuple(part.name for part in self.parts)

    def measures(self, values: Values) -> dict[str, Measure]:
        """The measures of each curve."""
        return {
            part.name: Measure.unless(np.exp(value) if part.is_log else value)
            for part, value in zip(self.parts, values, strict=False)
        }

    def is_signed(self, metric: str) -> bool:
        """Whether a measure can be negative."""
        return any(part.name == metric and not part.is_log for part in self.parts)

    @property
    def absorbable(self) -> dict[str, Shape]:
        """The shapes that trade off against the last part, whether estimated or held."""
        return {}

    def absorbed(self, shapes: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each of those, given the estimated shapes."""
        return {}

    def holding(self, shapes: Mapping[str, Any]) -> Curve:
        """The curve with those held at their values, as for comparing it with separate fits."""
        return self

    def starred_ratio(self, shapes: Sequence[Any]) -> Any:
        """What turns the last part into a form that is free of them; None if there is none."""
        return None

    def why_no_mean(self, values: Values, varying: set[str]) -> str | None:
        """Why the curve has no mean over normal effects on these parts, or None if it has."""
        return None

    # Fitting

    def scan(self, data: Binned, shapes: Sequence[float]) -> Scan:
        """Rough curves for each series, at these working values of the shapes."""
        raise NotImplementedError

    def sizes(self, data: Binned, predictors: Sequence[Array]) -> list[float]:
        """A change in each part's predictor that moves the curve by about its own size."""
        return [
            1.0 if part.is_log else float(np.median(np.abs(rough)))
            for part, rough in zip(self.parts, predictors, strict=True)
        ]

    def is_degenerate(
        self, predictors: Sequence[Array], sizes: Sequence[float], prices: Array
    ) -> bool:
        """Whether one of these curves is near a form that no finite parameters give."""
        return False

    def check_domain(self, price: Array, name: str, rows: Any) -> None:
        """Refuse a price at which the curve is not defined. `rows` labels the prices."""
        if self.needs_positive_price and (price == 0).any():
            raise ValueError(
                f"equation={self.name!r} takes the log of price, so it is not defined where "
                f"{name!r} is 0, as at row {checks.listing(rows[price == 0][:1])}. Leave out the "
                "rows at price 0, or use another equation."
            )

    def restrictions(self, smaller: Curve) -> int | str:
        """How many shapes a special case of this curve puts on a boundary, or why it is not one."""
        return 0 if smaller == self else "they use different equations"

    @property
    def squared_unit(self) -> float:
        """What divides a sum of squares to put it in the logs that the equation is written in."""
        return 1.0

    # Text

    def facts(self, shapes: Mapping[str, float], digits: int = 6) -> list[tuple[str, str]]:
        """Lines for the top of the summary."""
        return [("Equation", self.name), ("Errors on", self.scale.label)]

    def notes(self, converged: bool) -> list[str]:
        """Sentences for the foot of the summary."""
        logged = " and ".join(part.label for part in self.parts if part.is_log)
        return [f"Coefficients of {logged} are on the natural-log scale."] * bool(logged)

    def sentences(self, shapes: Mapping[str, float]) -> list[str]:
        """How the methods paragraph says that the shapes were found."""
        return [
            f"The {each.label} {each.name} was estimated, as one value for all the data "
            f"({shapes[each.name]:.4g})."
            for each in self.shapes
        ]
