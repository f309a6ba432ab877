"""Second-order forward differentiation on arrays, so that each formula is written once.

A `Jet` is a value with its first and second derivatives. Derivatives that are zero are absent,
so a formula costs only what it depends on. Every function here also takes plain arrays,
and NumPy's operators and common ufuncs take jets.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from smdemand.numerics.arrays import Array
from smdemand.numerics.normal import log_cdf_with_slopes

ONE = 1.0
# Keeps products of several exponentials finite, and away from slow subnormal arithmetic.
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -300.0, 45.0


class Jet(NDArrayOperatorsMixin):
    """A value, its gradient by variable, and its Hessian by ordered pair of variables."""

    __slots__ = ("grad", "hess", "value")

    def __init__(self, value: Any, grad: dict[int, Any], hess: dict[tuple[int, int], Any]) -> None:
        self.value, self.grad, self.hess = value, grad, hess

    def __add__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.grad, self.hess)
        grad, hess = self.grad.copy(), self.hess.copy()
        for i, slope in other.grad.items():
            _add(grad, i, slope)
        for pair, curvature in other.hess.items():
            _add(hess, pair, curvature)
        return Jet(self.value + other.value, grad, hess)

    def __mul__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return Jet(
                self.value * other,
                {i: _times(slope, other) for i, slope in self.grad.items()},
                {pair: curvature * other for pair, curvature in self.hess.items()},
            )
        product = self * other.value
        for j, slope in other.grad.items():
            _add(product.grad, j, _times(slope, self.value))
            for i, own in self.grad.items():
                cross = _times(own, slope)
                _add(product.hess, (i, j) if i < j else (j, i), 2 * cross if i == j else cross)
        for pair, curvature in other.hess.items():
            _add(product.hess, pair, curvature * self.value)
        return product

    __radd__ = __iadd__ = __add__
    __rmul__ = __imul__ = __mul__

    def __neg__(self) -> Jet:
        return self * -1.0

    def __sub__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value - other, self.grad, self.hess)
        return self + -other

    def __rsub__(self, other: Any) -> Jet:
        return -self + other

    def __truediv__(self, other: Any) -> Jet:
        return self * reciprocal(other)

    def __rtruediv__(self, other: Any) -> Jet:
        return reciprocal(self) * other

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in UFUNCS:
            raise TypeError(f"np.{ufunc.__name__} has no derivative here")
        return UFUNCS[ufunc.__name__](*inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is not np.where:
            raise TypeError(f"np.{function.__name__} has no derivative here")
        return where(*args)

    def through(self, value: Any, first: Any, second: Any) -> Jet:
        """The chain rule, given a function's value and two derivatives at this jet's value."""
        grad = {i: _times(slope, first) for i, slope in self.grad.items()}
        scaled = grad if second is first else {i: _times(g, second) for i, g in self.grad.items()}
        hess = {
            (i, j): _times(slope, scaled[j])
            for i, slope in self.grad.items()
            for j in self.grad
            if i <= j
        }
        for pair, curvature in self.hess.items():
            _add(hess, pair, curvature * first)
        return Jet(value, grad, hess)


def variable(value: Any, index: int) -> Jet:
    """The variable with this index."""
    return Jet(value, {index: ONE}, {})


def lift(x: Any) -> Jet:
    """A jet, with no derivatives if `x` is a plain array."""
    return x if isinstance(x, Jet) else Jet(x, {}, {})


def value_of(x: Any) -> Any:
    """A jet's value, or the plain array itself."""
    return x.value if isinstance(x, Jet) else x


def each(function: Callable[[Any], Any], x: Any) -> Any:
    """A linear operation, applied to the value and to every derivative."""
    if not isinstance(x, Jet):
        return function(x)
    return Jet(
        function(x.value),
        {i: function(slope) for i, slope in x.grad.items()},
        {pair: function(curvature) for pair, curvature in x.hess.items()},
    )


def take(x: Any, index: Array | slice) -> Any:
    """Elements along the last axis. A scalar stands for every element, and stays as it is."""
    if isinstance(x, Jet):
        return each(lambda part: take(part, index), x)
    if not isinstance(x, np.ndarray) or x.ndim == 0:
        return x
    return x[..., index] if isinstance(index, slice) else x.take(index, axis=-1)


def sum_rows(x: Any, weights: Array | None = None) -> Any:
    """The sum over the first of two axes, with weights of the same shape if there are any."""
    shape = value_of(x).shape

    def total(part: Any) -> Any:
        if getattr(part, "ndim", 0) < 2:
            return part * (shape[0] if weights is None else weights.sum(axis=0))
        if weights is None:
            return np.add.reduce(part) if shape[0] > 1 else part[0]
        return np.einsum("r...,r...->...", part, weights)

    return each(total, x)


def assemble(size: int, pieces: Sequence[tuple[Any, Any]]) -> Jet:
    """One jet of this length from `(positions, jet)` pieces; zero elsewhere."""
    whole = Jet(np.zeros(size), {}, {})
    for where, piece in pieces:
        piece = lift(piece)
        whole.value[where] = piece.value
        kinds: Any = ((whole.grad, piece.grad), (whole.hess, piece.hess))
        for target, source in kinds:
            for key, part in source.items():
                if key not in target:
                    target[key] = np.zeros(size)
                target[key][where] = part
    return whole


def substitute(outer: Jet, slopes: dict[int, dict[int, Any]]) -> Jet:
    """`outer` after a linear change of variables, where `slopes[old][new]` is d old / d new."""
    grad: dict[int, Any] = {}
    hess: dict[tuple[int, int], Any] = {}
    half: dict[tuple[int, int], Any] = {}
    for i, slope in outer.grad.items():
        for a, weight in slopes[i].items():
            _add(grad, a, _times(weight, slope))
    for (i, j), curvature in outer.hess.items():
        for own, other in ((i, j), (j, i))[: 1 + (i != j)]:
            for b, weight in slopes[other].items():
                _add(half, (own, b), _times(weight, curvature))
    for (i, b), curvature in half.items():
        for a, weight in slopes[i].items():
            if a <= b:
                _add(hess, (a, b), _times(weight, curvature))
    return Jet(outer.value, grad, hess)


def dense(jet: Jet, coordinates: list[int]) -> tuple[Array, Array]:
    """A jet's gradient and Hessian in these coordinates, which are in rising order."""
    size = len(coordinates)
    gradient, hessian = np.empty((size, len(jet.value))), np.empty((size, size, len(jet.value)))
    for a, i in enumerate(coordinates):
        gradient[a] = jet.grad.get(i, 0.0)
        for b in range(a, size):
            hessian[a, b] = hessian[b, a] = jet.hess.get((i, coordinates[b]), 0.0)
    return gradient, hessian


def exp(x: Any) -> Any:
    """The exponential, with its argument clipped to a wide range."""
    held = np.minimum(value_of(x), _HIGHEST_EXPONENT)
    out = held if held.ndim else None
    value = np.exp(np.maximum(held, _LOWEST_EXPONENT, out=out), out=out)
    return x.through(value, value, value) if isinstance(x, Jet) else value


def expm1(x: Any) -> Any:
    """exp(x) - 1, with its argument capped."""
    value = np.expm1(np.minimum(value_of(x), _HIGHEST_EXPONENT))
    if not isinstance(x, Jet):
        return value
    slope = value + 1
    return x.through(value, slope, slope)


def square(x: Any) -> Any:
    """x times x."""
    return x.through(x.value * x.value, 2 * x.value, 2.0) if isinstance(x, Jet) else x * x


def reciprocal(x: Any) -> Any:
    """1 / x."""
    value = 1 / value_of(x)
    return x.through(value, -(value**2), 2 * value**3) if isinstance(x, Jet) else value


def softplus(x: Any) -> Any:
    """log(1 + exp(x))."""
    argument = value_of(x)
    small = np.exp(-np.minimum(np.abs(argument), -_LOWEST_EXPONENT))
    value = np.maximum(argument, 0) + np.log1p(small)
    if not isinstance(x, Jet):
        return value
    large = 1 / (1 + small)
    small = small * large
    return x.through(value, np.where(argument > 0, large, small), large * small)


def log_ndtr(x: Any) -> Any:
    """The log of the standard normal distribution function."""
    parts = log_cdf_with_slopes(value_of(x), slopes=isinstance(x, Jet))
    return x.through(*parts) if isinstance(x, Jet) else parts[0]


def log_ndtr_between(low: Any, high: Any) -> Any:
    """The log of the chance that a standard normal lies between two finite limits."""
    a, b = value_of(low), value_of(high)
    # By symmetry the interval is moved to the lower tail, where the difference keeps its digits.
    (upper, *up), (lower, *down) = (
        log_cdf_with_slopes(np.asarray(np.minimum(x, -y)), slopes=isinstance(low, Jet))
        for x, y in ((b, a), (a, b))
    )
    # So far out that the two ends round to one number, the lower end holds none of the chance.
    share = -np.expm1(np.maximum(np.minimum(lower - upper, 1e-12 * upper), _LOWEST_EXPONENT))
    value = upper + np.log(share)
    if not isinstance(low, Jet):
        return value
    # Derivatives come from those of log Phi, since the density's would cancel far out in a tail.
    odds = 1 / share - 1
    rise, fall = up[0] / share, down[0] * odds
    near = up[1] / share - rise * up[0] * odds
    far = -down[1] * odds - fall * down[0] / share
    mirrored = a + b > 0
    first = {0: -np.where(mirrored, rise, fall), 1: np.where(mirrored, fall, rise)}
    second = {
        (0, 0): np.where(mirrored, near, far),
        (0, 1): rise * fall,
        (1, 1): np.where(mirrored, far, near),
    }
    return compose(Jet(value, first, second), [low, high])


def compose(outer: Jet, inner: Sequence[Any]) -> Jet:
    """The chain rule, where variable i of `outer` is the jet `inner[i]`."""
    result = substitute(outer, {i: inner[i].grad for i in outer.grad})
    for i, slope in outer.grad.items():
        for pair, second in inner[i].hess.items():
            _add(result.hess, pair, slope * second)
    return result


def sum_composed(outer: Jet, index: int, inner: Jet, weights: Array | None) -> Jet:
    """`sum_rows` of `outer`, whose variable `index` stands for `inner`.

    Each derivative is summed as it is multiplied out, so no array of rows is built for it.
    """
    shape = outer.value.shape

    def weighted(part: Any) -> Array:
        return np.broadcast_to(part, shape) if weights is None else part * weights

    def total(rows: Array, factor: Any) -> Array:
        if np.ndim(factor) < 2:
            return _times(np.add.reduce(rows), factor)
        return np.einsum("r...,r...->...", rows, factor)

    others = {pair: part for pair, part in outer.hess.items() if index not in pair}
    result = sum_rows(
        Jet(outer.value, {i: part for i, part in outer.grad.items() if i != index}, others), weights
    )
    first, second = weighted(outer.grad[index]), weighted(outer.hess.get((index, index), 0.0))
    crossed = {
        sum(pair) - index: weighted(part)
        for pair, part in outer.hess.items()
        if pair.count(index) == 1
    }
    for i, slope in inner.grad.items():
        _add(result.grad, i, total(first, slope))
        scaled = _times(second, slope)
        for j, other in inner.grad.items():
            if i <= j:
                _add(result.hess, (i, j), total(scaled, other))
        for j, part in crossed.items():
            _add(result.hess, (min(i, j), max(i, j)), total(part, slope) * (1 + (i == j)))
    for pair, curvature in inner.hess.items():
        _add(result.hess, pair, total(first, curvature))
    return result


def ndtr(x: Any) -> Any:
    """The standard normal distribution function."""
    return exp(log_ndtr(x))


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and `b` elsewhere."""
    if not (isinstance(a, Jet) or isinstance(b, Jet)):
        return np.where(condition, a, b)
    a, b = lift(a), lift(b)

    def choose(one: dict[Any, Any], other: dict[Any, Any]) -> dict[Any, Any]:
        return {k: np.where(condition, one.get(k, 0.0), other.get(k, 0.0)) for k in one | other}

    return Jet(
        np.where(condition, a.value, b.value), choose(a.grad, b.grad), choose(a.hess, b.hess)
    )


def _unary(function: Any, derivatives: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
    """A ufunc for jets, given its two derivatives in terms of its argument and its value."""

    def apply(x: Any) -> Any:
        value = function(value_of(x))
        return x.through(value, *derivatives(x.value, value)) if isinstance(x, Jet) else value

    return apply


log = _unary(np.log, lambda x, _: (1 / x, -1 / x / x))


def power(base: Any, exponent: Any) -> Any:
    """A power. Where the base is 0, as it is at a price of 0, the derivatives are taken as 0."""
    zero = value_of(base) == 0
    if np.ndim(zero) == 0 and value_of(base) > 0:
        return exp(log(base) * exponent)
    if isinstance(exponent, Jet):
        return where(zero, 0.0, exp(log(where(zero, 1.0, base)) * exponent))
    value = value_of(base) ** np.asarray(exponent, dtype=float)
    if not isinstance(base, Jet):
        return value
    lower = np.where(zero & (exponent < 2), 1.0, base.value) ** (exponent - 2.0)
    first = np.where(exponent == 1, 1.0, exponent * lower * base.value)
    return base.through(value, first, exponent * (exponent - 1) * lower * ~(zero & (exponent < 2)))


def _compared(ufunc: Any) -> Any:
    return lambda a, b: ufunc(value_of(a), value_of(b))


def _binary(name: str) -> Any:
    return lambda a, b: (
        getattr(a, f"__{name}__")(b)
        if isinstance(a, Jet)
        else (
            getattr(b, f"__r{name}__")(a) if isinstance(b, Jet) else getattr(operator, name)(a, b)
        )
    )


_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
UFUNCS: dict[str, Callable[..., Any]] = {
    "add": _binary("add"),
    "subtract": _binary("sub"),
    "multiply": _binary("mul"),
    "divide": _binary("truediv"),
    "negative": operator.neg,
    "positive": lambda x: x,
    "power": power,
    "float_power": power,
    "square": square,
    "sqrt": lambda x: power(x, 0.5),
    "cbrt": lambda x: power(x, 1 / 3),
    "hypot": lambda a, b: power(square(a) + square(b), 0.5),
    "reciprocal": reciprocal,
    "exp": exp,
    "exp2": lambda x: exp(x * np.log(2)),
    "expm1": expm1,
    "log": log,
    "log2": lambda x: log(x) / np.log(2),
    "log10": lambda x: log(x) / np.log(10),
    "log1p": _unary(np.log1p, lambda x, _: (1 / (1 + x), -1 / (1 + x) ** 2)),
    "logaddexp": lambda a, b: softplus(a - b) + b,
    "expit": lambda x: exp(-softplus(-x)),
    "log_expit": lambda x: -softplus(-x),
    "ndtr": ndtr,
    "log_ndtr": log_ndtr,
    "erf": lambda x: 2 * ndtr(x * np.sqrt(2)) - 1,
    "erfc": lambda x: 2 * ndtr(x * -np.sqrt(2)),
    "sin": _unary(np.sin, lambda x, y: (np.cos(x), -y)),
    "cos": _unary(np.cos, lambda x, y: (-np.sin(x), -y)),
    "arctan": _unary(np.arctan, lambda x, _: (1 / (1 + x * x), -2 * x / (1 + x * x) ** 2)),
    "sinh": _unary(np.sinh, lambda x, y: (np.cosh(x), y)),
    "cosh": _unary(np.cosh, lambda x, y: (np.sinh(x), y)),
    "tanh": _unary(np.tanh, lambda _, y: (1 - y * y, -2 * y * (1 - y * y))),
    "arcsinh": _unary(np.arcsinh, lambda x, _: (1 / np.hypot(1, x), -x / np.hypot(1, x) ** 3)),
    "absolute": _unary(np.abs, lambda x, _: (np.sign(x), 0.0)),
    "maximum": lambda a, b: where(value_of(a) >= value_of(b), a, b),
    "minimum": lambda a, b: where(value_of(a) <= value_of(b), a, b),
    **{ufunc.__name__: _compared(ufunc) for ufunc in _COMPARISONS},
}
"""The ufuncs that take jets, by name. Each also takes plain arrays."""


def _times(a: Any, b: Any) -> Any:
    return b if a is ONE else a if b is ONE else a * b


def _add(parts: dict[Any, Any], key: Any, term: Any) -> None:
    parts[key] = parts[key] + term if key in parts else term
