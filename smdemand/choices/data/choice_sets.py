"""Long data as choice sets: each row's task and person, and values that count once for either."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.design import amounts
from smdemand.core.variables import Variables, clean_column, group_codes, group_index, names_in
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows

MOST_LABELS = 50  # A column with more labels names single products, not kinds of alternative.


@dataclass(frozen=True)
class Lacking:
    """Attributes that some alternatives never have. They add nothing to those ones' utility."""

    alt: str
    """The column that names the alternatives."""
    labels: dict[str, list[Any]]
    """For each such attribute, the alternatives in which it is always blank."""


@dataclass(frozen=True)
class Keys:
    """The columns and expressions that give the data their structure."""

    task: list[str]
    id: str | None
    outside: str | None
    weights: str | None
    lacking: Lacking | None = None

    @property
    def of_task(self) -> list[str]:
        """The columns that name a task."""
        return list(dict.fromkeys([self.id, *self.task] if self.id else self.task))

    @property
    def of_person(self) -> list[str]:
        """The columns that name a person. Without `id`, each task is another person's."""
        return [self.id] if self.id else self.task

    @property
    def in_outside(self) -> list[str]:
        """The names in the opt-out's condition."""
        return [name for name, _ in names_in("outside", f"{{{self.outside or 0}}}")]


class ChoiceSets:
    """Rows grouped into tasks and people, both numbered from 0 in sorted order."""

    def __init__(self, variables: Variables, keys: Keys) -> None:
        self.variables, self.frame, self.keys = variables, variables.frame, keys
        for name in keys.of_task:
            blank = self.frame[name].isna().to_numpy()
            if blank.any():
                raise ValueError(
                    f"{name!r} is blank at row {checks.listing(self.frame.index[blank][:1])}, so "
                    "that row is in no task. Fill it, or drop the row."
                )
        self.task = group_codes(self.frame, keys.of_task)
        self.person = group_codes(self.frame, keys.of_person) if keys.id else self.task
        self.task_rows, self.person_rows = first_rows(self.task), first_rows(self.person)
        self.sizes = np.bincount(self.task)
        self.outside = np.zeros(len(self.frame), dtype=bool)
        if keys.outside:
            self.outside = self.marks("outside", f"({keys.outside})")
            self.at_most_one(self.outside, f"opt-outs ({keys.outside})")

    @property
    def people(self) -> pd.Index:
        """Each person's label."""
        return group_index(self.frame, self.keys.of_person, self.person_rows)

    def assign(self, columns: Mapping[str, Any]) -> ChoiceSets:
        """The same sets with other values in some columns, which must not be keys."""
        other = copy.copy(self)
        other.frame = self.frame.assign(**columns)
        other.variables = replace(self.variables, frame=other.frame)
        return other

    def including(self, argument: str, names: Iterable[str]) -> ChoiceSets:
        """The same sets with further columns of the caller's data."""
        source = self.variables.source
        more = [checks.one_of(argument, n, source.columns) for n in names if n not in self.frame]
        return self.assign({name: clean_column(name, source[name]).array for name in more})

    def labels(self, name: str) -> pd.Series:
        """The column that names the alternatives. An opt-out with no name is "outside"."""
        sets = self.including("alt", [name])
        sets.require([name])
        column = sets.frame[name].reset_index(drop=True)
        return column.astype(object).where(column.notna(), "outside") if column.hasnans else column

    def name_task(self, row: int) -> str:
        """A row's task, for a message."""
        return self._name(row, self.keys.of_task)

    def _name(self, row: int, columns: list[str]) -> str:
        return ", ".join(f"{c}={checks.listing(self.frame[c].iloc[[row]])}" for c in columns)

    def marks(self, argument: str, expression: str) -> Array:
        """The rows where a 0/1 expression is 1."""
        values = amounts(expression, self.frame, self.variables.context)
        odd = (values != 0) & (values != 1)
        if odd.any():
            row = int(odd.argmax())
            blank = argument != "outside" and bool(np.isnan(values[row]))
            raise ValueError(
                f"{expression!r} in {argument} must be 0 or 1 (or False or True), but is "
                f"{values[row]:g} in the task with {self.name_task(row)}. If it names an "
                "alternative, write a comparison such as I(choice == alt). For ranks, pass "
                "ranked=True." + " To leave out unanswered tasks, pass missing='drop'." * blank
            )
        return np.asarray(values == 1)

    def at_most_one(self, marks: Array, what: str) -> Array:
        """Each task's number of marks, which must be 0 or 1."""
        counts = np.bincount(self.task, marks).astype(int)
        if counts.max() > 1:
            hint = "" if self.keys.id else " If task labels repeat across people, pass id=."
            raise ValueError(
                f"The task with {self.name_task(self.task_rows[(counts > 1).argmax()])} has "
                f"{counts[counts > 1][0]} {what}, but can have only one. Mend or drop it.{hint}"
            )
        return counts

    def choices(self, expression: str) -> Array:
        """Which rows were chosen: exactly one in each task."""
        chosen = self.marks("formula", expression)
        none = self.at_most_one(chosen, f"choices in {expression!r}") == 0
        if none.any():
            raise ValueError(
                f"The task with {self.name_task(self.task_rows[none.argmax()])} has no choice in "
                f"{expression!r} ({none.sum():,} of {len(none):,} tasks have none). Drop such "
                "tasks, or give them a row for the opt-out and name it with outside=."
            )
        return chosen

    def with_lacking(self, alt: str, names: Iterable[str]) -> ChoiceSets:
        """The same sets, knowing in which alternatives each of these columns is always blank."""
        codes, labels = pd.factorize(self.labels(alt)[~self.outside], sort=True)
        found = {}
        for name in names if len(labels) <= MOST_LABELS else ():
            given = np.bincount(codes, self.frame[name].notna()[~self.outside])
            # One blank row is no sign that its alternative never has the attribute.
            never = (given == 0) & (np.bincount(codes) > 1)
            if never.any() and given.any():
                found[name] = labels[never].tolist()
        other = copy.copy(self)
        other.keys = replace(self.keys, lacking=Lacking(alt, found) if found else None)
        return other

    @property
    def partial(self) -> dict[str, list[Any]]:
        """The attributes that only some alternatives have, each with those that lack it."""
        return self.keys.lacking.labels if self.keys.lacking else {}

    def blanks(self, name: str) -> Array:
        """The rows where a column is blank, but for opt-outs and alternatives that lack it."""
        blank = self.frame[name].isna().to_numpy() & ~self.outside
        if self.keys.lacking and name in self.partial and blank.any():
            blank &= ~self.labels(self.keys.lacking.alt).isin(self.partial[name]).to_numpy()
        return blank

    def require(self, names: Iterable[str]) -> None:
        """Refuse any `blanks` in these columns."""
        for name in names:
            if (blank := self.blanks(name)).any():
                raise ValueError(
                    f"{name!r} is blank in the task with {self.name_task(int(blank.argmax()))}. "
                    "Leaving out one alternative would change the task: fill the value, drop the "
                    "whole task (as missing='drop' does in a fit), or name an opt-out with "
                    "outside=. (pandas reads a level called 'None' as blank unless it is given "
                    "keep_default_na=False.)"
                )

    def _compare_within(self, name: str, groups: Array) -> tuple[Array, Array]:
        """One row of each group, not blank if possible, and a mask of rows that differ from it."""
        column = self.frame[name]
        if pd.api.types.is_numeric_dtype(column):
            values, given = column.to_numpy(), column.notna().to_numpy()
        else:
            values = pd.factorize(column)[0]
            given = values >= 0
        rows = self.task_rows if groups is self.task else self.person_rows
        if not given.all():
            rows, filled = rows.copy(), np.flatnonzero(given)
            rows[groups[filled]] = filled
        return rows, given & (values != values[rows][groups])

    def varies(self, name: str, groups: Array) -> bool:
        """Whether a column has two values in some group."""
        return bool(self._compare_within(name, groups)[1].any())

    def varies_in_tasks(self, name: str) -> bool:
        """Whether a column tells the alternatives of some task apart."""
        if name in self.partial or self.varies(name, self.task):
            return True
        # With one product and an opt-out, an attribute shows only by being blank on the opt-out.
        return bool(self.sizes.max() == 2 and self.frame[name].isna().any())

    def once(
        self, argument: str, names: Iterable[str], per: str, blanks: bool = False
    ) -> Variables:
        """Columns with one row per "task" or "person". A value need stand on only one row."""
        groups = self.task if per == "task" else self.person
        keys = self.keys.of_task if per == "task" else self.keys.of_person
        columns = {}
        for name in (name for name in names if name in self.frame.columns):
            rows, differing = self._compare_within(name, groups)
            if differing.any():
                raise ValueError(
                    f"{name!r} in {argument} varies within the {per} with "
                    f"{self._name(int(differing.argmax()), keys)}. It needs one value per {per}."
                )
            columns[name] = self.frame[name].iloc[rows].reset_index(drop=True)
            if not blanks and columns[name].hasnans:
                raise ValueError(
                    f"{name!r} in {argument} is blank for the {per} with "
                    f"{self._name(rows[columns[name].isna().argmax()], keys)}. Fill it, or drop "
                    f"that {per}."
                )
        index = self.frame.index[self.task_rows if per == "task" else self.person_rows]
        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index))).set_axis(index)
        return Variables(frame, self.variables.context, frame).take(np.arange(len(frame)))

    def centred(self, matrix: Array) -> Array:
        """A matrix less its mean in each task. What is constant in a task is exactly zero."""
        result = np.array(matrix, order="F")
        for column in result.T:
            column -= column[self.task_rows][self.task]
            column -= (np.bincount(self.task, column) / self.sizes)[self.task]
        return result
