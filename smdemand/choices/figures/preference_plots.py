"""Preference weights, willingness to pay, importance and class profiles."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.measures.importance import PartWorths, Run
from smdemand.choices.measures.uncertainty import Uncertainty
from smdemand.report import axes
from smdemand.report.labels import TIMES, coded

_MOST_TICKS = 6  # A quantity with more values than this is drawn at five of them.
_DODGE = 0.5  # The classes at one level are spread over this share of the gap to the next.
_GAP = 1.0  # The extra room between two attributes.


def class_labels(fit: ChoiceFit) -> list[str]:
    """Each class with its share."""
    return [f"Class {k} ({share:.0%})" for k, share in enumerate(fit._class_summary.shares, 1)]


def plot_weights(worths: PartWorths, alpha: float, given: list[Axes]) -> Figure:
    """The utility of each level of each attribute, joined within the attribute."""
    fit, n_classes = worths.fit, worths.layout.n_classes
    if len(worths.contrasts.grid) > 1:
        raise ValueError("at must give one value of each variable in a figure.")
    shown = [_shown(run) for run in worths.runs]

    def values(theta: np.ndarray) -> np.ndarray:
        found = zip(worths.utilities(theta), shown, strict=True)
        return np.hstack([each[:, 0, some] for each, some in found])

    table = Uncertainty(fit, alpha).table(values)
    numbers = table[["estimate", "lower", "upper"]].to_numpy(float).reshape(n_classes, -1, 3)
    size = (max(6.4, 0.42 * numbers.shape[1] + 0.3 * len(shown) + 1.2), 4.6)
    figure, (ax,) = axes.get_panels(1, size=size, given=given)
    ax.axhline(0, color="0.8", linewidth=0.8)
    runs = np.repeat(np.arange(len(shown)), list(map(len, shown)))
    x, entries = np.arange(len(runs)) + _GAP * runs, {}
    for number, label in enumerate(class_labels(fit)):
        for run in range(len(shown)):
            estimate, lower, upper = numbers[number, runs == run].T
            entries[label] = ax.errorbar(
                x[runs == run] + _offset(number, n_classes),
                estimate,
                [estimate - lower, upper - estimate],
                **axes.style(number, markersize=4, linewidth=1.2, elinewidth=0.9),
            )
    ticks = [run.levels[k] for run, some in zip(worths.runs, shown, strict=True) for k in some]
    labels = [axes.plain_number(float(f"{v:.3g}")) if isinstance(v, float) else v for v in ticks]
    ax.set_xticks(x, map(axes.literal, labels), rotation=45, ha="right", rotation_mode="anchor")
    names = ax.secondary_xaxis("top")
    middles = [x[runs == run].mean() for run in range(len(shown))]
    titles = [
        axes.literal(coded(run.label)).replace(f" {TIMES} ", f"\n{TIMES} ") for run in worths.runs
    ]
    names.set_xticks(middles, titles, fontsize="small")
    names.tick_params(length=0)
    names.spines["top"].set_visible(False)
    ax.set_ylabel(f"Preference weight, with {100 * (1 - alpha):g}% interval")
    _legend(ax, entries)
    return figure


def plot_table(
    fit: ChoiceFit, table: pd.DataFrame, label: str, given: list[Axes], *, percent: bool = False
) -> Figure:
    """A table of `wtp` or `importance`, as a point and an interval for each row and class."""
    by_class = "class" in table and fit._problem.layout.n_classes > 1
    parts = [part for _, part in table.groupby("class")] if by_class else [table]
    if not parts[0].index.is_unique:
        raise ValueError("at must give one value of each variable in a figure.")
    names, entries = parts[0].index, {}
    height = 1.2 + len(names) * (0.22 + 0.1 * len(parts))
    figure, (ax,) = axes.get_panels(1, size=(6.4, max(height, 2.4)), given=given)
    ax.axvline(0, color="0.8", linewidth=0.8)
    for number, part in enumerate(parts):
        y = np.arange(len(part)) + _offset(number, len(parts))
        bounded, style = (part["reason"] == "").to_numpy(), axes.style(number, linestyle="none")
        ax.hlines(
            y[bounded],
            part["lower"][bounded],
            part["upper"][bounded],
            style["color"],
            linewidth=1.2,
        )
        name = class_labels(fit)[number] + ": no value" * (not bounded.any())
        entries[name] = ax.plot(part["estimate"][bounded], y[bounded], markersize=5, **style)[0]
    blank = (table["reason"] != "").groupby(level=0).all()
    ticks = [axes.literal(coded(name)) + " (no value)" * bool(blank[name]) for name in names]
    ax.set_yticks(np.arange(len(names)), ticks)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(f"{axes.literal(label)}, with {100 * (1 - table.attrs['alpha']):g}% interval")
    if percent:
        ax.xaxis.set_major_formatter(ticker.PercentFormatter(1.0, 0))
    _legend(ax, entries)
    return figure


def plot_classes(
    fit: ChoiceFit, importance: pd.DataFrame, profiles: pd.DataFrame, given: list[Axes]
) -> Figure:
    """What matters to each class; and a panel for each characteristic of its members."""
    people, labels = profiles.drop(index="share"), class_labels(fit)
    size = (3.9, max(2.8, 1.0 + 0.09 * len(importance)))
    figure, panels = axes.get_panels(
        1 + len(people), size=size if len(people) else (6.4, size[1]), given=given
    )
    plot_table(fit, importance, "Importance", panels[:1], percent=True)
    colours = [axes.style(number)["color"] for number in range(len(labels))]
    for ax, (name, means) in zip(panels[1:], people.iterrows(), strict=True):
        ax.bar_label(ax.bar(np.arange(len(labels)), means, 0.6, color=colours), fmt="%.3g")
        ax.set_xticks(np.arange(len(labels)), [label.replace(" (", "\n(") for label in labels])
        ax.margins(y=0.1)
        ax.set_ylabel(f"Mean of {axes.literal(coded(str(name)))}")
    if len(people):
        panels[0].get_legend().remove()  # type: ignore[union-attr]
    return figure


def _shown(run: Run) -> list[int]:
    count = len(run.levels)
    if run.is_quantity and count > _MOST_TICKS:
        return np.linspace(0, count - 1, 5).round().astype(int).tolist()
    return list(range(count))


def _offset(number: int, count: int) -> float:
    return _DODGE * (number - (count - 1) / 2) / count


def _legend(ax: Axes, entries: dict[str, Any]) -> None:
    if len(entries) > 1:
        axes.legend(ax, entries, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
