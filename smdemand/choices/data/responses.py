"""What people answered in each task: one choice, a ranking, or a best and a worst."""

from dataclasses import dataclass

import numpy as np

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.data.panel import WORST
from smdemand.core.design import amounts
from smdemand.core.variables import names_in
from smdemand.numerics.arrays import Array, unravel_runs


@dataclass(frozen=True)
class Response:
    """The columns that hold the answers.

    Answers of every kind are read as ranks: 1 for the chosen or best row, 2 and so on below it,
    `WORST` for the worst, and 0 for any other row.
    """

    expression: str
    ranked: bool = False
    worst: str | None = None

    def read(self, sets: ChoiceSets) -> Array:
        """Each row's rank."""
        if self.ranked:
            return _ranks(sets, self.expression)
        ranks = sets.choices(self.expression).astype(int)
        if self.worst is None:
            return ranks
        worst = sets.marks("worst", self.worst)
        sets.at_most_one(worst, f"worst choices in {self.worst!r}")
        if (both := worst & (ranks == 1)).any():
            raise ValueError(
                f"The task with {sets.name_task(int(both.argmax()))} has the same alternative as "
                f"its best and as its worst. Mend it, or set its {self.worst!r} to 0."
            )
        if not worst.any():
            raise ValueError(f"worst={self.worst!r} is 0 on every row. It must mark the worst.")
        return np.where(worst, WORST, ranks)

    def blanks(self, sets: ChoiceSets) -> list[tuple[str, Array]]:
        """Each column of answers, with the rows where it is wrongly blank."""
        frame, text = sets.frame, self.expression
        names = (
            [text] if text in frame else [name for name, _ in names_in("formula", f"{{{text}}}")]
        )
        found = []
        for name in (name for name in [*names, self.worst] if name and name in frame):
            blank = frame[name].isna().to_numpy()
            if self.ranked:
                blank = (np.bincount(sets.task, ~blank) == 0)[sets.task]
            elif name in sets.keys.in_outside:
                blank = blank & ~sets.outside
            found.append((name, blank))
        return found

    def depths(self, sets: ChoiceSets) -> Array:
        """How many alternatives each simulated task ranks: as many as in these data, or all."""
        if not self.ranked:
            return np.ones(len(sets.sizes), dtype=int)
        if self.expression not in sets.variables.source:
            return sets.sizes
        given = np.bincount(sets.task, sets.variables.source[self.expression].notna()).astype(int)
        return np.where(given, given, sets.sizes)

    def columns(self, ranks: Array, known: list[str]) -> dict[str, Array]:
        """The ranks as columns of a table. The answers to an expression go in "chosen"."""
        named = self.expression.isidentifier() or self.expression in known
        values = np.where(ranks > 0, ranks, np.nan) if self.ranked else 1 * (ranks == 1)
        worst = {} if self.worst is None else {self.worst: 1 * (ranks == WORST)}
        return {self.expression if named else "chosen": values} | worst


def places(task: Array, values: Array) -> Array:
    """Each row's place in its task, from 1 for the lowest value. NaN comes last."""
    result = np.empty(len(task), dtype=int)
    # Two plain sorts are several times as fast as lexsort.
    result[np.argsort(values)] = np.arange(len(task))
    result[np.argsort(task * len(task) + result)] = 1 + unravel_runs(np.bincount(task))[1]
    return result


def _ranks(sets: ChoiceSets, expression: str) -> Array:
    values = amounts(expression, sets.frame, sets.variables.context)
    given, ranks = ~np.isnan(values), places(sets.task, values)
    counts, order = np.bincount(sets.task, given), np.lexsort((values, sets.task))
    tied = np.zeros(len(values), dtype=bool)
    tied[order[1:]] = (np.diff(values[order]) == 0) & (np.diff(sets.task[order]) == 0)
    # Where everything is ranked, a gap leaves the order plain. Beside blanks it may mark a worst.
    gap = given & (values != ranks) & (counts < sets.sizes)[sets.task]
    faults = [
        (values == 0, "has a rank of 0. The best is 1, and what is not ranked is blank"),
        ((counts == 0)[sets.task], "has no rank. Drop such tasks"),
        (tied, "has tied ranks. Break the tie, or make the tied ranks and all below them blank"),
        (gap, "has blanks, so its ranks must run 1, 2, 3 with no gap. For a worst, use worst="),
    ]
    for rows, fault in faults:
        if rows.any():
            task = sets.name_task(int(rows.argmax()))
            hint = "" if sets.keys.id or rows is not tied else " If task labels repeat, pass id=."
            raise ValueError(f"In {expression!r}, the task with {task} {fault}.{hint}")
    return ranks * given
