"""A table of metrics with the groups as columns, then their ratios and p-values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.metrics import metric_names
from smdemand.consumption.text.names import Names
from smdemand.numerics import checks
from smdemand.report.cells import Section
from smdemand.report.frame_tables import estimate_cells, with_notes
from smdemand.report.labels import METRIC_NAMES, level_text, words
from smdemand.report.layouts import Table
from smdemand.report.prose import in_words
from smdemand.report.sample_table import MOST_GROUPS


def usual_metrics(res: Any) -> list[str]:
    """The metrics that a paper reports, less those that this kind of model cannot have."""
    spec = res.model.spec
    skipped = {"alpha_star", "qmax"} | ({"breakpoint"} if not spec.family.has_zeros else set())
    if spec.curve.falls:
        skipped.add("ev_star" if spec.curve.has_k and np.isfinite(res.k) else "ev")
    if spec.curve.needs_positive_price:
        skipped.add("ev_star")
    return [name for name in metric_names(res, None) if name not in skipped]


def group_table(
    res: Any,
    by: str,
    *,
    metrics: str | Sequence[str] | None,
    reference: Any,
    adjust: str | None,
    at: Mapping[str, Any] | None,
    digits: int,
    subject: str | None = None,
    **options: Any,
) -> Table:
    """See `ConsumptionResults.group_table`. `options` go to both `metrics` and `contrast`."""
    levels = _levels(res, by, at)
    reference = levels[0] if reference is None else reference
    names = usual_metrics(res) if metrics is None else metric_names(res, metrics)
    ratios = res.contrast(by, metrics=names, at=at, reference=reference, adjust=adjust, **options)
    means = res.metrics(by, metrics=names, at=at, **options)
    base, labels = levels.index(reference), [METRIC_NAMES.get(name, name) for name in names]
    values, compared = (
        [estimate_cells(frame[frame["metric"] == name], digits) for name in names]
        for frame in (means, ratios)
    )
    curve, header = res.model.spec.curve, ["", *map(level_text, levels)]
    signed = [name for name in names if curve.is_signed(name) and not curve.falls]
    kind = "Difference" if signed == names else "Ratio or difference" if signed else "Ratio"

    def rows(cells: list[list[str]]) -> list[list[str]]:
        return [[label, *own] for label, own in zip(labels, cells, strict=True)]

    estimates = [[cell.with_limits for cell in own] for own in values]
    against = header[1 + base]
    if len(levels) == 2:
        header += [kind, "p"]
        for own, (cell,) in zip(estimates, compared, strict=True):
            own += [cell.with_limits, cell.p]
        sections = [Section("", rows(estimates))]
    else:
        effects = [[cell.with_limits for cell in own] for own in compared]
        tests = [[cell.p for cell in own] for own in compared]
        for own in (*effects, *tests):
            own.insert(base, "")
        sections = [
            Section("Estimate", rows(estimates)),
            Section(f"{kind}, against {against}", rows(effects)),
            Section("p", rows(tests)),
        ]
    notes = [
        f"Each level of {words(by)} is compared with {against}. Brackets hold "
        f"{100 * (1 - options['alpha']):g}% confidence intervals."
    ]
    if signed and signed != names:
        notes.append(
            f"{in_words(METRIC_NAMES.get(n, n) for n in signed)}: the comparison is a difference."
        )
    # With one comparison for each metric, nothing is adjusted.
    shown = ratios.drop(columns="adjust") if len(levels) == 2 else ratios
    notes += with_notes(pd.concat([means, shown]), Names(res, subject).subject)[1]
    if options["level"] == "population" and options.get("calibrate", True):
        notes.append("The population's curve is calibrated to the observed means.")
    if len(beyond := means["metric"][means["extrapolated"]].unique()):
        notes.append(
            f"{in_words(METRIC_NAMES.get(n, n) for n in beyond)}: in at least one group, this lies "
            "beyond the prices offered."
        )
    frame = pd.concat([means, ratios], ignore_index=True)
    return Table(header, sections, [False] + [True] * (len(header) - 1), frame, "", notes)


def _levels(res: Any, by: str, at: Mapping[str, Any] | None) -> list[Any]:
    if not isinstance(by, str):
        raise TypeError(f"by must be the name of one factor, not {by!r:.60}.")
    covariates = Covariates(res.model)
    covariates.check("by", by)
    chosen = covariates.chosen(at)
    levels = chosen.pop(by, None) or covariates.levels(by) or []
    if len(levels) < 2:
        raise ValueError(
            f"by={by!r} needs two or more groups. For a number, list the values to compare, as in "
            f"at={{{by!r}: [1, 2]}}."
        )
    if several := [name for name, values in chosen.items() if len(values) > 1]:
        raise ValueError(f"at[{several[0]!r}] has several values. Make a table for each of them.")
    checks.count("The number of groups", len(levels), most=MOST_GROUPS)
    return levels
