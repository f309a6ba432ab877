"""Choices and indicators drawn from a model."""

from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.data.panel import WORST, Tasks
from smdemand.choices.data.responses import places
from smdemand.choices.fitting.nested import Nested, Tree
from smdemand.choices.specification.layout import ChoiceLayout
from smdemand.numerics.arrays import Array


class ChoiceSimulator:
    """A model on some choice sets, prepared once so that each study costs only its random draws."""

    def __init__(self, layout: ChoiceLayout, theta: Array, sets: ChoiceSets) -> None:
        self.layout, self.spec, self.theta, self.sets = layout, layout.spec, theta, sets
        self.tasks: Tasks = self.spec.tasks(sets, observed=False)
        self.depths = self.spec.response.depths(sets)[sets.task]

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        """New people's answers, as columns."""
        spec, sets = self.spec, self.sets
        values, nodes = self._utilities(rng)
        ranks = places(sets.task, -values - rng.gumbel(size=len(values)))
        ranks *= ranks <= self.depths
        if spec.response.worst:
            # The worst has errors of its own, as its logit on negated utilities assumes.
            rest = np.where(ranks, np.nan, values - rng.gumbel(size=len(values)))
            ranks[(places(sets.task, rest) == 1) & (ranks == 0)] = WORST
        columns: dict[str, Any] = spec.response.columns(ranks, list(sets.variables.source))
        for indicator, own in zip(spec.indicators, self.layout.one.slots, strict=True):
            latent = nodes[:, len(spec.random) + indicator.latent]
            answers = indicator.simulate(self.theta[own], latent, rng)[sets.person]
            labelled = answers.dtype.kind in "OU"
            columns[indicator.name] = (
                pd.Categorical(answers, indicator.levels, True) if labelled else answers
            )
        return columns

    def table(self, rng: np.random.Generator) -> pd.DataFrame:
        """The data with new people's answers."""
        return self.sets.variables.source.assign(**self.draw(rng))

    def _utilities(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each row's utility but for its Gumbel error, and each person's unobserved values."""
        utility, tasks, layout = self.spec.utility, self.tasks, self.layout
        first = self.theta[layout.places[0]]
        nodes = utility.node_means(first, tasks.covariates)
        nodes += rng.standard_normal(nodes.shape)
        if self.spec.nests:
            # The highest log probability plus a Gumbel error is a draw with those probabilities.
            return Nested(utility, Tree(tasks), first).log_probability, nodes
        classes = np.zeros(len(nodes), dtype=np.intp)
        if self.spec.classes:
            logs = layout.log_priors(self.theta, tasks.members)
            classes = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        tastes = np.empty((len(nodes), tasks.x.shape[1]))
        for number, own in enumerate(self.theta[layout.places]):
            tastes[classes == number] = utility.tastes(own, nodes[classes == number].T[None])[0].T
        tastes = tastes[tasks.person] * utility.multipliers(first, tasks.logs)
        return np.einsum("ik,ik->i", tasks.x, tastes[tasks.task]), nodes
