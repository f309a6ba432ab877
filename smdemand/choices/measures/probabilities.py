"""A model's probabilities on any data, averaged over classes and tastes, with their gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.data.panel import Tasks
from smdemand.choices.fitting.mixture import prior_scores
from smdemand.choices.fitting.problem import Problem
from smdemand.choices.measures import averages
from smdemand.choices.measures.averages import Piece
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

LEVELS = ("population", "typical", "subject")


@dataclass(frozen=True)
class Shifts:
    """Amounts added to the constants of some alternatives."""

    alt: str
    labels: list[Any]
    values: Array


class Predictor:
    """A model at one value of `theta`. Gradients are in the shifts, if any, and then `theta`."""

    def __init__(
        self, problem: Problem, theta: Array, level: str, shifts: Shifts | None = None
    ) -> None:
        self.problem, self.shifts = problem, shifts
        self.level = checks.one_of("level", level, LEVELS)
        self.utility, self.theta, self.places = problem.spec.utility, theta, problem.layout.places
        self.n_shifts = len(shifts.labels) if shifts else 0
        if shifts:
            # Like any constant, a shift is multiplied by the scale but not by an income effect.
            scaled = np.arange(len(self.utility.masks)) >= len(problem.spec.incomes)
            self.utility = self.utility.after_constants(np.outer(scaled, np.ones(self.n_shifts)))
            self.theta = np.concatenate([shifts.values, theta])
            common = np.tile(np.arange(self.n_shifts), (len(self.places), 1))
            self.places = np.hstack([common, self.places + self.n_shifts])

    def tasks(self, sets: ChoiceSets) -> Tasks:
        """The data as numbers."""
        tasks = self.problem.spec.tasks(sets, observed=False)
        if self.shifts is None:
            return tasks
        labels = sets.labels(self.shifts.alt).astype(object)
        places = pd.Index(self.shifts.labels, dtype=object).get_indexer(labels)
        dummies = np.equal.outer(places, np.arange(self.n_shifts))
        return replace(tasks, x=np.hstack([dummies, tasks.x]))

    def predict(self, new: Any) -> pd.Series:
        """Each row's probability, in new data or else in the fitted data."""
        sets = self.problem.choice_sets(new)
        return pd.Series(self.rows(sets), index=sets.frame.index, name="probability")

    def rows(self, sets: ChoiceSets) -> Array:
        """Each row's probability."""
        result = np.empty(len(sets.task))

        def keep(rows: Array, values: Array) -> None:
            result[rows] = values[:, 0]

        self.each(keep, sets, self.tasks(sets), gradient=False)
        return result

    def totals(
        self,
        sets: ChoiceSets,
        tasks: Tasks,
        groups: Array,
        gradient: bool,
        money: Array | None = None,
    ) -> Array:
        """The weighted sum of the values of `each`, or of their gradients, in each group."""
        weights = tasks.weights[tasks.task]
        result = np.zeros((groups.max() + 1, 1 + len(self.theta) * gradient))

        def add(rows: Array, values: Array) -> None:
            present, places = np.unique(groups[rows], return_inverse=True)
            summing = sparse.csc_array((weights[rows], places, np.arange(len(rows) + 1)))
            result[present] += summing @ values

        self.each(add, sets, tasks, gradient, money)
        return result[:, 1:] if gradient else result[:, 0]

    def each(
        self,
        use: Callable[[Array, Array], None],
        sets: ChoiceSets,
        tasks: Tasks,
        gradient: bool,
        money: Array | None = None,
    ) -> None:
        """Hand `use` all the rows, a piece at a time, with their probabilities.

        With `gradient`, fewer nodes make the values rough. With `money`, the values are those of
        `averages.surplus`.
        """
        fitted = self._fitted(sets) if self.level == "subject" else None
        by_class = [self._pieces(own, tasks, fitted, gradient, money) for own in self.places]
        with np.errstate(all="ignore"):
            if len(by_class) == 1:
                for piece in by_class[0]:
                    use(*piece)
                return
            shares, slopes = self._class_shares(tasks, fitted, gradient)
            for pieces in zip(*by_class, strict=True):
                rows = pieces[0][0]
                people, mixed = (
                    sets.person[rows],
                    np.zeros((len(rows), 1 + len(self.theta) * gradient)),
                )
                for number, (_, values) in enumerate(pieces):
                    weighted = values * shares[people, number, None]
                    mixed[:, 0] += weighted[:, 0]
                    if gradient:
                        mixed[:, 1 + self.places[number]] += weighted[:, 1:]
                        mixed[:, 1 + self.n_shifts :] += weighted[:, :1] * slopes[number, people]
                use(rows, mixed)

    def _fitted(self, sets: ChoiceSets) -> Array | None:
        """Each person's number in the fitted data, if their own choices tell anything."""
        if not self.problem.spec.has_tastes:
            return None
        found = self.problem.sets.people.get_indexer(sets.people)
        if found.min() < 0:
            raise ValueError(
                f"level='subject' needs people from the fit, and these are new: "
                f"{checks.listing(sets.people[found < 0], 3)}. Use level='population'."
            )
        return found

    def _pieces(
        self, places: Array, tasks: Tasks, fitted: Array | None, gradient: bool, money: Array | None
    ) -> Iterator[Piece]:
        """The values in one class."""
        problem, utility, theta = self.problem, self.utility, self.theta[places]
        if problem.spec.nests:
            yield averages.nested(utility, theta, tasks, gradient, money)
            return
        if fitted is None or not utility.dimension:
            tastes = averages.population(utility, theta, tasks, self.level == "typical", gradient)
        else:
            in_new = np.full(len(problem.sets.person_rows), -1)
            in_new[fitted] = np.arange(len(fitted))
            posteriors = problem.one_class(centred=False).posteriors(theta, gradient)
            tastes = averages.conditional(posteriors, tasks, in_new, gradient)
        for some in tastes:
            if money is None:
                yield averages.probabilities(some, gradient)
            else:
                yield averages.surplus(some, gradient, tasks.x, money)

    def _class_shares(
        self, tasks: Tasks, fitted: Array | None, gradient: bool
    ) -> tuple[Array, Any]:
        """People by classes: their probabilities; and by class, the gradients of their logs."""
        layout, theta = self.problem.layout, self.theta[self.n_shifts :]
        if fitted is None:
            shares = np.exp(layout.log_priors(theta, tasks.members))
            return shares, gradient and prior_scores(layout, theta, tasks.members)
        mixture = self.problem.mixture()
        shares = mixture.posterior(theta)[1][fitted]
        if not gradient:
            return shares, None
        joint = mixture.joint_scores(theta)[:, fitted]
        return shares, joint - np.einsum("nc,cnp->np", shares, joint)
