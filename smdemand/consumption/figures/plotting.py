"""`plot`: the kinds of figure, and the three that show residuals and zeros."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.consumption.diagnostics.zero_shares import ZeroCounts
from smdemand.consumption.figures import contrast_figure, group_figures, subject_figures
from smdemand.consumption.fitting.rows import price_levels
from smdemand.mixed.residuals import residuals
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.report import axes, diagnostic_plots
from smdemand.report.curve_plots import heading, thin_ticks


def plot(res: MixedResults, kind: str, ax: Any, options: Mapping[str, Any]) -> Figure:
    """See `ConsumptionResults.plot`."""
    draw = KINDS[checks.one_of("kind", kind, KINDS)]
    known = list(inspect.signature(draw).parameters)[2:]
    for name in options:
        if name not in known:
            raise TypeError(
                f"{name}= is not an option of kind={kind!r}. {checks.suggestion(name, known)}"
            )
        if name.startswith("log_"):
            checks.flag(name, options[name])
    return draw(res, ax, **options)


def _residuals(
    res: MixedResults,
    ax: Axes | None,
    *,
    against: str = "price",
    log_price: bool = True,
    seed: int | None = 0,
) -> Figure:
    by_price = checks.one_of("against", against, ["price", "fitted"]) == "price"
    table = residuals(res, seed)
    scales = group_figures.scales_of(res, log_price, False, y="Quantile residual")
    x = table["x" if by_price else "curve"].to_numpy()
    log = log_price
    if not by_price:
        log, y = res.model.spec.curve.scale.is_log, res.model.endog
        # A curve far below every answer is as good as zero, and would stretch the axis.
        x = np.where(log & (x < y[y > 0].min() / 10), 0.0, np.minimum(x, 100 * y.max()))
    figure, ax = axes.get_axes(ax)
    residual = table["residual"].to_numpy()
    diagnostic_plots.draw_residuals(ax, x, residual, _row_kinds(res, table), price_levels(x))
    if log:
        axes.log_scale(ax, "x", x)
        thin_ticks(ax, "x")
    scales.label(ax)
    if not by_price:
        ax.set_xlabel("Fitted curve")
    heading(ax, f"Residuals, {_level(res)}")
    return figure


def _qq(res: MixedResults, ax: Axes | None, *, alpha: float = 0.05, seed: int | None = 0) -> Figure:
    alpha, table = checks.number("alpha", alpha, above=0, below=1), residuals(res, seed)
    figure, ax = axes.get_axes(ax)
    diagnostic_plots.draw_qq(ax, table["residual"].to_numpy(), _row_kinds(res, table), alpha)
    ax.set(xlabel="Normal quantile", ylabel="Quantile residual")
    heading(ax, f"Normal Q-Q plot, {_level(res)}")
    return figure


def _zeros(
    res: MixedResults,
    ax: Axes | None,
    *,
    alpha: float = 0.05,
    log_price: bool = True,
    seed: int | None = 0,
) -> Figure:
    alpha, found = checks.number("alpha", alpha, above=0, below=1), ZeroCounts.of(res, seed)
    options = res.model.spec.options
    share = "Share who have stopped" if options.stop_at_zero else "Share of zeros"
    scales = group_figures.scales_of(res, log_price, False, y=share)
    figure, ax = axes.get_axes(ax)
    observed, simulated = found.observed / found.rows, found.simulated / found.rows
    diagnostic_plots.draw_zeros(ax, found.price, observed, simulated, alpha)
    scales.apply(ax, found.price, [0, 1])
    scales.label(ax)
    level = "population level" if res.model.spec.blocks else "pooled fit"
    heading(ax, f"{len(simulated)} simulated studies, {level}")
    return figure


def _level(res: MixedResults) -> str:
    return "subject level" if res.model.spec.blocks else "pooled fit"


def _row_kinds(res: MixedResults, table: pd.DataFrame) -> dict[str, Array]:
    below, above = table["below"].to_numpy(), table["above"].to_numpy()
    zero = res.model.spec.family.zero_name.capitalize()
    return {"Answer": ~(below | above), f"{zero} (randomised)": below, "Capped (randomised)": above}


KINDS: dict[str, Callable[..., Figure]] = {
    "demand": group_figures.demand,
    "expenditure": group_figures.expenditure,
    "elasticity": group_figures.elasticity,
    "prob_zero": group_figures.prob_zero,
    "contrasts": contrast_figure.contrasts,
    "subjects": subject_figures.subjects,
    "parameters": subject_figures.parameters,
    "shrinkage": subject_figures.shrinkage,
    "random_effects": subject_figures.random_effects,
    "residuals": _residuals,
    "qq": _qq,
    "zeros": _zeros,
}
