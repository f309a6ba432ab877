"""Estimates with their intervals, a row for each: forest plots, and pages of people."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.numerics.arrays import Array
from smdemand.report import axes
from smdemand.report.curve_plots import GREY, PAGE_SIZE, heading, thin_ticks

_PEOPLE_ON_A_PAGE, _COLUMNS_ON_A_PAGE = 50, 4
_REACH = 30.0  # A ratio's axis ends this many times beyond the estimates.


def draw_forest(ax: Axes, rows: pd.DataFrame, *, ratio: bool) -> None:
    """A point and an interval for each row, about the line of no effect.

    An interval that would flatten the others is cut short, and ends in an arrow.
    """
    estimate, lower, upper = rows[["estimate", "lower", "upper"]].to_numpy(dtype=float).T
    null, y, color = float(ratio), np.arange(len(rows)), axes.PALETTE[0]
    centres = np.append(estimate[np.isfinite(estimate)], null)
    reach = (centres.min() / _REACH, centres.max() * _REACH) if ratio else (-np.inf, np.inf)
    left, right = np.maximum(lower, reach[0]), np.minimum(upper, reach[1])
    ax.axvline(null, color=GREY, linewidth=0.8, linestyle=":")
    ax.hlines(y, left, right, color, linewidth=1.4)
    ax.plot(estimate, y, "o", color=color, markersize=5)
    for end, cut, marker in ((left, left > lower, "<"), (right, right < upper, ">")):
        if cut.any():
            ax.plot(end[cut], y[cut], marker, color=color, markersize=4)
    for place in y[np.isnan(estimate)]:
        where = ax.get_yaxis_transform()
        ax.text(0.03, place, "no value", transform=where, va="center", color=GREY, size="small")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    if ratio:
        ends = np.concatenate([centres, left, right])
        low, high = np.nanmin(ends), np.nanmax(ends)
        if high > 2.5 * low:
            axes.log_scale(ax, "x", [low, high])
            thin_ticks(ax, "x")
            return
    ax.locator_params("x", nbins=4)
    ax.ticklabel_format(axis="x", useOffset=False)


def name_rows(ax: Axes, names: Sequence[str], **options: Any) -> None:
    """Label the rows of a panel."""
    ax.set_yticks(np.arange(len(names)), map(axes.literal, names), **options)


def pages_of_people(means: pd.DataFrame, sds: Array, title: str) -> Iterator[Figure]:
    """Each person's posterior means with one SD to each side, on scales that all pages share."""
    values = means.to_numpy(dtype=float)
    low, high = (values - sds).min(axis=0), (values + sds).max(axis=0)
    n_people, n_columns = values.shape
    starts = range(0, n_columns, _COLUMNS_ON_A_PAGE), range(0, n_people, _PEOPLE_ON_A_PAGE)
    for first, start in itertools.product(*starts):
        rows = slice(start, start + _PEOPLE_ON_A_PAGE)
        columns = range(first, min(first + _COLUMNS_ON_A_PAGE, n_columns))
        figure = Figure(figsize=PAGE_SIZE)
        figure.subplots_adjust(left=0.16, right=0.95, bottom=0.07, top=0.89, wspace=0.15)
        panels = figure.subplots(1, len(columns), squeeze=False)[0]
        for ax, j in zip(panels, columns, strict=True):
            own, sd = values[rows, j], sds[rows, j]
            ax.axvline(values[:, j].mean(), color=GREY, linewidth=0.8, linestyle=":")
            ax.hlines(np.arange(len(own)), own - sd, own + sd, axes.PALETTE[0], linewidth=1)
            ax.plot(own, np.arange(len(own)), "o", color=axes.PALETTE[0], markersize=3)
            ax.update_datalim([(low[j], 0), (high[j], 0)])
            ax.set(ylim=(_PEOPLE_ON_A_PAGE - 0.4, -0.6), yticks=[])
            ax.locator_params("x", nbins=3)
            ax.tick_params(labelsize="small")
            ax.spines[["top", "right"]].set_visible(False)
            heading(ax, str(means.columns[j]))
        name_rows(panels[0], list(map(axes.group_label, means.index[rows])), fontsize="small")
        panels[0].set_ylabel("Participant")
        which = f"participants {start + 1:,} to {start + len(own):,} of {n_people:,}"
        figure.suptitle(f"{axes.literal(title)}\nCoefficients of {which}", fontsize="medium")
        note = "Posterior mean, with one SD to each side. The dotted line is the mean of everyone."
        figure.supxlabel(note, fontsize="small")
        yield figure
