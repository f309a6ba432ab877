"""A fit's column in a table, in which a shared row means the same thing for every fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.text.facts import facts
from smdemand.consumption.text.names import Names
from smdemand.core.parameters import Parameter
from smdemand.mixed.comparable import comparable, rescaled_by_shapes, starred_form, units_of
from smdemand.mixed.results import MixedResults
from smdemand.report import prose
from smdemand.report.columns import Column, estimates
from smdemand.report.labels import SYMBOLS, substituted

_SECTIONS = ("Zeros", "Curve", "Random effects", "Other parameters")


def table_column(res: MixedResults, fits: Sequence[Any], alpha: float) -> Column:
    """The column of `res`, which stands among these fits of the same kind."""
    layout, notes = res.model.layout, res._notes()
    shown = list(layout.parameters)
    derived = list(comparable(layout, res.estimate.params, starred=True))
    spans = np.array([_span(fit) for fit in fits if _rate_units(fit) == _rate_units(res)])
    starred = {p: starred_form(p) for p in rescaled_by_shapes(layout) if starred_form(p) in derived}
    if len(np.unique(spans)) > 1 and np.isinf(spans).any():
        shown = [starred.get(p, p) for p in shown]
        if starred and res.model.spec.curve.shapes:
            shown = [p for p in shown if p.parts] + [
                p for p in derived if p.role == "inverse" and not p.parts
            ]
        notes.append(
            f"alpha changes scale at k = infinity, where {np.isinf(spans).sum()} of {len(spans)} "
            "fits lie, so alpha_star and 1 / k are shown, which are continuous there."
        )
    elif len(np.unique(spans)) > 1:
        shown += starred.values()
        notes.append("The fits differ in k, so compare alpha_star, not alpha.")
    if not layout.renamed and any(fit.model.layout.renamed for fit in fits):
        own = {part.name for part in res.model.spec.family.parts}
        shown += [p for p in derived if p not in shown and own.intersection(p.parts)]
    shown.sort(key=lambda parameter: _section(res, parameter))
    rows = _rows(res, shown, alpha).assign(section=[_SECTIONS[_section(res, p)] for p in shown])
    names, units = Names(res), [_units(res, fits, p) for p in shown]
    labels = zip(names.of_parameters(shown), units, strict=True)
    rows["label"] = [label + substituted(unit, SYMBOLS) for label, unit in labels]
    rows = rows.set_axis([p.name + unit for p, unit in zip(shown, units, strict=True)])
    return Column(rows, _facts(res, fits), prose.table_notes(notes, names.fixed, names.in_text))


def _span(fit: MixedResults) -> float:
    return next(iter(fit.model.spec.curve.absorbed(fit._shapes).values()), np.inf)


def _rate_units(fit: MixedResults) -> str:
    """Fits that agree in this have one alpha_star, and for one k, one alpha."""
    # Without an intercept alpha_star has no coefficients, so each k has its own alpha.
    no_star = fit.model.spec.curve.absorbable and not rescaled_by_shapes(fit.model.layout)
    return fit.model.spec.curve.parts[-1].units + f", k = {_span(fit):g}" * bool(no_star)


def _section(res: MixedResults, parameter: Parameter) -> int:
    if parameter.kind != "real" and parameter.role not in ("shape", "inverse"):
        return 2
    if parameter.parts in ((), ("sigma",)):
        return 3
    return int(any(part.name in parameter.parts for part in res.model.spec.curve.parts))


def _rows(res: MixedResults, shown: list[Parameter], alpha: float) -> pd.DataFrame:
    layout = res.model.layout

    def values(params: Any) -> Any:
        found = dict(zip(layout.parameters, params, strict=True))
        if not all(parameter in found for parameter in shown):
            found |= comparable(layout, params, starred=True)
        return np.array([found[parameter] for parameter in shown])

    with np.errstate(all="ignore"):
        centre, errors, df = res.delta(values)
    own = res.bse.reindex([parameter.name for parameter in shown]).to_numpy()
    errors = np.where(
        [p in layout.parameters for p in shown], own, np.where(errors > 0, errors, np.nan)
    )
    return estimates(pd.Series(centre), errors, df, np.array([p.kind for p in shown]), alpha)


def _units(res: MixedResults, fits: Sequence[MixedResults], parameter: Parameter) -> str:
    """Its units in parentheses, wherever another fit uses its name for something else."""

    def units(fit: MixedResults) -> str | None:
        spec, name = fit.model.spec, parameter.column or parameter.name
        if not (
            set(parameter.parts) <= set(spec.parts) if parameter.parts else name in spec.shapes
        ):
            return None
        is_rate = spec.curve.parts[-1].name in parameter.parts
        return _rate_units(fit) if is_rate else units_of(spec, parameter)

    differs = any(units(fit) not in (None, units(res)) for fit in fits)
    return f" ({units(res)})" * differs


def _facts(res: MixedResults, fits: Sequence[MixedResults]) -> dict[str, str]:
    """The summary's facts, less a count that is zero in every fit."""
    said = {
        name for fit in fits for name, value in facts(fit) if value not in ("0", "0 (0 positive)")
    }
    return {name: value for name, value in facts(res, brief=True) if name in said}
