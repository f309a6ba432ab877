"""Summaries of the variables, which set the reference product and person of willingness to pay."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.core.design import Design
from smdemand.core.variables import names_in

_MOST_STEPS = 20  # A numeric attribute with no more values than this has them listed.


@dataclass(frozen=True)
class VariableSummary:
    """A summary of one column of the data."""

    attribute: bool
    """Whether it describes alternatives rather than people or tasks."""
    levels: list[Any]
    """The values of a factor or a 0/1 column. A quantity has none."""
    mean: float = 0.0
    sd: float = 0.0
    steps: list[float] = field(default_factory=list)
    """The values of an attribute that is a quantity, if they are few."""


def summarise(
    sets: ChoiceSets, designs: list[Design], latent: list[str]
) -> dict[str, VariableSummary]:
    """Every column that these designs use."""
    coded: dict[str, set[Any]] = {}
    for factor, levels in (item for design in designs for item in design.levels.items()):
        text = f"`{factor}`" if factor in sets.frame else f"{{{factor}}}"
        for name, _ in names_in("formula", text):
            coded.setdefault(name, set()).update(levels)
    used = dict.fromkeys(name for design in designs for name in design.variables)
    summaries = {}
    for name in (name for name in used if name in sets.frame and name not in latent):
        attribute, column = sets.varies_in_tasks(name), sets.frame[name]
        if attribute:
            column = column[~sets.outside]
        elif sets.keys.id and not sets.varies(name, sets.person):
            column = sets.once(name, [name], "person", blanks=True).frame[name]
        summaries[name] = _summary(column.dropna().infer_objects(), attribute, coded.get(name))
    return summaries


def _summary(column: pd.Series, attribute: bool, coded: set[Any] | None) -> VariableSummary:
    """A summary that holds no person's own value, unless it is a level of a factor in the model."""
    numeric = pd.api.types.is_numeric_dtype(column)
    if (coded and column.isin(list(coded)).all()) or (attribute and not numeric):
        return VariableSummary(attribute, pd.factorize(column, sort=True)[1].tolist())
    if not numeric:
        return VariableSummary(attribute, column.mode().tolist()[:1])
    if ((column == 0) | (column == 1)).all():
        return VariableSummary(attribute, [False, True] if column.dtype == bool else [0, 1])
    values = column.to_numpy(dtype=float)
    may_be_few = attribute and len(set(values[:200])) <= _MOST_STEPS
    steps = np.unique(values).tolist() if may_be_few else []
    steps = steps if len(steps) <= _MOST_STEPS else []
    return VariableSummary(attribute, [], float(values.mean()), float(values.std()), steps)
