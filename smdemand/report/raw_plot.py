"""The answers as they were given, before any model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import LineCollection
lazy from matplotlib.colors import to_rgba_array
lazy from matplotlib.figure import Figure
lazy from matplotlib.patheffects import withStroke

from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.report import axes
from smdemand.report.curve_plots import (
    MOST_VECTOR_MARKS,
    Scales,
    draw_bars,
    finish_panels,
    group_panels,
)
from smdemand.report.labels import words
from smdemand.survey.series import Answers, Series
from smdemand.survey.stop_rule import with_stopped_as_zeros

MOST_GROUPS = 40
MOST_IN_A_PANEL = 4


def plot_raw(
    formula: str,
    data: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    series: str | Sequence[str] | None = None,
    average: str = "mean",
    log_price: bool = True,
    log_consumption: bool = True,
    panels: bool | None = None,
    ax: Any = None,
) -> Figure:
    """Plot every answer against price, under each group's average.

    Parameters
    ----------
    formula : str
        Consumption and price, as in ``"y ~ price"``.
    data : DataFrame, optional
        Long data, in any order.
    by : str or list of str, optional
        The columns whose groups get a colour each, 40 at most.
    series : str or list of str, optional
        The columns that mark one run of prices within a group, to join with a thin line.
        Without them each answer is a dot, larger where more people gave it.
    average : {"mean", "median"}
        What the thick line follows. A mean has bars of one standard error. Prices that a stop
        rule left unasked count as zeros.
    log_price, log_consumption : bool
        Whether the axis is logarithmic. Zero keeps a place on it.
    panels : bool, optional
        Whether each group has a panel of its own. By default it does if there are more than four
        groups, unless `ax` is a single Axes.
    ax : Axes or list of Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Figure
        The matplotlib figure.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("alcohol")
    >>> smd.plot_raw("y ~ price", data, by="group").axes[0].get_xlabel()
    'Price'
    """
    checks.one_of("average", average, ["mean", "median"])
    checks.flag("log_price", log_price)
    checks.flag("log_consumption", log_consumption)
    scope = capture_context(1)
    answers = Answers.gather(formula, data, {"by": by}, scope)
    if len(answers.index) > MOST_GROUPS:
        raise ValueError(
            f"by={by!r} makes {len(answers.index):,} groups; the limit is {MOST_GROUPS}. "
            "For a line per person, use series=."
        )
    points, completed = (
        pd.DataFrame({"group": each.codes, "price": each.price, "y": each.y}).dropna()
        for each in (answers, with_stopped_as_zeros(answers))
    )
    if series is not None:
        people = Answers.gather(formula, data, {"by": by, "series": series}, scope)
        runs = Series.of(people, "series")
        group_of = np.empty(len(people.index), dtype=np.intp)
        group_of[people.codes] = answers.codes

    given, names = axes.given_axes(ax), ", ".join(map(words, checks.names("by", by)))
    apart = in_panels(panels, len(answers.index), given)
    scales = Scales.of(answers.sides, True, log_price, log_consumption)
    shown = "Mean ± SE" if average == "mean" else "Median"
    titles = [axes.group_label(key) for key in answers.index] if apart else [""]
    figure, drawn = group_panels(titles, given, scales, f"{shown} by {names}" * apart)
    halo = [withStroke(linewidth=4.5, foreground="white")]
    entries = {}
    for number, rows in points.groupby("group"):
        ax, style = (drawn[number], axes.style(0)) if apart else (drawn[0], axes.style(number))
        if series is None:
            _draw_dots(ax, rows, style["color"], len(points) / points["price"].nunique())
        else:
            _draw_lines(ax, runs, group_of[runs.codes] == number, style["color"])
        at_price = completed[completed["group"] == number].groupby("price")["y"]
        middle = at_price.agg(average)
        (entries[answers.index[number] if names else shown],) = ax.plot(
            middle.index, middle, linewidth=2.2, markersize=5, path_effects=halo, zorder=3, **style
        )
        if average == "mean":
            draw_bars(ax, middle.index, middle, at_price.sem(), style["color"])
    title = f"{shown} by {names}" if names else None
    extent = points["price"].to_numpy(), points["y"].to_numpy()
    finish_panels(drawn, scales, *extent, {} if apart else entries, title, shared=not given)
    return figure


def in_panels(panels: bool | None, count: int, given: Sequence[Axes]) -> bool:
    """Whether groups are drawn apart: as asked, or as the caller's axes or their number suggest."""
    if panels is not None:
        return checks.flag("panels", panels) and count > 1
    return count > 1 and (len(given) > 1 if given else count > MOST_IN_A_PANEL)


def _draw_dots(ax: Axes, rows: pd.DataFrame, color: str, per_price: float) -> None:
    dots = rows.groupby(["price", "y"]).size().reset_index(name="count")
    ax.scatter(
        dots["price"],
        dots["y"],
        s=14 + 300 * (dots["count"] - 1) / max(per_price, 20),
        color=color,
        alpha=0.35,
        linewidths=0,
        rasterized=len(dots) > MOST_VECTOR_MARKS,
    )


def _draw_lines(ax: Axes, runs: Series, rows: Array, color: str) -> None:
    """Each step between two answers is drawn once, darker the more series take it."""
    points = np.column_stack([runs.price, runs.y])
    starts = np.flatnonzero(rows[:-1] & (runs.codes[1:] == runs.codes[:-1]))
    steps = pd.DataFrame(np.hstack([points[starts], points[starts + 1]])).value_counts(sort=False)
    faint = np.clip(1.5 / np.sqrt(len(runs.counts)), 0.12, 0.45)
    colors = to_rgba_array(color).repeat(len(steps), axis=0)
    colors[:, 3] = np.minimum(1 - (1 - faint) ** np.sqrt(steps.to_numpy()), 0.5)
    segments = steps.index.to_frame().to_numpy(dtype=float).reshape(-1, 2, 2)
    many = len(steps) > MOST_VECTOR_MARKS
    lines = LineCollection(list(segments), colors=colors, linewidths=0.8, rasterized=many)
    ax.add_collection(lines, autolim=False)
    ax.update_datalim(points[rows])
    alone = points[rows & (runs.counts[runs.codes] == 1)]
    ax.scatter(alone[:, 0], alone[:, 1], s=14, color=color, alpha=0.35, linewidths=0)
    ax.autoscale_view()
