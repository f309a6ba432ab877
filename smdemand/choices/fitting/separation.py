"""The refusal of data in which the choices are perfectly predicted."""

import numpy as np
from scipy import optimize

from smdemand.choices.data.panel import Tasks
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array


def refuse_separation(tasks: Tasks, columns: Array, names: list[str]) -> None:
    """Look for coefficients under which no chosen row ever has the lower utility."""
    gaps = (tasks.x[tasks.base][tasks.task] - tasks.x)[tasks.others][:, columns]
    alone = (gaps >= 0).all(axis=0) | (gaps <= 0).all(axis=0)
    culprits = alone if alone.any() or not len(columns) else np.abs(_separating(gaps)) > 1e-6
    if culprits.any():
        raise ValueError(
            f"Perfect separation: {checks.listing(np.array(names)[culprits])} "
            f"{'each' if alone.sum() > 1 else 'alone' if alone.any() else 'together'} can rank "
            "the chosen alternative first or joint first in every task, so no finite estimate "
            "exists. A level may be always or never chosen. Drop the term, or merge levels."
        )


def _separating(gaps: Array) -> Array:
    """The sparsest separating direction, or zeros, by a linear programme on the worst rows."""
    both = np.hstack([gaps, -gaps])
    total, active = both.mean(axis=0), both[:0]
    while True:
        found = optimize.linprog(
            np.ones(len(total)), -np.vstack([active, total]), np.append(np.zeros(len(active)), -1.0)
        )
        if found.status:
            return np.zeros(gaps.shape[1])
        margins = both @ found.x / found.x.max()
        worst = np.argsort(margins)[:200]
        if margins[worst[0]] > -1e-6:
            return np.subtract(*np.split(found.x / found.x.max(), 2))
        active = np.vstack([active, both[worst]])
