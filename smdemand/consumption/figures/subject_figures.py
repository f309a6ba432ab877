"""Figures of single subjects: their curves, their parameters, and how far those are shrunk."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from smdemand.consumption.each.fits import fit_curve
from smdemand.consumption.figures.group_figures import (
    By,
    check_groups,
    default_factors,
    scales_of,
)
from smdemand.consumption.measures.covariates import Covariates, codes_in
from smdemand.consumption.measures.groups import Groups
from smdemand.consumption.measures.metrics import Metrics, metric_names
from smdemand.consumption.measures.quantities import quantity
from smdemand.consumption.text.names import Names
from smdemand.core.variables import group_codes, group_index
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows
from smdemand.report import axes, diagnostic_plots
from smdemand.report.curve_plots import Scales, heading, price_grid
from smdemand.report.labels import METRIC_NAMES, capitalised, words
from smdemand.report.subject_plots import DEFAULT_PANELS, Panels, find, values_line
from smdemand.survey.series import Answers

_MOST_SERIES = 3  # A subject with more series than this gets a panel for each.
_LEAST_RUN = 3


def subjects(
    res: MixedResults,
    ax: Any,
    *,
    subjects: Any = None,
    log_price: bool = True,
    log_consumption: bool = True,
) -> Figure:
    """Each subject's curves over their answers; or on one pair of axes, many subjects' curves."""
    _need_subjects(res, "subjects")
    given, labels, noun = axes.given_axes(ax), _subject_labels(res), Names(res).subject
    most = {0: DEFAULT_PANELS, 1: len(labels)}.get(len(given), len(given))
    if subjects is None and not given and (each := _most_series(res)) > _MOST_SERIES:
        most = max(most // each, 1)
    chosen = np.arange(min(most, len(labels)))
    chosen = chosen if subjects is None else find("subjects", labels, subjects)
    bundled, scales = len(given) == 1 < len(chosen), scales_of(res, log_price, log_consumption)
    if not bundled:
        checks.count("The number of subjects", len(chosen), most=axes.MOST_PANELS)
    panels = _panels(res, chosen, noun, scales, bundled=bundled, apart=not given)
    title = f"Subject-level curves of {len(chosen):,}"
    title += f" of {len(labels):,}" * (len(chosen) < len(labels)) + f" {noun}s"
    return panels.bundle(given[0], title) if bundled else panels.figure(given, title)


def subject_pages(res: MixedResults, title: str, noun: str) -> Iterator[Figure]:
    """Every subject's panels, over as many pages as they take."""
    everyone, scales = np.arange(len(_subject_labels(res))), scales_of(res, True, True)
    panels = _panels(res, everyone, noun, scales, bundled=False, apart=True)
    return panels.pages(f"{title}: each {noun}'s curve" + ", NOT CONVERGED" * (not res.converged))


def random_effects(res: MixedResults, ax: Any, *, alpha: float = 0.05) -> Figure:
    """A normal Q-Q plot of each random effect's posterior means."""
    _need_subjects(res, "random_effects")
    alpha, given = checks.number("alpha", alpha, above=0, below=1), axes.given_axes(ax)
    model, names, effects = res.model, Names(res), res.random_effects
    frame, zero = model.variables.frame, model.spec.family.is_zero(model.endog)
    rows = first_rows(model.problem.innermost)
    columns, found = iter(effects.to_numpy().T), {}
    for block, covariance in zip(model.spec.blocks, model.layout.covariances, strict=True):
        group = group_codes(frame, block.groups)
        own = first_rows(group[rows])
        if model.spec.family.mixture:
            # The answers of someone who never buys say nothing of their effects.
            own = own[np.bincount(group, ~zero) > 0]
        for sd in covariance.parameters()[: len(covariance.effects)]:
            found[names.of_parameters([sd])[0].removeprefix("SD of ")] = next(columns)[own]
    varying = [name for name, values in found.items() if len(values) > 2 and np.ptp(values) > 0]
    if not varying:
        raise ValueError(
            "No random effect varies among three or more subjects, so there is no plot."
        )
    varying = varying[: len(given) or None]
    figure, panels = axes.get_panels(len(varying), size=(3.6, 3.5), given=given)
    for panel, name in zip(panels, varying, strict=True):
        values = found[name]
        kinds = {"Posterior mean": np.ones(len(values), dtype=bool)}
        diagnostic_plots.draw_qq(panel, (values - values.mean()) / values.std(ddof=1), kinds, alpha)
        panel.set(xlabel="Normal quantile", ylabel="Subject-level effect, standardised")
        heading(panel, f"{capitalised(name)} (n = {len(values):,})")
    return figure


def parameters(res: MixedResults, ax: Any, *, by: By = None, metrics: By = None) -> Figure:
    """How the subjects' metrics are distributed, by group."""
    _need_subjects(res, "parameters")
    given, covariates = axes.given_axes(ax), Covariates(res.model)
    by = default_factors(covariates) if by is None else checks.names("by", by)
    names = metric_names(res, metrics or _usual_metrics(res))
    labels, values = subject_metrics(res, covariates, by, names)
    if metrics is None:
        # A metric that nobody has, or that all share, has no distribution.
        names = [name for name in names if values[name].nunique() > 1] or names[:1]
        names = names[: len(given) or None]
    group, groups = _groups(labels, by)
    check_groups(len(groups))
    figure, panels = axes.get_panels(
        len(names), size=(3.6, max(2.7, 1.2 + 0.28 * len(groups))), given=given
    )
    for panel, name in zip(panels, names, strict=True):
        own = values[name].to_numpy()
        diagnostic_plots.draw_distribution(panel, own, group, groups, log=_is_log(res, name))
        panel.set_xlabel(METRIC_NAMES.get(name, name))
        if by:
            panel.set_ylabel(axes.literal(", ".join(map(words, by))))
        blank = int(np.isnan(own).sum())
        heading(panel, "Subject level" + f"; {blank:,} of {len(own):,} undefined" * bool(blank))
    return figure


def shrinkage(res: MixedResults, ax: Any, *, metrics: By = None) -> Figure:
    """Each series' own least-squares estimates against the mixed model's."""
    _need_subjects(res, "shrinkage")
    given, covariates = axes.given_axes(ax), Covariates(res.model)
    spec = res.model.spec
    parts = [part.name for part in spec.curve.parts]
    if not spec.curve.falls:
        parts = [name for name in parts if name in spec.varying] or parts
    names = checks.names("metrics", metrics) or (parts[-1:] if len(given) == 1 else parts)
    for name in names:
        checks.one_of("metrics", name, _usual_metrics(res))
    labels, mixed = subject_metrics(res, covariates, [], names, extrapolate=True)
    separate = _two_stage(res, list(labels.columns)).reindex(np.arange(len(labels)))
    figure, panels = axes.get_panels(len(names), size=(4.0, 3.9), given=given)
    for panel, name in zip(panels, names, strict=True):
        own, label = separate[name].to_numpy(dtype=float), METRIC_NAMES.get(name, name)
        diagnostic_plots.draw_shrinkage(panel, own, mixed[name].to_numpy(), log=_is_log(res, name))
        panel.set_xlabel(f"{label}, two-stage (each series alone)")
        panel.set_ylabel(f"{label}, mixed model (subject level)")
        blank = int(np.isnan(own).sum())
        heading(
            panel, f"{len(own):,} series" + f"; {blank:,} without a two-stage fit" * bool(blank)
        )
    return figure


def _subject_labels(res: MixedResults) -> pd.Index:
    model = res.model
    return group_index(model.variables.frame, model.spec.blocks[0].groups, first_rows(model.units))


def _most_series(res: MixedResults) -> int:
    """The most series that a subject has; 1 if a covariate changes from one price to the next."""
    frame = res.model.variables.frame
    heads = first_rows(group_codes(frame, Covariates(res.model).subject_keys([])))
    return (
        1
        if len(heads) * _LEAST_RUN > len(frame)
        else int(np.bincount(res.model.units[heads]).max())
    )


def _panels(
    res: MixedResults, chosen: Array, noun: str, scales: Scales, *, bundled: bool, apart: bool
) -> Panels:
    """The chosen subjects' panels. With `apart`, many series of one subject get a panel each."""
    model, covariates = res.model, Covariates(res.model)
    panel = pd.Index(chosen).get_indexer(model.units)
    rows, keys = np.flatnonzero(panel >= 0), covariates.subject_keys([])
    frame, panel = model.variables.frame.iloc[rows], panel[rows]
    series = group_codes(frame, keys)
    within = [name for name in keys if frame[name].groupby(panel).nunique().max() > 1]
    titles = [
        f"{capitalised(noun)} {axes.group_label(key)}" for key in _subject_labels(res)[chosen]
    ]
    if apart and _most_series(res) > _MOST_SERIES:
        owner, panel = panel, pd.factorize(panel * len(rows) + series, sort=True)[0]
        heads = first_rows(panel)
        labels = _subject_labels(res)[chosen[owner[heads]]]
        both = zip(labels, axes.titles_of(frame[within].iloc[heads]), strict=False)
        titles, within = [f"{axes.group_label(key)}: {own}" for key, own in both], []
    coloured = default_factors(covariates) if bundled else within
    if frame[coloured].drop_duplicates().shape[0] > 2 * len(axes.PALETTE):
        coloured = []
    group, names = _groups(frame, coloured)
    answers = pd.DataFrame({"panel": panel, "group": group, "series": series})
    answers = answers.assign(price=model.problem.x[rows], y=model.endog[rows])
    curves = _subject_curves(res, covariates, frame, answers, scales.log_x)
    if within or bundled:
        curves = curves.drop(columns="typical")
    lines = [[]] * len(titles) if bundled else _parameter_lines(res, covariates, frame, answers)
    names = names if coloured else [capitalised(noun)]
    return Panels(
        titles, lines, answers, curves, names, ", ".join(map(words, coloured)) or None, scales
    )


def _parameter_lines(
    res: MixedResults, covariates: Covariates, frame: pd.DataFrame, answers: pd.DataFrame
) -> list[list[tuple[int | None, str]]]:
    """Each panel's lines of metrics: two for a single series, and one each for a few."""
    curve, names = res.model.spec.curve, _usual_metrics(res)
    heads = first_rows(answers["series"].to_numpy())
    lines: list[list[tuple[int | None, str]]] = [[] for _ in range(answers["panel"].max() + 1)]
    counts = np.bincount(answers["panel"].iloc[heads])
    if counts.max() > _MOST_SERIES:
        return lines
    never = ["nonbuyers"] * bool(res.model.spec.family.mixture)
    labels, values = subject_metrics(res, covariates, [], names + never)
    kind, wanted = codes_in(frame.iloc[heads], labels, list(labels.columns))
    records = values.iloc[first_rows(kind)[wanted]].to_dict("records")
    printed = {part.name: part.label for part in curve.parts if part.label in ("L", "a")}
    size = len(curve.parts)
    for (panel, group), own in zip(
        answers[["panel", "group"]].to_numpy()[heads], records, strict=True
    ):
        runs = [names[:size], names[size:]] if counts.max() == 1 else [names[: 2 + curve.falls]]
        texts = [
            values_line({printed.get(name, name): own[name] for name in run}) for run in runs if run
        ]
        texts = ["Never buys"] if own.get("nonbuyers", 0) > 0.5 else texts
        lines[panel] += [(None if counts.max() == 1 else group, text) for text in texts]
    return lines


def _usual_metrics(res: MixedResults) -> list[str]:
    curve = res.model.spec.curve
    return [part.name for part in curve.parts] + ["pmax", "omax"] * curve.falls


def _need_subjects(res: MixedResults, kind: str) -> None:
    if not res.model.spec.blocks:
        raise ValueError(f"kind={kind!r} needs random effects. Pass re='id' to the model.")


def _groups(frame: pd.DataFrame, columns: Sequence[str]) -> tuple[Array, list[Any]]:
    """Each row's group, and the groups' names."""
    codes = group_codes(frame, columns)
    return codes, list(group_index(frame, columns, first_rows(codes))) if columns else [""]


def _subject_curves(
    res: MixedResults,
    covariates: Covariates,
    frame: pd.DataFrame,
    answers: pd.DataFrame,
    log: bool,
) -> pd.DataFrame:
    """Each series' curve, with the typical one. A hurdle's includes its chance of a zero."""
    family = res.model.spec.family
    which = "curve" if family.of_buyers == family.on_curve else "mean"
    heads = first_rows(answers["series"].to_numpy())
    moved = covariates.moved_by_price
    if len(heads) * _LEAST_RUN > len(frame) or moved not in ([], [covariates.price_name]):
        # A covariate changes from one price to the next, so only the answers have fitted values.
        rows = np.lexsort((answers["price"], answers["panel"]))
        curves = answers.iloc[rows].assign(series=lambda table: table["panel"])
        at_level = res.model._rows_at(frame.iloc[rows], "subject")
        own: Any = slice(None)
    else:
        price = price_grid(res.model.spec.x_range, 120 if len(heads) < 200 else 48, log)
        own = np.repeat(np.arange(len(heads)), len(price))
        curves = answers.iloc[heads[own]].assign(price=np.tile(price, len(heads)))
        new = frame.iloc[heads]
        if moved:
            new, own = new.iloc[own].assign(**{moved[0]: curves["price"].to_numpy()}), slice(None)
        at_level = res.model._rows_at(new, "subject")
    params, price = res.estimate.params, curves["price"].to_numpy()
    theirs = at_level.predictors(params, res._posterior).take(own)
    typical = at_level.predictors(params, None).take(own).with_zero_chance(0.0)
    # As in the metrics, a series is that of a non-buyer where this is more likely than not.
    y = quantity(theirs.with_zero_chance(0.0), price, which) * (theirs.zero_chance <= 0.5)
    return curves.assign(y=y, typical=quantity(typical, price, which))


def subject_metrics(
    res: MixedResults,
    covariates: Covariates,
    by: Sequence[str],
    names: Sequence[str],
    *,
    extrapolate: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each series' labels and metrics, without the cost of their intervals."""
    groups = Groups.of(res, covariates, by, {}, "subject")
    values = Metrics(groups, names, extrapolate=extrapolate).values
    return groups.grid.labels, pd.DataFrame(values, columns=names)


def _is_log(res: MixedResults, name: str) -> bool:
    return not res.model.spec.curve.is_signed(name)


def _two_stage(res: MixedResults, keys: list[str]) -> pd.DataFrame:
    """Least squares for each series, with the fit's curve and k. Logs leave out the zeros."""
    problem, curve = res.model.problem, res.model.spec.curve
    series = group_codes(res.model.variables.frame, keys)
    rows = pd.DataFrame({"series": series, "price": problem.x, "y": problem.y})
    if curve.scale.is_log:
        rows = rows[~res.model.spec.family.is_zero(problem.y)]
    answers = Answers.gather("y ~ price", rows, {"by": "series"}, {})
    table = fit_curve(curve.holding(res._shapes), answers).table
    if not (fitted := table["status"] == "converged").any():
        raise ValueError(
            f"No series (the rows that share {checks.listing(keys)}) has enough prices for a fit "
            "of its own, so there is nothing to compare. Use kind='parameters'."
        )
    return table[fitted]
