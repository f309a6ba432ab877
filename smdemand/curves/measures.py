"""A measure of many curves at once, with the reason wherever a curve does not have it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Measure:
    """One measure of each curve."""

    value: Array
    reason: Array
    """Why the value is NaN; "" where it is not, or where a parameter was NaN to begin with."""

    @classmethod
    def unless(cls, value: Array, *cases: tuple[Any, str]) -> Measure:
        """The value, but NaN where a case holds. The first case that holds gives the reason."""
        which = np.zeros(np.shape(value), dtype=np.intp)
        for number, (holds, _) in reversed(list(enumerate(cases, 1))):
            which = np.where(holds, number, which)
        reasons = np.array(["", *(reason for _, reason in cases)], dtype=object)
        return cls(np.where(which, np.nan, value), np.asarray(reasons[which], dtype=object))

    def replaced(self, where: Array, value: Any, reason: str) -> Measure:
        """With another value, and the reason for it, for some curves."""
        return Measure(np.where(where, value, self.value), np.where(where, reason, self.reason))
