"""The best of several searches for a maximum."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol


class Outcome(Protocol):
    """The end of one search."""

    @property
    def value(self) -> float:
        """The log-likelihood; minus infinity for a search that failed or was abandoned."""

    @property
    def converged(self) -> bool:
        """Whether the search ended at a maximum."""


@dataclass
class Multistart[T: Outcome]:
    """The searches made so far. Values within `tie` of each other count as the same maximum."""

    tie: float
    outcomes: list[T] = field(default_factory=list)

    def run(self, search: Callable[[Any], T], starts: Iterable[Any]) -> T:
        """Search from each start, and return the best outcome so far.

        `search` and a generator of `starts` may both consult this object as it fills.
        """
        for start in starts:
            self.outcomes.append(search(start))
        return self.best

    @property
    def best(self) -> T:
        """The highest outcome. A tie goes to one that converged, and then to the earliest."""
        return max(self._tied(), key=lambda outcome: outcome.converged)

    @property
    def n_best(self) -> int:
        """How many searches reached the best value."""
        return len(self._tied())

    def _tied(self) -> list[T]:
        highest = max(outcome.value for outcome in self.outcomes)
        return [outcome for outcome in self.outcomes if outcome.value >= highest - self.tie]
