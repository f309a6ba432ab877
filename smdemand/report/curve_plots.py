"""Fitted curves over their data, drawn from plain frames."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib import rcParams, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D

from smdemand.numerics.arrays import Array
from smdemand.report import axes
from smdemand.report.labels import words

GREY = "#6e6e6e"
MOST_VECTOR_MARKS = 5000
PAGE_SIZE = (8.27, 11.0)  # In inches. It prints at full size on both A4 and US Letter.
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}


@dataclass(frozen=True)
class Scales:
    """The two axes' labels, and whether each is logarithmic."""

    x: str
    y: str
    log_x: bool
    log_y: bool

    @classmethod
    def of(
        cls, sides: Sequence[str], own_price: bool, log_x: bool, log_y: bool, y: str | None = None
    ) -> Scales:
        """Axes named for the two sides of a formula."""
        amount, price = sides
        label = "Price" if own_price else "Price of the other good"
        y = y or ("Consumption" if amount == "y" else words(amount))
        return cls(label if price in ("price", "x") else words(price), y, log_x, log_y)

    def apply(self, ax: Axes, x: Any, y: Any) -> None:
        """Set the scales for these data, and keep a curve that falls without end inside them."""
        y = np.asarray(y, dtype=float)
        y = y[np.isfinite(y)]
        log_y = self.log_y and (y > 0).any()
        if log_y:
            axes.log_scale(ax, "y", y)
        if len(y):
            forward = ax.yaxis.get_transform()
            low, high = forward.transform(np.array([y.min(), y.max()]))
            margin = 0.05 * (high - low) or 0.1
            ax.set_ylim(*forward.inverted().transform(np.array([low - margin, high + margin])))
        if log_y:
            thin_ticks(ax, "y")
        if self.log_x:
            axes.log_scale(ax, "x", x)
            thin_ticks(ax, "x")

    def label(self, ax: Axes) -> None:
        """Name the axes."""
        ax.set_xlabel(axes.literal(self.x))
        ax.set_ylabel(axes.literal(self.y))


class Layers(NamedTuple):
    """What one fit draws. Every frame has `group`, `price` and `y`."""

    curves: pd.DataFrame
    """It may have the `lower` and `upper` edges of a band."""
    averages: pd.DataFrame | None = None
    """It has `error`, the length of each bar."""
    answers: pd.DataFrame | None = None
    average: str = ""
    """What the averages are."""
    has_zeros: bool = False

    @property
    def in_sentence(self) -> str:
        """What the averages are, with no capital."""
        return self.average[:1].lower() + self.average[1:]

    def same_averages(self, other: Layers) -> bool:
        """Whether two fits have the same points."""
        ours, theirs = (np.asarray(each.averages, dtype=float) for each in (self, other))
        return ours.shape == theirs.shape and np.allclose(ours, theirs, equal_nan=True)

    def extent(self, log: bool) -> Array:
        """The values that the vertical axis must hold."""
        seen = [] if self.answers is None else [self.answers["y"].to_numpy()]
        if self.averages is not None:
            y, error = self.averages["y"], self.averages["error"]
            seen += [y, y + error, *[y - error] * (not log)]
        # A curve may fall without end and a band may balloon, so neither sets the axis alone.
        y, band = self.curves["y"], self.curves.filter(["y", "lower", "upper"]).to_numpy()
        reach = np.clip(
            [np.nanmin(band), np.nanmax(band)], min(1.5 * y.min(), 0), max(2 * y.max(), 0)
        )
        if log:
            seen = [*(seen or [y.where(y > reach[1] / 1000, 0.0)]), np.zeros(int(self.has_zeros))]
        return np.hstack([*seen, reach[log:]])


def price_grid(prices: Array, points: int, log: bool) -> Array:
    """Prices that are evenly spread on the axis, over the range of these."""
    lowest, highest = prices.min(), prices.max()
    if not (log and highest):
        return np.linspace(lowest, highest, points)
    positive = prices[prices > 0].min()
    start = np.linspace(0, positive, points // 8, endpoint=False)[: points * int(lowest == 0)]
    return np.concatenate([start, np.geomspace(positive, highest, points - len(start))])


def thin_ticks(ax: Axes, axis: str) -> None:
    """Drop ticks from a log axis until their labels have room, as in a small panel."""
    line, side = (ax.xaxis, 0) if axis == "x" else (ax.yaxis, 1)
    ticks, forward = np.asarray(line.get_majorticklocs()), line.get_transform()
    ends = forward.transform(np.asarray(ax.get_xlim() if axis == "x" else ax.get_ylim()))
    points = 0.9 * 72 * ax.get_position().size[side] * ax.figure.bbox.size[side] / ax.figure.dpi
    places = (forward.transform(ticks) - ends[0]) / (ends[1] - ends[0])
    letters = np.array([len(axes.plain_number(tick)) for tick in ticks])
    room = rcParams["font.size"] * (0.55 * letters + 0.5 if axis == "x" else 0 * letters + 1.5)
    seen, order = (places >= 0) & (places <= 1), np.arange(len(ticks))
    first = np.array([f"{tick:e}"[0] if f"{tick:e}"[2] == "0" else "" for tick in ticks])
    zero, decade = ticks == 0, np.round(np.log10(ticks + (ticks == 0)))
    choices = [order >= 0, *(np.isin(first, list(some)) for some in ("125", "13", "1"))]
    choices += [(first == "1") & (decade % step == 0) for step in (2, 3)]
    for keep in [*choices, order % 2 == 0, order % 3 == 0]:
        # Drop any tick that crowds the zero, without thinning the others for its sake.
        keep = zero | keep & ~(zero.any() & ((places - places[0]) * points < (room + room[0]) / 2))
        shown = keep & seen
        needed = (room[shown][1:] + room[shown][:-1]) / 2
        if (shown & ~zero).sum() > 1 and (np.diff(places[shown]) * points >= needed).all():
            line.set_major_locator(ticker.FixedLocator(ticks[keep].tolist()))
            return


def heading(ax: Axes, text: str, **options: Any) -> None:
    """Say above the axes what they show, leaving the centred title to the caller."""
    ax.set_title(axes.literal(text), loc="left", fontsize="medium", **options)


def group_panels(
    titles: Sequence[str], given: Sequence[Axes], scales: Scales, title: str
) -> tuple[Figure, list[Axes]]:
    """Labelled axes, with a panel for each of `titles`. New panels share their scales."""
    size = (6.4, 4.4) if len(titles) == 1 else (2.7, 2.3) if len(titles) > 3 else (3.6, 3.4)
    figure, panels = axes.get_panels(len(titles), size=size, share=True, given=given)
    if given or len(titles) == 1:
        for panel, own in zip(panels, titles, strict=True):
            scales.label(panel)
            heading(panel, "\n".join(filter(None, [own, *textwrap.wrap(title, 62)])))
        return figure, panels
    columns = _columns(panels)
    for place, (panel, own) in enumerate(zip(panels, titles, strict=True)):
        heading(panel, own)
        panel.tick_params(labelleft=not place % columns, labelbottom=place + columns >= len(panels))
    figure.suptitle(axes.literal(textwrap.fill(title, 30 * columns)), fontsize="medium")
    figure.supxlabel(axes.literal(scales.x), fontsize="medium")
    figure.supylabel(axes.literal(scales.y), fontsize="medium")
    return figure, panels


def finish_panels(
    panels: Sequence[Axes],
    scales: Scales,
    prices: Array,
    extent: Array,
    entries: Mapping[Any, Any],
    title: str | None,
    *,
    shared: bool,
) -> None:
    """Set the scales of `group_panels`, and put the legend beside them."""
    for panel in panels[:1] if shared else panels:
        scales.apply(panel, prices, extent)
    if entries:
        corner = panels[_columns(panels) - 1 if shared else -1]
        axes.legend(corner, entries, title=title, ncols=1 + (len(entries) - 1) // 16, **BESIDE)


def draw_curve(ax: Axes, curve: pd.DataFrame, number: int, shade: float) -> None:
    """One curve, with its band if it has one."""
    style = axes.style(number, marker="")
    if "lower" in curve:
        band = (curve["price"], curve["lower"], curve["upper"])
        ax.fill_between(*band, color=style["color"], alpha=shade, linewidth=0)
    ax.plot(curve["price"], curve["y"], linewidth=1.8, zorder=3, **style)


def draw_averages(ax: Axes, points: pd.DataFrame, style: Mapping[str, Any]) -> None:
    """Averages at each price, with their error bars."""
    draw_bars(ax, points["price"], points["y"], points["error"], style["color"])
    marks = {**style, "linestyle": "", "markersize": 5, "markeredgewidth": 0.6}
    ax.plot(points["price"], points["y"], markeredgecolor="white", zorder=4, **marks)


def draw_bars(ax: Axes, price: Any, y: Any, error: Any, color: str) -> None:
    """Error bars, which stop at zero since no amount is below it."""
    ax.vlines(price, np.maximum(y - error, 0), y + error, color, linewidth=1, zorder=3.5)


def draw_answers(ax: Axes, answers: pd.DataFrame, number: int, crowd: int) -> None:
    """Single answers, larger where more people gave them. `crowd` is the number on the figure."""
    dots = answers.groupby(["price", "y"]).size()
    ax.scatter(
        dots.index.get_level_values("price"),
        dots.index.get_level_values("y"),
        s=np.minimum(7 * np.sqrt(dots.to_numpy()), 60),
        color=axes.style(number)["color"],
        alpha=0.2 if crowd < 1000 else 0.12,
        linewidths=0,
        rasterized=len(dots) > MOST_VECTOR_MARKS,
    )


def legend_key(number: int, **changes: Any) -> Any:
    """A group's entry in a legend."""
    return Line2D([], [], **axes.style(number, **changes))


def _columns(panels: Sequence[Axes]) -> int:
    grid: Any = panels[0].get_gridspec()
    return int(grid.ncols)


def draw_reference(ax: Axes, value: float, text: str = "") -> None:
    """A horizontal reference line."""
    ax.axhline(value, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
    if text:
        place: dict[str, Any] = {
            "xycoords": ("axes fraction", "data"),
            "textcoords": "offset points",
        }
        place["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
        ax.annotate(text, (0, value), (4, -11), color=GREY, fontsize="small", **place)
