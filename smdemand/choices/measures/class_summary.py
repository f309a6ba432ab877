"""The sizes of the latent classes, how well they part people, and who is in them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from smdemand.choices.fitting.mixture import prior_scores
from smdemand.choices.fitting.problem import Problem
from smdemand.choices.measures.posteriors import class_probabilities
from smdemand.core.schema import Schema
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_MOST_LEVELS = 50


@dataclass(frozen=True)
class ClassSummary:
    """Totals over the people, which remain when the data are removed."""

    theta: Array
    shares: Array
    log_slopes: Array
    """The gradient of each share's logarithm."""
    entropy: float
    """1 if everyone's class is certain, and 0 if all classes are equally likely for everyone."""

    @classmethod
    def of(cls, problem: Problem, theta: Array) -> ClassSummary:
        """The summary of a model at `theta`."""
        layout = problem.layout
        if not problem.spec.classes:
            return cls(theta, np.ones(1), np.zeros((1, len(theta))), np.nan)
        tasks = problem.tasks
        weights = tasks.weights[tasks.first_task] / tasks.weights[tasks.first_task].sum()
        parts = weights[:, None] * np.exp(layout.log_priors(theta, tasks.members))
        shares = np.maximum(parts.sum(axis=0), 1e-300)
        slopes = np.einsum("nc,cnp->cp", parts / shares, prior_scores(layout, theta, tasks.members))
        doubt = weights @ special.entr(class_probabilities(problem, theta)).sum(axis=1)
        return cls(theta, shares, slopes, float(1 - doubt / np.log(layout.n_classes)))

    def shares_at(self, theta: Array) -> Array:
        """The shares near the estimates. Their log-odds are taken as linear in `theta`."""
        sizes = self.shares * np.exp(self.log_slopes @ (theta - self.theta))
        return sizes / sizes.sum()


CLASS_SUMMARY_SCHEMA = Schema(ClassSummary, "theta shares log_slopes entropy")


def profiles(problem: Problem, probabilities: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The mean of each number, and the share with each label, in each class."""
    sets, tasks = problem.sets.including("variables", names), problem.tasks
    people = sets.once("variables", names, "person", blanks=True).frame
    weights = probabilities.to_numpy() * tasks.weights[tasks.first_task, None]
    rows = {"share": weights.sum(axis=0) / weights.sum()}
    for name, column in people.items():
        given, columns = column.notna().to_numpy(), {name: column}
        if not pd.api.types.is_numeric_dtype(column):
            levels = pd.factorize(column, sort=True)[1]
            checks.count(f"The number of levels of {name!r}", len(levels), most=_MOST_LEVELS)
            columns = {f"{name}[{level}]": column == level for level in levels}
        for label, values in columns.items():
            rows[label] = (
                values[given].to_numpy(float) @ weights[given] / weights[given].sum(axis=0)
            )
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name="variable"), probabilities.columns)
