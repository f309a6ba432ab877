"""log Phi and its derivatives on large arrays.

SciPy's `log_ndtr` is scalar code and would be most of a censored fit's time. A cubic table of it
is four times faster, and within 1e-11 in value and 1e-8 in slope.
"""

from functools import cache

import numpy as np
from scipy import special

from smdemand.numerics.arrays import Array

_LOW, _HIGH, _PER_UNIT = -40.0, 9.0, 128.0  # The table's range, and its intervals per unit of z.


def _exact(z: Array) -> tuple[Array, Array]:
    return special.log_ndtr(z), np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))


@cache
def _table() -> Array:
    """Cubic Hermite coefficients for each interval, and zeros for everything above the last."""
    value, slope = _exact(np.linspace(_LOW, _HIGH, int((_HIGH - _LOW) * _PER_UNIT) + 1))
    left, right, rise = slope[:-1] / _PER_UNIT, slope[1:] / _PER_UNIT, np.diff(value)
    cubic = [value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]
    return np.pad(cubic, [(0, 0), (0, 1)])


def log_cdf_with_slopes(z: Array, *, slopes: bool) -> tuple[Array, ...]:
    """log Phi(z), then its first and second derivatives if `slopes` is true."""
    within = np.fmax(np.minimum(z, _HIGH), _LOW)
    fraction = (within - _LOW) * _PER_UNIT
    interval = fraction.astype(np.intp)
    fraction -= interval
    value, linear, quadratic, cubic = (row.take(interval) for row in _table())
    cubic *= fraction
    quadratic += cubic
    linear += quadratic * fraction
    value += linear * fraction
    far = None if z.min(initial=0.0) >= _LOW else ~(z >= _LOW)
    if far is not None:
        value[far], far_slope = _exact(z[far])
    if not slopes:
        return (value,)
    first = quadratic
    first += cubic
    first *= fraction
    first += linear
    first *= _PER_UNIT
    second = -(within + first) * first
    if far is not None:
        first[far], second[far] = far_slope, z[far] ** -2.0 - 1
    return value, first, second
