"""Tasks as numbers, and as padded arrays of utility differences for groups of similar people."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from smdemand.numerics.arrays import Array, rows_of, run_starts

WORST = -1  # The rank that marks the worst alternative of a best-worst task.
_MOST_STAGE_ROWS = 50_000_000
# The most rows in a panel. Where each row has many nodes, panels are this many times smaller, so
# that there is work for several threads.
_PANEL_ROWS, _MANY_NODES_DIVISOR = 32_768, 8
_SIMILAR = 1.25  # People share a panel if their counts of tasks and alternatives are in this ratio.


@dataclass(frozen=True)
class Tasks:
    """Choice data with every column scaled to be of order one. A person's tasks are consecutive."""

    x: Array
    """Rows by utility columns."""
    task: Array
    """Each row's task."""
    base: Array
    """The row of each task that the others are measured from: the chosen one, if it is known."""
    person: Array
    """Each task's person."""
    logs: Array
    """Tasks by multipliers: what each exponent multiplies."""
    covariates: Array
    """People by structural columns."""
    answers: Array
    """People by indicators."""
    weights: Array
    """One for each task."""
    members: Array
    """People by the columns that predict their class. The first is 1."""
    nests: Array | None = None
    """Each row's nest, or -1."""
    ranks: Array | None = None
    """Each row's rank, where tasks hold more than one choice. See `Response`."""
    _panels: dict[int, list[Panel]] = field(default_factory=dict, init=False)

    def answered(self, ranks: Array, answers: Array) -> Tasks:
        """The same tasks with these ranks, and these answers to the indicators."""
        base, best = np.empty_like(self.base), np.flatnonzero(ranks == 1)
        base[self.task[best]] = best
        several = np.count_nonzero(ranks) > len(best)
        return replace(self, base=base, answers=answers, ranks=ranks if several else None)

    @cached_property
    def picks(self) -> Array:
        """The rows that were picked, by task. The last row left in a task is no pick."""
        if self.ranks is None:
            return self.base
        turns = np.where(self.ranks == WORST, 2, self.ranks)
        rows = np.flatnonzero((turns == 1) | ((turns > 0) & (turns <= self.n_others[self.task])))
        return rows[np.lexsort((turns[rows], self.task[rows]))]

    @property
    def stages(self) -> Tasks:
        """Each pick as a task of its own, among the rows not yet picked.

        The worst is the choice of the highest negated utility.
        """
        return self if self.ranks is None else self._exploded

    @cached_property
    def _exploded(self) -> Tasks:
        assert self.ranks is not None
        picks, task = self.picks, self.task[self.picks]
        if (size := int((self.n_others + 1)[task].sum())) > _MOST_STAGE_ROWS:
            raise ValueError(
                f"The rankings make {size:,} rows of single choices; the limit is "
                f"{_MOST_STAGE_ROWS:,}. Keep only the top ranks, and make the others blank."
            )
        worst = self.ranks[picks] == WORST
        rows, stage = rows_of(self.task, task)
        turn = np.where(worst, 2, self.ranks[picks])[stage]
        left = (self.ranks[rows] <= 0) | (self.ranks[rows] >= turn)
        rows, stage = rows[left], stage[left]
        return replace(
            self,
            x=self.x[rows] * np.where(worst, -1.0, 1.0)[stage, None],
            task=stage,
            base=np.flatnonzero(rows == picks[stage]),
            person=self.person[task],
            logs=self.logs[task],
            weights=self.weights[task],
            ranks=None,
        )

    @cached_property
    def n_others(self) -> Array:
        """Each task's number of alternatives besides its base."""
        return np.bincount(self.task) - 1

    @cached_property
    def others(self) -> Array:
        """The rows that are no task's base, by task."""
        rows = np.delete(np.arange(len(self.task)), self.base)
        return rows[np.argsort(self.task[rows], kind="stable")]

    @cached_property
    def n_tasks(self) -> Array:
        """Each person's number of tasks."""
        return np.bincount(self.person)

    @cached_property
    def first_task(self) -> Array:
        """Each person's first task."""
        return run_starts(self.n_tasks)

    @cached_property
    def first_other(self) -> Array:
        """Where each task begins in `others`."""
        return run_starts(self.n_others)

    def panels(self, dimension: int) -> list[Panel]:
        """Everyone, in groups that need little padding. The groups depend on the data alone.

        With no dimension to integrate over, each task counts as a person of its own.
        """
        if dimension not in self._panels:
            nothing, each = np.zeros((len(self.base), 0)), np.arange(len(self.base))
            apart = replace(self, person=each, covariates=nothing, answers=nothing)
            self._panels[dimension] = (self if dimension else apart)._grouped(dimension)
        return self._panels[dimension]

    def _grouped(self, dimension: int) -> list[Panel]:
        widths = np.maximum(np.maximum.reduceat(self.n_others, self.first_task), 1)
        length, width = (np.ceil(np.log(n) / np.log(_SIMILAR)) for n in (self.n_tasks, widths))
        shapes = np.unique(length * 1000 + width, return_inverse=True)[1]
        panels, most = [], _PANEL_ROWS // (_MANY_NODES_DIVISOR if dimension > 1 else 1)
        for shape in range(shapes.max() + 1):
            people = np.flatnonzero(shapes == shape)
            rows = len(people) * self.n_tasks[people].max() * widths[people].max()
            parts = min(-(-rows // most), len(people))
            panels += [Panel(self, some) for some in np.array_split(people, parts)]
        return panels


class Panel:
    """Some people's tasks. Arrays run over people, alternatives, tasks, and then columns."""

    def __init__(self, data: Tasks, people: Array) -> None:
        self.people = people
        turns = np.arange(data.n_tasks[people].max())
        self.real_tasks = turns < data.n_tasks[people, None]
        tasks = data.first_task[people, None] + turns * self.real_tasks
        n_others = (data.n_others[tasks] * self.real_tasks)[:, None]
        places = np.arange(max(n_others.max(), 1))[:, None]
        self.real = places < n_others
        self.base = data.base[tasks]
        self.rows = np.broadcast_to(self.base[:, None], self.real.shape).copy()
        self.rows[self.real] = data.others[(data.first_other[tasks][:, None] + places)[self.real]]
        self.x = data.x[self.rows] - data.x[self.base][:, None]
        self.logs = data.logs[tasks][:, None]
        self.covariates, self.answers = data.covariates[people], data.answers[people]
        self.weights = data.weights[tasks[:, 0]]
