"""The interface between a model's likelihood and the code that maximises it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Evaluation:
    """A log-likelihood by subject, with derivatives if they were asked for."""

    values: Array
    scores: Array | None = None
    """Subjects by parameters."""
    hessian: Array | None = None
    unit_hessians: Callable[[], Array] | None = None
    """Gives each subject's share of the Hessian, if the likelihood can."""

    @property
    def value(self) -> float:
        """The total."""
        return float(self.values.sum())

    def derivatives(self) -> tuple[Array, Array]:
        """The scores and the Hessian, which must be there."""
        assert self.scores is not None
        assert self.hessian is not None
        return self.scores, self.hessian

    def moved(self, step: Array) -> Evaluation:
        """The evaluation a very short step away, with the second-order terms shared out evenly."""
        scores, hessian = self.derivatives()
        change = hessian @ step / len(scores)
        values = self.values + (scores + change / 2) @ step
        return replace(self, values=values, scores=scores + change)

    def is_finite(self) -> bool:
        """Whether every number is finite."""
        parts = (self.values, self.scores, self.hessian)
        return all(np.isfinite(part).all() for part in parts if part is not None)


class Likelihood(ABC):
    """A log-likelihood that is a sum over independent subjects, as a function of `theta`."""

    @abstractmethod
    def __call__(
        self, theta: Array, *, derivatives: bool = True, weights: Array | None = None
    ) -> Evaluation:
        """Each subject's value and scores, and the total Hessian.

        `weights`, which are zero or positive, multiply each subject's share of all three.
        """

    def accept(self) -> None:  # noqa: B027 (most likelihoods remember nothing)
        """Called when a search moves to the point that was last evaluated."""
