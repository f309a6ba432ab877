"""What a person's own choices say of their tastes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.fitting.problem import Problem
from smdemand.numerics.arrays import Array


def posterior_moments(
    problem: Problem, theta: Array, function: Callable[[int, Array, Array], Array]
) -> tuple[Array, Array]:
    """People's probabilities of the classes; and some values' means and mean squares in each.

    `function(number, people, nodes)` gives people by values by nodes, in the class of that number.
    The moments are 2 by classes by people by values.
    """
    everyone, found = np.arange(len(problem.sets.person_rows)), []
    with np.errstate(all="ignore"):
        for number, own in enumerate(theta[problem.layout.places]):
            blocks: Any = [(everyone, np.zeros((len(everyone), 0, 1)), np.ones((len(everyone), 1)))]
            if problem.spec.utility.dimension:
                posteriors = problem.one_class(centred=False).posteriors(own)
                blocks = ((each.people, each.nodes, each.weights) for each in posteriors)
            people, parts = [], []
            for some, nodes, weights in blocks:
                values = np.where(weights[:, None] > 0, function(number, some, nodes), 0.0)
                parts.append(np.array([values, values**2]) @ weights[:, :, None])
                people.append(some)
            found.append(
                np.concatenate(parts, axis=1)[..., 0][:, np.argsort(np.concatenate(people))]
            )
        return class_probabilities(problem, theta), np.stack(found, axis=1)


def class_probabilities(problem: Problem, theta: Array) -> Array:
    """People by classes, given each person's choices."""
    if not problem.spec.classes:
        return np.ones((len(problem.sets.person_rows), 1))
    return problem.mixture().posterior(theta)[1]


def conditionals(problem: Problem, theta: Array) -> pd.DataFrame:
    """See `ChoiceResults.conditionals`."""
    spec, layout = problem.spec, problem.layout
    if not spec.has_tastes:
        raise ValueError("conditionals needs a model with random=, latent= or classes=.")
    utility, by_class = spec.utility.in_money, theta[layout.places]
    differing = np.flatnonzero((layout.places[0] != layout.places[-1])[: len(spec.column_sds)])
    varying = [*spec.random, *(j for j in differing.tolist() if j not in spec.random)]
    units = layout.one.column_units(layout.one.usual_scale(by_class[0]))[varying, None]

    def values(number: int, people: Array, nodes: Array) -> Array:
        tastes = utility.tastes(by_class[number], nodes)[:, varying] / units
        return np.concatenate([tastes, nodes[:, len(spec.random) :]], axis=1)

    shares, moments = posterior_moments(problem, theta, values)
    mean, square = np.einsum("nc,kcnv->knv", shares, moments)
    names = [spec.coding.names[j] for j in varying] + spec.coding.latent
    table = np.hstack([mean, np.sqrt(np.maximum(square - mean**2, 0))])
    return pd.DataFrame(table, problem.sets.people, names + [f"sd_{name}" for name in names])
