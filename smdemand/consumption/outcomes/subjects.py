"""The subjects of a regression: each one's outcome, covariates and series in the demand fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.metrics import metric_names
from smdemand.core.design import Design
from smdemand.core.formulas import Expression, quote, sides_of
from smdemand.core.variables import Variables, as_frame, gather, group_codes, group_index
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within, first_rows
from smdemand.report.prose import counted


class Subjects:
    """Those who have every variable of a formula, and a series in the condition `at`."""

    def __init__(
        self, results: MixedResults, formula: str, data: Any, at: Any, scope: Mapping[str, Any]
    ) -> None:
        model, self.formula = results.model, formula
        self.ids = model.spec.blocks[0].groups
        self.labels = group_index(model.variables.frame, self.ids, first_rows(model.units))
        """Every subject of the demand fit."""
        self.notes: list[str] = []
        self.reasons = np.full(len(self.labels), "", dtype=object)
        """Why each is left out, or ""."""
        self._read_formula(metric_names(results, None))
        table, context = self._table(as_frame("data", data), scope)
        rows = _chosen_rows(results, at)
        self.leave_out(rows < 0, f"no series has at={at!r}")
        for name in table.columns.difference(self.metrics, sort=False):
            self.leave_out(table[name].isna().to_numpy(), f"{name} is missing")
        self.units = np.flatnonzero(self.reasons == "")
        self.rows = rows[self.units]
        """For each subject who is kept, a fitted row in the chosen series."""
        self.variables = Variables(table, context, table).take(self.units)
        self.y = self._outcome()

    def leave_out(self, which: Array, reason: str) -> None:
        """Record the reason for those who had none. It refuses to leave out everyone."""
        self.reasons[which & (self.reasons == "")] = reason
        if (self.reasons != "").all():
            why = "; ".join(dict.fromkeys(self.reasons))
            raise ValueError(f"formula={self.formula!r} can be fitted to no subject: {why}.")

    def covariates(self) -> Array:
        """The formula's columns without its metrics, for the subjects who are kept."""
        terms = ["1"]
        for term in self._terms:
            mixed = [factor for factor in term if set(_names(factor)) & set(self.metrics)]
            terms.append(":".join(factor.source for factor in term if factor not in mixed))
            inside = {name for factor in mixed for name in _names(factor)} - set(self.metrics)
            terms += [quote(name) for name in self.variables.frame if name in inside]
        return Design.learn("formula", " + ".join(filter(None, terms)), self.variables)[1]

    def _read_formula(self, known: list[str]) -> None:
        sides = sides_of("formula", self.formula)
        if len(sides) != 2 or [len(term) for term in sides[0] if term] != [1]:
            raise ValueError(
                f"formula={self.formula!r} must have one outcome on its left, as in "
                f"'binges ~ {known[0]} + age'."
            )
        self.outcome, self._terms, self._known = sides[0][-1][0], sides[1], known
        terms = [":".join(factor.source for factor in term) for term in self._terms if term]
        self.right = " + ".join([str(int([] in self._terms)), *terms])
        used = {name for term in self._terms for factor in term for name in _names(factor)}
        self.metrics = [name for name in known if name in used]
        if both := [name for name in _names(self.outcome) if name in known]:
            raise ValueError(
                f"formula={self.formula!r} has the metric {both[0]!r} on its left. To see what "
                "predicts demand, put the covariates in the demand fit and use contrast. If it is "
                "a column of your own, rename it."
            )

    def _table(self, data: pd.DataFrame, scope: Mapping[str, Any]) -> tuple[pd.DataFrame, Any]:
        """A row for each subject of the demand fit, and the formula's context."""
        if levels := [name for name in data.index.names if name in self.ids and name not in data]:
            data = data.reset_index(levels)
        if hidden := [name for name in self.metrics if name in data]:
            self.notes.append(
                f"{checks.listing(hidden)} in the formula is the model's metric, not the column "
                "of the data. Rename a column to use it."
            )
        # Every metric is offered, so that a misspelt one is met with the right suggestion.
        given = gather(
            data.assign(**dict.fromkeys(self._known, 1.0)),
            {"formula": self.formula},
            {"the demand fit": self.ids},
            scope,
        )
        frame = given.table[list(given.frame)]
        found = self.labels.get_indexer(group_index(frame, self.ids, np.arange(len(frame))))
        if (found < 0).all():
            raise ValueError(
                f"data has none of the fit's subjects: its {':'.join(self.ids)} has values such as "
                f"{checks.listing(frame[self.ids[0]][:1])}, and the fit's such as "
                f"{checks.listing(self.labels[:1])}. Give them the same labels and type."
            )
        if (found < 0).any():
            self.notes.append(
                f"The regression leaves out {counted(int((found < 0).sum()), 'row')} of the data "
                f"whose {':'.join(self.ids)} is missing or not in the demand fit."
            )
        by_subject = frame[found >= 0].groupby(found[found >= 0])
        varying = by_subject.nunique() > 1
        if varying.any(axis=None):
            name = varying.any().idxmax()
            raise ValueError(
                f"{name!r} varies within {':'.join(self.ids)} "
                f"{checks.listing(self.labels[[varying[name].idxmax()]])}, but the formula needs "
                "one value for each subject. Pass the rows of one occasion, or a mean for each."
            )
        self.leave_out(~np.isin(np.arange(len(self.labels)), found), "they are not in the data")
        own = by_subject.first()
        # Placing the rows by position keeps whole numbers and flags in their own types.
        table = own.iloc[np.maximum(own.index.get_indexer(pd.RangeIndex(len(self.labels))), 0)]
        return table.set_axis(self.labels.to_flat_index().rename(None)), given.context

    def _outcome(self) -> pd.Series:
        frame = self.variables.frame
        design, y = Design.learn("formula", f"0 + {self.outcome.source}", self.variables)
        if design.levels or y.shape[1] != 1:
            level = checks.listing(next(iter(design.levels.values()), [1])[-1:])
            raise ValueError(
                f"The outcome {self.outcome.text!r} must be a number. Make it one, or compare it "
                f'with a value, as in "I({self.outcome.source} == {level}) ~ ...".'
            )
        return pd.Series(y[:, 0], frame.index, name=self.outcome.text)


def _names(factor: Expression) -> tuple[str, ...]:
    return (*factor.quoted, *factor.values)


def _chosen_rows(results: MixedResults, at: Any) -> Array:
    """For each subject, a fitted row on the one curve that `at` picks; -1 if there is none."""
    if not isinstance(at, Mapping | None):
        raise TypeError(f"at must be a dict such as {{'visit': 1}}, not {at!r:.60}.")
    model = results.model
    table, chosen = model.variables.table, np.ones(len(model.units), dtype=bool)
    for name, value in (at or {}).items():
        if name not in table.columns:
            raise ValueError(
                f"at names {name!r}, which is not a column of the fitted data. "
                f"{checks.suggestion(name, table.columns)}"
            )
        if pd.api.types.is_list_like(value):
            raise TypeError(f"at[{name!r}] must be one value, not {value!r:.60}. Fit one for each.")
        if not (own := table[name].isin([value]).to_numpy()).any():
            raise ValueError(
                f"at[{name!r}] is {value!r}, which no fitted series has. "
                f"Choose from {checks.listing(table[name].drop_duplicates())}."
            )
        chosen &= own
    rows, found = np.flatnonzero(chosen), np.full(model.units.max() + 1, -1)
    found[model.units[rows[::-1]]] = rows[::-1]
    if len(rows):
        subjects = pd.factorize(model.units[rows])[0]
        for name in Covariates(model).subject_keys([]):
            if not constant_within(group_codes(table, [name])[rows], subjects):
                raise ValueError(
                    f"A subject has several curves, which differ in {name!r}. Name the one to use, "
                    f"as in at={{{name!r}: {checks.listing(table[name].iloc[rows[:1]])}}}."
                )
    return found
