"""Changes in one attribute of a product, as changes in the utility's columns.

They come from the formula itself, by changing a reference product for a reference person. So they
are right for interactions, shared coefficients and transformed variables.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.fitting.problem import Problem
from smdemand.choices.specification.alternatives import Alternative
from smdemand.choices.specification.reference_values import VariableSummary
from smdemand.choices.specification.structure import Specification
from smdemand.core.variables import Variables, names_in
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_MOST_POINTS = 10_000
_STEP = 1e-4  # A quantity's slope is taken over this share of its SD.


@dataclass(frozen=True)
class Setting:
    """Where a change is made: in the reference product, or with some values of its own."""

    values: Mapping[str, Any]
    whose: str = ""
    """The alternatives whose means stand among `values`."""
    alternative: Alternative | None = None
    """The one alternative that the change holds for, if it differs between them."""


class Contrasts:
    """A reference product, for each point of a grid or for each person in the fit."""

    def __init__(self, problem: Problem, at: Any, *, each_person: bool = False) -> None:
        spec = self.spec = problem.spec
        self.context, self.alternatives = problem.context, problem.alternatives
        self.summaries, self.grid = dict(spec.summaries), _grid(at, spec)
        reference, self.each_person = self._reference(), each_person
        self.own: dict[str, Any] = {}
        if each_person:
            if len(self.grid) > 1 or set(self.grid) & set(spec.coding.latent):
                raise ValueError(
                    "With level='subject', at takes one value of each variable, and no latent one."
                )
            self.own = self._own_values(problem)
            self.grid = self.grid.loc[np.zeros(len(problem.sets.person_rows), dtype=int)]
            self.grid = self.grid.reset_index(drop=True)
        self.base = pd.DataFrame(reference | self.own, index=self.grid.index)
        self.base = self.base.assign(**self.grid.to_dict("series"))
        self.attributes = [
            name
            for name, each in self.summaries.items()
            if each.attribute and len(each.levels) != 1
        ]
        for name in self.attributes:
            if self.summaries[name].levels and self.base[name].nunique() > 1:
                raise ValueError(f"at gives {name!r} several levels. Give its one reference level.")
        variables = Variables(self.base, self.context, self.base)
        self.covariates = spec.covariates(variables)
        # The scale multiplies every utility alike, so only income effects count.
        self.logs = np.zeros((len(self.base), len(spec.multiplier_sds)))
        for k, income in enumerate(spec.incomes):
            self.logs[:, k] = income.logs(self.base) / spec.multiplier_sds[k]

    def centre(self, theta: Array) -> Array:
        """Points by dimensions: random parts at zero, latents as given or else as expected."""
        utility = self.spec.utility
        nodes = utility.node_means(theta, self.covariates)
        for k, name in enumerate(self.spec.coding.latent, len(utility.random)):
            if name in self.grid:
                nodes[:, k] = self.grid[name]
        return nodes

    def multiplied(self, theta: Array, columns: Array) -> Array:
        """Points by rows by columns, times any income effects."""
        utility = self.spec.utility
        return (
            columns * utility.multipliers(theta, self.logs)[:, None] if self.logs.any() else columns
        )

    def reference_of(self, name: str) -> Any:
        """The level that an attribute changes from."""
        return self.base[name].tolist()[0]

    def columns(self, changes: Sequence[Mapping[str, Any]]) -> Array:
        """For each set of changed values, points by columns, in the units of `theta`."""
        frame = pd.concat([self.base.assign(**each) for each in changes], ignore_index=True)
        matrix = self.spec.coding.on(frame, self.context) / self.spec.column_sds
        return matrix.reshape(len(changes), len(self.base), -1)

    def steps(self, name: str, settings: list[Setting], values: list[Any]) -> Array:
        """For each setting and value, the change from the reference to that value."""
        changes = [{**s.values, name: v} for s in settings for v in [self.base[name], *values]]
        columns = self.columns(changes).reshape(len(settings), 1 + len(values), len(self.base), -1)
        return columns[:, 1:] - columns[:, :1]

    def slopes(self, name: str, settings: list[Setting]) -> Array:
        """For each setting, the change for one more unit of a quantity."""
        step = _STEP * self.summaries[name].sd
        changes, widths = [], []
        for setting in settings:
            centre = np.broadcast_to(setting.values.get(name, self.base[name]), len(self.base))
            changes += [{**setting.values, name: centre + side * step} for side in (1, -1)]
            widths.append((centre + step) - (centre - step))
        columns = self.columns(changes)
        return np.nan_to_num((columns[::2] - columns[1::2]) / np.array(widths)[..., None])

    def is_identity(self, name: str) -> bool:
        """Whether an attribute only tells the alternatives apart."""
        return any(name in each.identity for each in self.alternatives.each)

    def of_level(self, name: str, level: Any) -> Setting:
        """Where an alternative's own constant is valued: at its own means."""
        having = [each for each in self.alternatives.each if each.identity.get(name) == level]
        means = pd.DataFrame([each.means for each in having]).mean().to_dict()
        return Setting(self._unless_given(means), ", ".join(str(each.label) for each in having))

    def settings(self, name: str, price: str | None = None) -> list[Setting]:
        """The reference product; or, if the attribute's effect or that of price differs between
        the alternatives, each one that the attribute has an effect in."""
        having = [
            each
            for each in self.alternatives.each
            if each.identity and not np.isnan(each.means.get(name, 0.0))
        ]
        if not having or any(self.is_identity(given) for given in self.grid):
            return [Setting({})]
        probes = [Setting({}), *(Setting(each.identity) for each in having)]
        levels = self.summaries[name].levels
        effects = self.steps(name, probes, levels) if levels else self.slopes(name, probes)
        found = [effects] if price is None else [effects, self.slopes(price, probes)]
        if all(np.allclose(each, each[0], rtol=1e-6, atol=0) for each in found):
            return probes[:1]
        return [
            Setting(each.identity | self._unless_given(each.means), str(each.label), each)
            for each, effect in zip(having, effects[1:], strict=True)
            if effect.any()
        ]

    def label(self, name: str, setting: Setting, text: str | None = None) -> str:
        """A row's name: the attribute's, or `text`, after the alternative that it holds for."""
        own = setting.alternative
        return (f"{self.spec.alt}[{own.label}]:" if own else "") + (text or name)

    def level_label(self, name: str, level: Any, change: Array) -> str:
        """The coefficient's name, where the change is one unit of a single column."""
        moved = [
            (column.name, amount * column.sd)
            for column, amount in zip(self.spec.coding.columns, change, strict=True)
            if amount and self._plain(column.variables) == [name]
        ]
        is_one = len(moved) == 1 and math.isclose(moved[0][1], 1)
        return moved[0][0] if is_one else f"{name}[T.{level}]"

    def held(self, changing: list[str], sloped: list[str], setting: Setting) -> str:
        """What a change in these variables depends on, with its values. The slope of one of the
        `sloped` may depend on its own value."""
        spec, coding = self.spec, self.spec.coding
        used = [j for j, c in enumerate(coding.columns) if set(changing) & set(c.variables)]
        names = [name for j in used for name in self._plain(coding.columns[j].variables)]
        curved = {name for name, in_code in names_in("formula", coding.design.formula) if in_code}
        curved &= set(sloped)
        if any(len(set(changing) & set(coding.columns[j].variables)) > 1 for j in used):
            curved |= set(sloped)
        names = [name for name in names if name not in changing or name in curved]
        names += [income.variable for income in spec.incomes if set(income.columns) & set(used)]
        for name, design in zip(coding.latent, spec.structural, strict=True):
            names += (
                self._plain(design.variables) if name in names and name not in self.grid else []
            )
        if setting.alternative:
            names = [name for name in names if name not in setting.alternative.identity]
        found = (
            self._held(name, setting) for name in dict.fromkeys(names) if name not in self.grid
        )
        return "; ".join(found)

    def _held(self, name: str, setting: Setting) -> str:
        if name in self.spec.coding.latent:
            return f"{name} {'as its posterior' if self.each_person else 'at its expected value'}"
        if name in self.own:
            return f"{name} at each person's own"
        value = setting.values.get(name, self.reference_of(name))
        if any(name == income.variable for income in self.spec.incomes):
            return f"{name} = {value:.6g} (median)"
        if self.summaries[name].levels:
            return f"{name} = {value}"
        if np.isnan(value):
            return f"no {name}"
        return f"{name} = {value:.4g} (mean{f' for {setting.whose}' * (name in setting.values)})"

    def _unless_given(self, means: Mapping[str, float]) -> dict[str, float]:
        return {
            n: v for n, v in means.items() if n not in self.grid and not self.summaries[n].levels
        }

    def _own_values(self, problem: Problem) -> dict[str, Any]:
        """Each person's value of every column that has just one for each person."""
        sets, incomes = problem.sets, [income.variable for income in self.spec.incomes]
        names = [name for name, each in self.summaries.items() if not each.attribute] + incomes
        names = [name for name in dict.fromkeys(names) if not sets.varies(name, sets.person)]
        frame = sets.once("formula", names, "person", blanks=True).frame
        return {name: frame[name].array for name in names}

    def _reference(self) -> dict[str, Any]:
        """Factors at their reference level, 0/1 columns at 0, incomes at the median, else means."""
        summaries, coding = self.summaries, self.spec.coding
        base = {name: v.levels[0] if v.levels else v.mean for name, v in summaries.items()}
        base |= {income.variable: income.median for income in self.spec.incomes}
        for name, variable in summaries.items():
            own = [j for j, c in enumerate(coding.columns) if self._plain(c.variables) == [name]]
            if variable.steps and own:
                # A quantity that enters only as a step, such as I(dose > 2), is valued by level.
                near = variable.mean + _STEP * variable.sd * np.array([1, 2])
                first, second = coding.on(pd.DataFrame(base | {name: near}), self.context)
                if (first == second).all():
                    variable = summaries[name] = VariableSummary(True, variable.steps)
            if variable.levels and own:
                rows = pd.DataFrame(base | {name: variable.levels})
                sizes = np.abs(coding.on(rows, self.context)[:, own]).sum(axis=1)
                base[name] = variable.levels[sizes.argmin()]
        return base

    def _plain(self, variables: list[str]) -> list[str]:
        """The columns and latent variables among a term's names."""
        known = {*self.summaries, *self.spec.coding.latent}
        return [name for name in dict.fromkeys(variables) if name in known]


def _grid(at: Any, spec: Specification) -> pd.DataFrame:
    """Every combination of the values in `at`."""
    if not isinstance(at, Mapping | None):
        raise TypeError(f"at must be a dict such as {{'addiction': [-1, 0, 1]}}, not {at!r:.60}.")
    incomes = [income.variable for income in spec.incomes]
    known = dict.fromkeys([*spec.coding.latent, *spec.summaries, *incomes])
    values = {}
    for name, given in (at or {}).items():
        if name not in known:
            raise ValueError(
                f"at has {name!r}, which is not in the model. {checks.suggestion(name, known)}"
            )
        values[name] = list(given) if pd.api.types.is_list_like(given) else [given]
        if name not in spec.summaries or not spec.summaries[name].levels:
            values[name] = [checks.number(f"at[{name!r}]", value) for value in values[name]]
        elif pd.isna(values[name]).any():
            raise ValueError(f"at[{name!r}] has a missing value. Give a level.")
    checks.count(
        "The number of points in at", math.prod(map(len, values.values())), most=_MOST_POINTS
    )
    return pd.DataFrame(list(itertools.product(*values.values())), columns=list(values))
