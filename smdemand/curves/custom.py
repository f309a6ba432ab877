"""A demand curve from the user's own function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smdemand.core.components import Shape
from smdemand.core.schema import Schema
from smdemand.curves.own_price import DemandCurve
from smdemand.numerics import checks, expressions

_FIRST = ("price", "q0", "alpha")
_TAKEN = (*_FIRST, "sigma", "zeros", "nonbuyers")
MOST_SHAPES = 10


@dataclass(frozen=True)
class Equation:
    """What a function computes, as plain values. It is saved in the function's place."""

    name: str
    expression: Any = field(hash=False)
    defaults: Mapping[str, float] = field(hash=False)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Equation:
        """The equation that a function of (price, q0, alpha, ...) computes."""
        name = getattr(function, "__name__", "").strip("<>").removeprefix("lambda") or "custom"
        # As text, annotations may name types that are imported for a type checker alone.
        signature = inspect.signature(function, annotation_format=Format.STRING)
        arguments = list(signature.parameters.values())
        starred = [
            each for each in arguments if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        extra = {each.name: each.default for each in arguments[len(_FIRST) :]}
        if (
            starred
            or len(arguments) < len(_FIRST)
            or len(extra) > MOST_SHAPES
            or set(extra) & set(_TAKEN)
        ):
            raise ValueError(
                f"equation={name} must take (price, q0, alpha), and then up to {MOST_SHAPES} "
                f"arguments with names of their own, but it takes {signature}."
            )
        defaults = {
            key: 1.0
            if value is inspect.Parameter.empty
            else checks.number(f"The default of {key} in equation={name}", value, above=0)
            for key, value in extra.items()
        }
        try:
            expression = expressions.trace(function, _FIRST, list(defaults))
        except (TypeError, AttributeError) as error:
            raise ValueError(
                f"equation={name} cannot be differentiated: {error}. Write it with arithmetic, "
                "NumPy's ufuncs such as np.exp, and np.where."
            ) from None
        if unused := [
            key for key in (*_FIRST, *defaults) if key not in expressions.names_in(expression)
        ]:
            raise ValueError(
                f"equation={name} does not use {checks.listing(unused)}. It must use them all."
            )
        return cls(name, expression, defaults)

    def __repr__(self) -> str:
        return self.name


EQUATION_SCHEMA = Schema(Equation, "name expression defaults")


@dataclass(frozen=True, kw_only=True)
class CustomCurve(DemandCurve):
    """The curve of an `Equation`."""

    equation: Equation

    citation = "a user-defined equation"

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.equation.name

    @property
    def form(self) -> str:  # type: ignore[override]
        symbols = {"price": "P", "q0": "Q0"}
        return f"Q = {expressions.as_text(expressions.renamed(self.equation.expression, symbols))}"

    @property
    def alpha_units(self) -> str:
        return self.form

    @property
    def shapes(self) -> tuple[Shape, ...]:
        defaults = self.equation.defaults.items()
        return tuple(Shape(name, starts=(float(np.log(value)),)) for name, value in defaults)

    def consumption(self, price: Any, *parameters: Any) -> Any:
        names = (*_FIRST, *self.equation.defaults)
        arguments = dict(zip(names, (price, *parameters), strict=True))
        return expressions.evaluate(self.equation.expression, arguments)
