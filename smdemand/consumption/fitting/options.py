"""The arguments of `demand` and `cross_price`, and the curve and family that they stand for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from smdemand.consumption.fitting import rows
from smdemand.consumption.fitting.nonbuyers import automatic_formula
from smdemand.core.schema import Schema
from smdemand.core.sides import side_factors
from smdemand.core.variables import Variables
from smdemand.curves import catalogue
from smdemand.curves.curve import Curve
from smdemand.curves.custom import EQUATION_SCHEMA
from smdemand.curves.equations import k_from_range
from smdemand.families.censored import Censored
from smdemand.families.family import Family, Normal
from smdemand.families.hurdle import Hazard, Hurdle
from smdemand.families.nonbuyers import NonBuyers
from smdemand.families.rounded import Rounded
from smdemand.mixed.specification import Counts, Options
from smdemand.numerics import checks


@dataclass(frozen=True, kw_only=True)
class ConsumptionOptions(Options):
    """The options of every model of consumption. See `demand` for each field."""

    optional_parts: ClassVar[Mapping[str, str]] = {"zeros": "zeros='~ 1'"}

    equation: Any = None
    censor: float | None = None
    cap: float | None = None
    zeros: str | None = None
    price_offset: float | None = None
    rounding: float | None = None
    nonbuyers: Any = "auto"
    sigma: str = "~ 1"
    errors: type[Family] | None = None

    def __post_init__(self) -> None:
        side_factors(self.formula, ", ".join(f"{part}={{terms!r}}" for part in self.example_parts))
        object.__setattr__(self, "equation", catalogue.plain_equation(self.equation))
        checks.names("series", self.series)
        for name in ("censor", "cap", "rounding", "price_offset"):
            if getattr(self, name) is not None:
                checks.number(name, getattr(self, name), above=0)
        if not (
            self.errors is None
            or (isinstance(self.errors, type) and issubclass(self.errors, Family))
        ):
            raise TypeError(
                f"errors must be a subclass of smdemand.Family, not {self.errors!r:.60}."
            )
        if self.censor is not None and self.cap is not None and self.cap <= self.censor:
            raise ValueError(f"cap={self.cap} must be above censor={self.censor}.")
        if self.price_offset is not None and self.zeros is None:
            raise ValueError(
                f"price_offset={self.price_offset} is for the hurdle: add zeros='~ 1'."
            )
        if not (self.nonbuyers is False or isinstance(self.nonbuyers, str)):
            raise TypeError(
                f"nonbuyers must be a formula, False or 'auto', not {self.nonbuyers!r:.60}."
            )
        if self.rounding:
            self._check_rounding(self.rounding)
        elif self.zeros is not None and not self.curve.scale.is_log:
            raise ValueError(
                f"zeros= needs a log-scale equation, and equation={self.equation!r} fits zeros as "
                "they are. Use 'exponential', leave out equation=, or add rounding=."
            )

    stop_at_zero = False

    def _check_rounding(self, unit: float) -> None:
        if self.censor is not None and not math.isclose(self.censor, unit / 2):
            raise ValueError(
                f"With rounding={unit:g} a zero is any amount below {unit / 2:g}, so "
                f"censor={self.censor} cannot hold. Leave it out, or make it {unit / 2:g}."
            )
        if self.cap is not None and (
            self.cap < 2 * unit or not math.isclose(self.cap / unit, round(self.cap / unit))
        ):
            raise ValueError(
                f"cap={self.cap} must be a multiple of rounding={unit:g}, and above it."
            )

    def _curve(self, constants: Mapping[str, Any], *, models_zeros: bool) -> Curve:
        raise NotImplementedError

    def components(self, constants: Mapping[str, Any]) -> tuple[Curve, Family]:
        models_zeros = (self.censor or self.rounding or self.zeros) is not None
        curve = self._curve(constants, models_zeros=models_zeros)
        family = (self.errors or Normal)(curve.scale)
        if self.rounding:
            small_zeros = self.censor is not None or self.zeros is None
            family = Rounded(
                family, self.rounding / 2 if small_zeros else None, self.cap, self.rounding
            )
        elif self.censor or self.cap:
            family = Censored(family, self.censor, self.cap)
        if self.zeros is not None:
            offset, prices = constants.get("price_offset", math.nan), constants.get("stop_prices")
            family = Hazard(family, offset, tuple(prices)) if prices else Hurdle(family, offset)
        return curve, family if self.nonbuyers in (False, "auto") else NonBuyers(family)

    def resolved(self, variables: Variables) -> tuple[Options, list[str]]:
        stop_rule = rows.stop_rule_notes(self, variables)
        if self.nonbuyers == "auto":
            formula, notes = automatic_formula(self, variables)
            return self.changed({"nonbuyers": formula}), notes + stop_rule
        if self.nonbuyers and not self.series_columns(variables):
            raise ValueError(
                f"nonbuyers={self.nonbuyers!r} needs to know which rows form one run of prices. "
                "Pass series='id', or re='id'."
            )
        return self, stop_rule

    def constants(self, variables: Variables) -> dict[str, Any]:
        if self.zeros is None:
            return {}
        price = self.sides(variables)[1]
        found: dict[str, Any] = {
            "price_offset": self.price_offset or float(price[price > 0].min()) / 100
        }
        if self.stop_at_zero or rows.unanswered(self, variables).ends_at_first_zero:
            found["stop_prices"] = np.unique(rows.price_levels(price)).tolist()
        return found

    def with_constants(self, constants: Mapping[str, Any]) -> Any:
        """These options with nothing left for the answers to decide."""
        changes = {"equation": self.equation or self.curve.name, **constants}
        if changes.pop("stop_prices", None):
            changes["stop_at_zero"] = True
        return self.changed(changes)

    def with_equation(self, equation: Any) -> dict[str, Any]:
        """The changes that give another equation."""
        return {"equation": equation}

    def changed(self, changes: Mapping[str, Any]) -> Any:
        no_hurdle = changes.get("zeros", self.zeros) is None
        return super().changed({"price_offset": None, **changes} if no_hurdle else changes)

    def select_rows(self, offered: Variables) -> tuple[Variables, Counts]:
        return rows.select_rows(self, offered)


@dataclass(frozen=True, kw_only=True)
class DemandOptions(ConsumptionOptions):
    """The options of `demand`."""

    function: ClassVar[str] = "demand"
    example_parts: ClassVar[tuple[str, str]] = ("q0", "alpha")

    q0: str = "~ 1"
    alpha: str = "~ 1"
    k: str | float = "fit"
    stop_at_zero: bool = False
    alpha_link: str = "log"

    def __post_init__(self) -> None:
        checks.flag("stop_at_zero", self.stop_at_zero)
        checks.one_of("alpha_link", self.alpha_link, ["log", "identity"])
        if isinstance(self.k, str):
            checks.one_of("k", self.k, ["fit", "range"])
        elif self.k != math.inf:
            checks.number("k", self.k, above=0, below=1e5)
        super().__post_init__()
        if not self.curve.has_k and self.k != "fit":
            raise ValueError(f"equation={self.equation!r} has no k, so leave out k={self.k!r}.")

    def _curve(self, constants: Mapping[str, Any], *, models_zeros: bool) -> Curve:
        curve = catalogue.own_price_curve(
            self.equation, models_zeros=models_zeros, alpha_link=self.alpha_link
        )
        if self.k == "range":
            return curve.with_k(constants.get("k", math.nan), by_range=True)
        return curve.with_k(None if self.k == "fit" else float(self.k))

    def constants(self, variables: Variables) -> dict[str, Any]:
        by_range = {"k": k_from_range(*self.sides(variables)[::-1])} if self.k == "range" else {}
        return super().constants(variables) | by_range

    def with_equation(self, equation: Any) -> dict[str, Any]:
        """The changes that give another equation, with a fixed k carried into its units."""
        curve = DemandOptions(self.formula, equation=equation).curve
        if not curve.has_k or isinstance(self.k, str):
            return {"equation": equation, "k": self.k if curve.has_k else "fit"}
        return {"equation": equation, "k": self.k * (self.curve.k_unit / curve.k_unit)}


@dataclass(frozen=True, kw_only=True)
class CrossOptions(ConsumptionOptions):
    """The options of `cross_price`."""

    function: ClassVar[str] = "cross_price"
    example_parts: ClassVar[tuple[str, str]] = ("qalone", "interaction")

    qalone: str = "~ 1"
    interaction: str = "~ 1"
    beta: str = "~ 1"
    intercept: str = "~ 1"
    slope: str = "~ 1"
    log_price: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        own = [part.name for part in self.curve.parts]
        for part in ("qalone", "interaction", "beta", "intercept", "slope"):
            if part not in own and getattr(self, part) != "~ 1":
                raise ValueError(
                    f"equation={self.equation or self.curve.name!r} has no {part}, so leave out "
                    f"{part}={getattr(self, part)!r}. Its parts are {checks.listing(own)}."
                )

    def _curve(self, constants: Mapping[str, Any], *, models_zeros: bool) -> Curve:
        return catalogue.cross_price_curve(
            self.equation, models_zeros=models_zeros, log_price=self.log_price
        )


_KEYS = "formula re censor cap zeros price_offset series sigma errors rounding nonbuyers"
DemandOptions.schema = Schema(
    DemandOptions, f"{_KEYS} q0 alpha k stop_at_zero alpha_link", equation=EQUATION_SCHEMA
)
CrossOptions.schema = Schema(
    CrossOptions, f"{_KEYS} equation qalone interaction beta intercept slope log_price"
)
