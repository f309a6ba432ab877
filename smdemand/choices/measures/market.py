"""The rows of a scenario, grouped into the subgroups and alternatives of a forecast."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.data.panel import Tasks
from smdemand.choices.measures.probabilities import Predictor
from smdemand.core.variables import group_codes
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows

By = str | Sequence[str] | None
MOST_ALTERNATIVES = 500


class Market:
    """Rows grouped by subgroup and alternative."""

    def __init__(self, sets: ChoiceSets, alt: str | None, by: By) -> None:
        by = list(dict.fromkeys(checks.names("by", by)))
        self.sets = sets.including("by", by)
        naming = [name for name in by if name == alt or self.sets.varies_in_tasks(name)]
        self.subgroups = [name for name in by if name not in naming]
        if not naming and alt is None:
            raise ValueError("Name the column that labels the alternatives, with alt= or in by=.")
        self.naming = naming or [str(alt)]
        self.sets = self.sets.including("alt", self.naming)
        by_task = self.sets.once("by", self.subgroups, "task", blanks=True).frame
        frame = by_task.iloc[sets.task].reset_index(drop=True)
        frame = frame.assign(**{name: self.sets.labels(name) for name in self.naming})
        self.groups = group_codes(frame, frame.columns)
        rows = first_rows(self.groups)
        self.labels = frame.iloc[rows].reset_index(drop=True)
        self._task_subgroups = group_codes(by_task, self.subgroups)
        self._subgroups = self._task_subgroups[sets.task[rows]]

    def shares(self, predictor: Predictor, tasks: Tasks, gradient: bool) -> Array:
        """The groups' shares, or else their gradients."""
        sizes = np.bincount(self._task_subgroups, tasks.weights)[self._subgroups]
        return (predictor.totals(self.sets, tasks, self.groups, gradient).T / sizes).T

    def forecast(self, predictor: Predictor, sets: ChoiceSets | None = None) -> tuple[Array, Array]:
        """The shares and their gradients, in this market or one with other attributes."""
        tasks = predictor.tasks(sets or self.sets)
        return self.shares(predictor, tasks, False), self.shares(predictor, tasks, True)


def subgroups(sets: ChoiceSets, by: By) -> tuple[Array, pd.DataFrame]:
    """Each task's subgroup, and the subgroups' labels."""
    names = list(dict.fromkeys(checks.names("by", by)))
    frame = sets.including("by", names).once("by", names, "task", blanks=True).frame
    codes = group_codes(frame, names)
    return codes, frame.iloc[first_rows(codes)].reset_index(drop=True)
