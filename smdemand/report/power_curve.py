"""Power against sample size."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.report import axes


def plot_power(
    table: pd.DataFrame,
    target: float,
    *,
    curve: pd.DataFrame | None = None,
    answer: tuple[float, float, float] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each test's estimates and intervals, joined by lines or else by a smoothed `curve`.

    `answer` is a sample size to mark, with its limits.
    """
    figure, ax = axes.get_axes(ax)
    ax.axhline(target, color="0.5", linewidth=0.8, linestyle="--")
    entries: dict[Any, Any] = {}
    for number, (label, rows) in enumerate(table.groupby("test", sort=False)):
        look: dict[str, Any] = axes.style(number) | ({} if curve is None else {"linestyle": "none"})
        margins = np.maximum([rows.power - rows.lower, rows.upper - rows.power], 0)
        entries[label] = ax.errorbar(rows.n, rows.power, margins, capsize=2, clip_on=False, **look)
    if curve is not None:
        ax.plot(curve.n, curve.power, color=axes.PALETTE[0])
    if answer is not None:
        n, lower, upper = answer
        right = upper if np.isfinite(upper) else ax.get_xlim()[1]
        ax.axvspan(lower, right, color=axes.PALETTE[1], alpha=0.15, linewidth=0)
        entries[f"n = {n:,} ({lower:,} to {upper:,})"] = ax.axvline(n, color=axes.PALETTE[1])
    ax.set(xlabel="People in all", ylabel="Power (95% interval)", ylim=(0, 1))
    ax.locator_params(axis="x", integer=True)
    axes.legend(ax, entries)
    return figure
