"""The utility of each level of each attribute, and how much each attribute matters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.measures.contrasts import Contrasts, Setting
from smdemand.choices.measures.intervals import with_coverage
from smdemand.choices.measures.uncertainty import Uncertainty
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_GRID = 21  # A quantity with many values is tried at this many, evenly over its range.


class Run(NamedTuple):
    """The levels of one attribute, in one alternative or in all."""

    label: str
    attribute: str
    levels: list[Any]
    is_quantity: bool
    held: str
    changes: Array
    """Points by levels by columns: the change from the reference, or from a quantity's least."""


class PartWorths:
    """Every attribute's levels as they were shown. `groups` make one attribute of 0/1 columns."""

    def __init__(self, fit: ChoiceFit, at: Any, groups: Any) -> None:
        self.fit, self.spec, self.layout = fit, fit._problem.spec, fit._problem.layout
        self.contrasts = Contrasts(fit._problem, at)
        groups = self._checked(groups)
        owner = {name: group for group, names in groups.items() for name in names}
        self.runs: list[Run] = []
        for name in dict.fromkeys(owner.get(name, name) for name in self.contrasts.attributes):
            self.runs += [self._group(name, groups[name])] if name in groups else self._runs(name)

    def _checked(self, groups: Any) -> dict[str, list[str]]:
        if not isinstance(groups, Mapping | None):
            raise TypeError(
                f"groups must be a dict such as {{'mode': ['bus', 'car']}}, not {groups!r:.60}."
            )
        contrasts, problem = self.contrasts, self.fit._problem
        dummies = [n for n in contrasts.attributes if contrasts.summaries[n].levels == [0, 1]]
        found = {
            key: checks.names(f"groups[{key!r}]", names) for key, names in (groups or {}).items()
        }
        for key, names in found.items():
            for name in names:
                dummies.remove(checks.one_of(f"groups[{key!r}]", name, dummies))
            overlap = problem.has_data and (problem.sets.frame[names].sum(axis=1) > 1).any()
            if overlap or not names or key in set(contrasts.attributes) - set(names):
                raise ValueError(
                    f"groups[{key!r}] must have a name of its own, and list 0/1 columns of which "
                    f"no row has two. It has {checks.listing(names) or 'none'}."
                )
        return found

    def _group(self, name: str, members: list[str]) -> Run:
        contrasts, none = self.contrasts, dict.fromkeys(members, 0)
        settings = [contrasts.of_level(each, 1) for each in members]
        ends = [
            [{**s.values, **none, each: v} for v in (0, 1)]
            for s, each in zip(settings, members, strict=True)
        ]
        changes = [np.diff(contrasts.columns(list(pair)), axis=0)[0] for pair in ends]
        held = dict.fromkeys(contrasts.held(members, [], setting) for setting in settings)
        stacked = np.stack([0 * changes[0], *changes], axis=1)
        return Run(
            name,
            name,
            ["neither" if len(members) == 2 else "none", *members],
            False,
            "; ".join(filter(None, held)),
            stacked,
        )

    def _runs(self, name: str) -> list[Run]:
        contrasts, summary = self.contrasts, self.contrasts.summaries[name]
        if contrasts.is_identity(name):
            settings = [contrasts.of_level(name, level) for level in summary.levels]
            pairs = list(zip(settings, summary.levels, strict=True))
            changes = np.stack([contrasts.steps(name, [s], [v])[0, 0] for s, v in pairs], axis=1)
            others = [s for s, level in pairs if level != contrasts.reference_of(name)]
            held = "; ".join(
                filter(None, dict.fromkeys(contrasts.held([name], [], s) for s in others))
            )
            return [Run(name, name, summary.levels, False, held, changes)]
        runs = []
        for setting in contrasts.settings(name):
            levels = summary.levels or self._shown(name, setting)
            changes = contrasts.steps(name, [setting], levels)[0].swapaxes(0, 1)
            changes = changes if summary.levels else changes - changes[:, :1]
            label, held = contrasts.label(name, setting), contrasts.held([name], [], setting)
            runs.append(Run(label, name, levels, not summary.levels, held, changes))
        return runs

    def _shown(self, name: str, setting: Setting) -> list[float]:
        """The values of a quantity."""
        own = setting.alternative.ranges if setting.alternative else {}
        ranges = self.contrasts.alternatives.ranges | own
        if name not in ranges:
            raise ValueError(
                f"This fit was saved by version 0.1 without its data or the range of {name!r}. "
                "Fit it again."
            )
        low, high = ranges[name]
        steps = [value for value in self.contrasts.summaries[name].steps if low <= value <= high]
        return steps or np.linspace(low, high, _GRID).tolist()

    def utilities(self, theta: Array) -> list[Array]:
        """For each run, classes by points by levels: utilities with the random parts at zero."""
        contrasts, utility, tastes = self.contrasts, self.spec.utility, []
        for own in theta[self.layout.places]:
            typical = utility.tastes(own, contrasts.centre(own)[:, :, None]).swapaxes(1, 2)
            tastes.append(contrasts.multiplied(own, typical) / self.layout.one.usual_scale(own))
        return [(run.changes * np.array(tastes)).sum(axis=3) for run in self.runs]

    def importance(self, uncertainty: Uncertainty) -> pd.DataFrame:
        """See `ChoiceResults.importance`."""
        names = list(dict.fromkeys(run.attribute for run in self.runs))
        firsts = [[run.attribute for run in self.runs].index(name) for name in names]

        def ranges(theta: Array) -> Array:
            spans = np.stack([np.ptp(each, axis=2) for each in self.utilities(theta)], axis=2)
            return np.maximum.reduceat(spans, firsts, axis=2)

        def shares(theta: Array) -> Array:
            spans = ranges(theta)
            return spans / spans.sum(axis=2, keepdims=True)

        table = uncertainty.table(shares)
        table[["lower", "upper"]] = table[["lower", "upper"]].clip(0, 1)
        here, grid = self.utilities(self.fit._theta), self.contrasts.grid
        rows = []
        for number, point, name in np.ndindex(self.layout.n_classes, len(grid), len(names)):
            own = [k for k, run in enumerate(self.runs) if run.attribute == names[name]]
            widest = max(own, key=lambda k: np.ptp(here[k][number, point]))
            run, values = self.runs[widest], here[widest][number, point]
            worst, best = (_text(run.levels[k]) for k in (values.argmin(), values.argmax()))
            where = f" in {run.label}" * (run.label != run.attribute)
            rows.append((number + 1, point, np.ptp(values), f"{worst} to {best}{where}", run.held))
        about = pd.DataFrame(rows, columns=["class", "point", "range", "change", "held"])
        about["range"] = about["range"].where(table["reason"] == "")
        parts = [about[["class"]]] * (self.layout.n_classes > 1)
        parts += [grid.iloc[about["point"]].reset_index(drop=True), table.drop(columns="reason")]
        result = pd.concat([*parts, about[["range", "change", "held"]], table["reason"]], axis=1)
        index = pd.Index(names * (len(result) // len(names)), name="attribute")
        return with_coverage(result.set_axis(index), uncertainty.alpha)


def _text(level: Any) -> str:
    return f"{level:.4g}" if isinstance(level, float) else str(level)
