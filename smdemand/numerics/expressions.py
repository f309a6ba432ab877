"""A user's function as plain data, so that it can be saved, printed and differentiated.

An expression is a number, the name of an argument, or a list of an operation and its operands.
"""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from smdemand.numerics import jets

MOST_OPERATIONS = 2000
_OPERATIONS = {**jets.UFUNCS, "where": jets.where}
# Each infix operator's symbol and precedence.
_INFIX = {
    "less": ("<", 0),
    "less_equal": ("<=", 0),
    "equal": ("==", 0),
    "greater": (">", 0),
    "greater_equal": (">=", 0),
    "not_equal": ("!=", 0),
    "add": ("+", 1),
    "subtract": ("-", 1),
    "multiply": ("*", 2),
    "divide": ("/", 2),
    "power": ("**", 4),
}
_NEGATION = 3


class _Tracer(NDArrayOperatorsMixin):
    """Stands for an argument, and records what is done to it."""

    def __init__(self, expression: Any, size: int = 0) -> None:
        self.expression, self.size = expression, size

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> _Tracer:
        # An augmented assignment passes `out`, and then takes whatever is returned.
        plain = method == "__call__" and set(options) <= {"out"}
        return _record(ufunc.__name__ if plain else f"{ufunc.__name__}.{method}", inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> _Tracer:
        if function is np.clip and len(args) == 3:
            clipped = args[0] if args[1] is None else _record("maximum", args[:2])
            return clipped if args[2] is None else _record("minimum", (clipped, args[2]))
        return _record(function.__name__, args)

    def __bool__(self) -> bool:
        raise TypeError("it branches on the value of an argument")

    def __float__(self) -> float:
        raise TypeError("it converts an argument to a single number, as the math module does")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("it converts an argument to an array")


def _record(operation: str, operands: Sequence[Any]) -> _Tracer:
    if operation not in _OPERATIONS:
        raise TypeError(f"it uses {operation}, which has no derivative here")
    traced = list(map(_traced, operands))
    if (size := 1 + sum(each.size for each in traced)) > MOST_OPERATIONS:
        raise TypeError(f"it takes more than {MOST_OPERATIONS:,} operations")
    return _Tracer([operation, *(each.expression for each in traced)], size)


def _traced(value: Any) -> _Tracer:
    if isinstance(value, _Tracer):
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"it uses or returns {value!r:.40}, which is not a single number")
    return _Tracer(float(value))


def trace(function: Callable[..., Any], positional: Sequence[str], named: Sequence[str]) -> Any:
    """What the function computes from arguments of these names. A `TypeError` says why not."""
    keywords = {name: _Tracer(name) for name in named}
    return _traced(function(*map(_Tracer, positional), **keywords)).expression


def evaluate(expression: Any, arguments: Mapping[str, Any]) -> Any:
    """The expression's value, for arguments that are arrays or jets."""
    if not isinstance(expression, list):
        return arguments[expression] if isinstance(expression, str) else np.float64(expression)
    return _OPERATIONS[expression[0]](*(evaluate(each, arguments) for each in expression[1:]))


def names_in(expression: Any) -> set[str]:
    """The arguments that the expression uses."""
    if isinstance(expression, list):
        return set().union(*map(names_in, expression[1:]))
    return {expression} if isinstance(expression, str) else set()


def renamed(expression: Any, names: Mapping[str, str]) -> Any:
    """The expression with other names for some arguments."""
    if isinstance(expression, list):
        return [expression[0], *(renamed(each, names) for each in expression[1:])]
    return names.get(expression, expression)


def as_text(expression: Any, within: int = 0) -> str:
    """The expression as Python, in brackets if it binds less tightly than `within`."""
    if not isinstance(expression, list):
        text = expression if isinstance(expression, str) else f"{expression:.10g}"
        return f"({text})" if text.startswith("-") and within > _NEGATION else text
    operation, *operands = expression
    if operation in _INFIX:
        symbol, rank = _INFIX[operation]
        text = f"{as_text(operands[0], rank + (rank > _NEGATION))} {symbol} "
        text += as_text(operands[1], rank + 1)
    elif operation == "negative":
        text, rank = f"-{as_text(operands[0], _NEGATION)}", _NEGATION
    else:
        return f"{operation}({', '.join(map(as_text, operands))})"
    return f"({text})" if rank < within else text
