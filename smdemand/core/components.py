"""How a curve or a family declares its parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.numerics import jets


@dataclass(frozen=True)
class Part:
    """A parameter that has a formula, and may have random effects."""

    name: str
    label: str
    """Its name in prose."""
    link: str = "log"
    """"log" or "identity": the scale of its linear predictor."""
    units: str = ""
    """Two fits' coefficients mean the same thing only if they agree in this."""

    @property
    def is_log(self) -> bool:
        """Whether the predictor is the parameter's log."""
        return self.link == "log"

    @property
    def predictor_label(self) -> str:
        """The linear predictor's name in prose."""
        log = "the log of" if " " in self.label else "ln"
        return f"{log} {self.label}" if self.is_log else self.label

    def natural(self, predictor: Any) -> Any:
        """The parameter, from its linear predictor."""
        return jets.exp(predictor) if self.is_log else predictor


@dataclass(frozen=True)
class Limit:
    """A boundary case in which a shape parameter is infinite, so that it is not reported."""

    name: str
    """Its name in `check`."""
    value: float
    """The shape parameter's value in computations."""
    note: str
    """For the summary."""
    finding: str
    advice: str
    part: Part | None = None
    """What stands for the shape's own part at the limit, where that part's coefficients diverge
    too. They are then divided by minus the shape, and the limit needs a search of its own."""
    sentence: str = ""
    """For the methods paragraph."""
    refusal: str = ""
    """Why a design cannot hold the limit, and the ways out."""


@dataclass(frozen=True)
class Shape:
    """A parameter of a `DemandCurve`, besides Q0 and alpha, with one value for all the data.

    `Shape("h")` declares a positive parameter named h, and `Shape("h", link="identity")` one that
    may have either sign.
    """

    name: str
    link: str = "log"
    """"log", "identity" or "inverse": the scale of the working value, which is optimised."""
    starts: tuple[float, ...] = (0.0,)
    """Working values to choose a start from."""
    step: float = 1.0
    """A change in the working value that matters about as much as one in a log predictor."""
    multiplier: float = 1.0
    """Under the inverse link, the working value is 1 / (multiplier times the parameter)."""
    absorbed_by: str | None = None
    """A part that is optimised after dividing by the working value, so that it stays finite as
    the parameter grows."""
    slope_of: str | None = None
    """The part whose predictor this is a coefficient in."""
    limit: Limit | None = None
    label: str = "parameter"
    """What it is called in prose, before its name."""
    units: str = ""

    @property
    def kind(self) -> str:
        """The range of the parameter, as in `Parameter.kind`."""
        return "real" if self.link == "identity" else "positive"

    def working(self, value: Any) -> Any:
        """The working value, from the parameter."""
        if self.link == "inverse":
            return 1 / (value * self.multiplier)
        return np.log(value) if self.link == "log" else value

    def natural(self, working: Any) -> Any:
        """The parameter, from the working value."""
        if self.link == "inverse":
            with np.errstate(divide="ignore"):
                return np.divide(1, working * self.multiplier)
        return jets.exp(working) if self.link == "log" else working

    def gain(self, value: Any) -> Any:
        """What multiplies the absorbing part. At the limit that part already includes it."""
        return np.where(np.isinf(value), 1.0, value * self.multiplier)[()]
