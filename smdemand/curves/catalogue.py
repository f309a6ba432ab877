"""The curve that the argument `equation` stands for."""

from typing import Any

from smdemand.curves import cross_price, equations
from smdemand.curves.custom import CustomCurve, Equation
from smdemand.curves.own_price import DemandCurve
from smdemand.families.scales import FourthPower, InverseSinh, Log, Raw, Scale
from smdemand.numerics import checks

# Each equation, with its error scale. None is the log scale if zeros are modelled, and else raw.
OWN_PRICE: dict[str, tuple[type[DemandCurve], Scale | None]] = {
    "exponential": (equations.Exponential, Log()),
    "exponentiated": (equations.Exponentiated, Raw()),
    "simplified": (equations.Simplified, None),
    "zhao": (equations.Zhao, Log()),
    "zben": (equations.ZeroBounded, FourthPower()),
    "ihs": (equations.InverseSinh, InverseSinh()),
    "weibull": (equations.Weibull, None),
    "linear": (equations.Linear, Log()),
}
CROSS_PRICE: dict[str, tuple[type[cross_price.CrossCurve], Scale]] = {
    "exponentiated": (cross_price.Exponentiated, Raw()),
    "exponential": (cross_price.CrossCurve, Log()),
    "additive": (cross_price.Additive, Raw()),
    "linear": (cross_price.Line, Raw()),
}


def plain_equation(equation: Any) -> Any:
    """The argument in a form that can be saved: a function becomes what it computes."""
    return (
        Equation.of(equation) if callable(equation) and not isinstance(equation, type) else equation
    )


def own_price_curve(equation: Any, *, models_zeros: bool, alpha_link: str = "log") -> DemandCurve:
    """A demand curve, from its name, an `Equation` or a subclass of `DemandCurve`."""
    usual = Log() if models_zeros else Raw()
    if isinstance(equation, Equation):
        return CustomCurve(usual, alpha_link, equation=equation)
    if isinstance(equation, type) and issubclass(equation, DemandCurve):
        return equation(usual, alpha_link)
    kind, scale = OWN_PRICE[_name(equation, models_zeros, OWN_PRICE)]
    return kind(scale or usual, alpha_link)


def cross_price_curve(
    equation: Any, *, models_zeros: bool, log_price: bool
) -> cross_price.CrossCurve:
    """A cross-price curve, from its name. Only the linear one can be on the log of price."""
    kind, scale = CROSS_PRICE[_name(equation, models_zeros, CROSS_PRICE)]
    if checks.flag("log_price", log_price) and kind is not cross_price.Line:
        raise ValueError(
            f"log_price=True is for equation='linear', not {kind.name!r}. Leave it out."
        )
    return (cross_price.LogPriceLine if log_price else kind)(scale)


def _name(equation: Any, models_zeros: bool, known: dict[str, Any]) -> str:
    default = "exponential" if models_zeros else "exponentiated"
    return checks.one_of("equation", default if equation is None else equation, known)
