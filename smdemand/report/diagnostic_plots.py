"""Residuals, zeros and subjects' parameters, drawn from plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator

from smdemand.numerics.arrays import Array
from smdemand.report import axes
from smdemand.report.curve_plots import BESIDE, GREY, MOST_VECTOR_MARKS, draw_reference, thin_ticks

_LEAST_FOR_PERCENTILES = 20


def draw_residuals(
    ax: Axes, x: Array, residual: Array, kinds: Mapping[str, Array], levels: Array
) -> None:
    """Residuals of each kind of row, under their median and percentiles at each of `levels`."""
    entries: dict[str, Any] = {}
    for number, (name, rows) in enumerate(kinds.items()):
        if rows.any():
            entries[name] = _cloud(ax, x[rows], residual[rows], number, len(x))
    draw_reference(ax, 0.0)
    grouped = pd.Series(residual).groupby(levels)
    (entries["Median"],) = ax.plot(grouped.median(), color="black", linewidth=1.5)
    if grouped.size().median() >= _LEAST_FOR_PERCENTILES:
        for share in (0.1, 0.9):
            draw_reference(ax, float(special.ndtri(share)))
            line = ax.plot(grouped.quantile(share), "--", color="black", linewidth=1)[0]
        entries["10th and 90th\npercentiles"] = line
    _solid(axes.legend(ax, entries, **BESIDE))


def draw_qq(ax: Axes, residual: Array, kinds: Mapping[str, Array], alpha: float) -> None:
    """Sorted residuals against the normal's quantiles, with a pointwise band."""
    order, n = np.argsort(residual), len(residual)
    expected = special.ndtri((np.arange(n) + 0.625) / (n + 0.25))
    # The ends need every rank; the middle of the band is smooth.
    ranks = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 150)))
    ranks = np.minimum(ranks, n - 1)
    lower, upper = (
        special.ndtri(special.betaincinv(ranks + 1, n - ranks, q))
        for q in (alpha / 2, 1 - alpha / 2)
    )
    band = ax.fill_between(expected[ranks], lower, upper, color=GREY, alpha=0.25, linewidth=0)
    ax.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linewidth=0.8)
    entries: dict[str, Any] = {}
    for number, (name, rows) in enumerate(kinds.items()):
        if (own := rows[order]).any():
            entries[name] = _cloud(ax, expected[own], residual[order][own], number, min(n, 150))
    entries[f"{100 * (1 - alpha):g}% band"] = band
    _solid(axes.legend(ax, entries, loc="upper left"), keep=1)


def draw_zeros(ax: Axes, price: Array, observed: Array, simulated: Array, alpha: float) -> None:
    """Observed shares over the range of simulated ones. `simulated` is studies by prices."""
    lower, upper = np.quantile(simulated, [alpha / 2, 1 - alpha / 2], axis=0)
    color = axes.PALETTE[0]
    entries = {
        "Observed": ax.plot(price, observed, "o", color="black", markersize=5, zorder=3)[0],
        "Simulated, mean": ax.plot(price, simulated.mean(axis=0), color=color)[0],
        f"Simulated, {100 * (1 - alpha):g}% range": ax.fill_between(
            price, lower, upper, color=color, alpha=0.2, linewidth=0
        ),
    }
    axes.legend(ax, entries, loc="upper left")


def draw_distribution(
    ax: Axes, values: Array, groups: Array, names: Sequence[Any], *, log: bool
) -> None:
    """A histogram for one group; for several, each one's points and quartiles on its own row."""
    known = np.isfinite(values)
    values, groups = values[known], groups[known]
    if log := log and len(values) > 0:
        axes.log_scale(ax, "x", values)
    if len(names) == 1:
        _histogram(ax, values)
    else:
        _strips(ax, values, groups, names)
    if log:
        thin_ticks(ax, "x")


def _histogram(ax: Axes, values: Array) -> None:
    forward = ax.xaxis.get_transform()
    bins = int(np.clip(np.sqrt(len(values)) + 2, 5, 30))
    counts, edges = np.histogram(forward.transform(values), bins)
    edges = forward.inverted().transform(edges)
    ax.bar(edges[:-1], counts, np.diff(edges), align="edge", color=axes.PALETTE[0], ec="white")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set_ylabel("Count")


def _strips(ax: Axes, values: Array, groups: Array, names: Sequence[Any]) -> None:
    for number in range(len(names)):
        own = values[groups == number]
        if len(own):
            # The golden ratio spreads the points evenly, and the same way every time.
            heights = number + 0.5 * ((0.5 + 0.618034 * np.arange(len(own))) % 1 - 0.5)
            _cloud(ax, own, heights, 0, 2 * len(own))
            low, middle, high = np.quantile(own, [0.25, 0.5, 0.75])
            ax.plot([low, high], [number] * 2, color="black", linewidth=1.5)
            ax.plot(middle, number, "|", color="black", markersize=12, markeredgewidth=1.8)
    ax.set_yticks(range(len(names)), [axes.literal(axes.group_label(name)) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def draw_shrinkage(ax: Axes, separate: Array, mixed: Array, *, log: bool) -> None:
    """Each series' two estimates, about the line on which they agree.

    A separate estimate can be many decades away. It is then marked at the edge, pointing outward.
    """
    known = np.isfinite(separate) & np.isfinite(mixed)
    separate, mixed = separate[known], mixed[known]
    low, high = (mixed.min(), mixed.max()) if len(mixed) else (1.0, 1.0)
    reach = (low / 30, high * 30) if log else (low - 2 * np.ptp(mixed), high + 2 * np.ptp(mixed))
    shown = np.clip(separate, *reach)
    inside = shown == separate
    _cloud(ax, shown[inside], mixed[inside], 0, len(shown))
    for beyond, marker in ((separate < shown, "<"), (separate > shown, ">")):
        if beyond.any():
            marks = ax.plot(shown[beyond], mixed[beyond], marker, color=axes.PALETTE[1], ms=4)
            axes.legend(ax, {"Off the scale": marks[0]}, loc="upper left")
    ends = [shown.min(initial=low), shown.max(initial=high)]
    ax.plot(ends, ends, color=GREY, linewidth=0.8, zorder=1)
    if log:
        for axis in "xy":
            axes.log_scale(ax, axis, ends)
            thin_ticks(ax, axis)


def _cloud(ax: Axes, x: Array, y: Array, number: int, crowd: int) -> Any:
    """Points that are smaller and fainter as `crowd`, the number on the axes, grows."""
    style = axes.style(number, linestyle="", markeredgewidth=0)
    faint = float(np.clip(10 / np.sqrt(crowd + 1), 0.15, 0.8))
    size = 4.5 if crowd < 1000 else 3
    many = len(x) > MOST_VECTOR_MARKS
    return ax.plot(
        x, y, alpha=faint, markersize=size, rasterized=many, zorder=2 - number / 100, **style
    )[0]


def _solid(legend: Any, keep: int = 0) -> None:
    """Make the legend's marks opaque, except the last `keep`."""
    handles = legend.legend_handles
    for handle in handles[: len(handles) - keep]:
        handle.set_alpha(1)
        handle.set_markersize(5)
