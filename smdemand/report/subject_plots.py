"""A small panel for each subject or series, on one figure or over many pages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import LineCollection
lazy from matplotlib.figure import Figure

from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.report import axes, numbers
from smdemand.report.curve_plots import BESIDE, GREY, PAGE_SIZE, Scales, heading, legend_key
from smdemand.report.labels import METRIC_NAMES

DEFAULT_PANELS = 12
MOST_PAGES = 1000
_PAGE_ROWS, _PAGE_COLUMNS = 5, 4
_TEXT_SIZE, _LINE = 8, 10  # In points.
_LONGEST_TITLE = 26


def values_line(values: Mapping[str, float]) -> str:
    """Named values for a panel, less those that are not defined."""
    known = {name: value for name, value in values.items() if not np.isnan(value)}
    names = METRIC_NAMES | {"interaction": "I"}
    return ", ".join(f"{names.get(name, name)} {numbers.brief(v)}" for name, v in known.items())


def find(argument: str, labels: pd.Index, wanted: Any) -> Array:
    """The places of one label, or of several."""
    one = not pd.api.types.is_list_like(wanted) or (labels.nlevels > 1 and type(wanted) is tuple)
    wanted = [wanted] if one else list(dict.fromkeys(wanted))
    places = {label: place for place, label in enumerate(labels)}
    if not wanted:
        raise ValueError(f"{argument} is empty. Name at least one, or leave it out.")
    for label in wanted:
        if label not in places:
            raise ValueError(
                f"{argument} has {label!r}, which is not in the fit. "
                f"{checks.suggestion(label, places)}"
            )
    return np.array([places[label] for label in wanted], dtype=np.intp)


@dataclass(frozen=True)
class Panels:
    """What the panels show. Both frames have `panel`, `group`, `price` and `y`."""

    titles: list[str]
    lines: list[list[tuple[int | None, str]]]
    """Each panel's lines of parameters, each with the group whose colour it takes, or None."""
    answers: pd.DataFrame
    curves: pd.DataFrame
    """It also has `series`, and may have `typical`."""
    names: Sequence[Any]
    """The groups' names."""
    legend: str | None
    scales: Scales

    def figure(self, given: Sequence[Axes], title: str) -> Figure:
        """Every panel, on the `given` axes or else on a new figure."""
        count = checks.count("The number of panels", len(self.titles), most=axes.MOST_PANELS)
        if given:
            figure, panels = axes.get_panels(count, given=given)
            corner = panels[-1]
            for panel in panels:
                self.scales.label(panel)
        else:
            columns = min(count, max(4, int(np.ceil(np.sqrt(count)))))
            rows = -(-count // columns)
            keys = [*map(axes.group_label, self._entries()), self.legend or ""]
            right = 0.9 + 0.085 * max(map(len, keys)) if len(keys) > 2 else 0.3
            size = (0.8 + 2.0 * columns + right, 1.15 + (1.7 + self._headroom) * rows)
            figure = pyplot.figure(figsize=size)
            panels = self._grid(figure, rows, columns, count, (0.8, right, 0.65, 0.4))
            corner = panels[columns - 1]
            figure.suptitle(axes.literal(title), y=1 - 0.1 / size[1], fontsize="medium")
        self._draw(panels, 0)
        self._scale(panels if given else panels[:1])
        if len(entries := self._entries()) > 1:
            axes.legend(corner, entries, title=self.legend, **BESIDE)
        return figure

    def pages(self, title: str) -> Iterator[Figure]:
        """One figure, drawn anew for each page, since making axes costs more than filling them."""
        size, count = _PAGE_ROWS * _PAGE_COLUMNS, len(self.titles)
        n_pages = checks.count("The number of pages", -(-count // size), most=MOST_PAGES)
        figure = Figure(figsize=PAGE_SIZE)
        panels = self._grid(figure, _PAGE_ROWS, _PAGE_COLUMNS, size, (0.95, 0.45, 0.85, 1.05))
        self._scale(panels[:1])
        panels[0].set_xlim(panels[0].get_xlim())
        _rule(panels)
        entries = self._entries()
        place: dict[str, Any] = {
            "bbox_to_anchor": (0.5, 0.945),
            "bbox_transform": figure.transFigure,
        }
        box = axes.legend(
            panels[0], entries, loc="upper center", ncols=4, fontsize="small", **place
        )
        box.set_visible(len(entries) > 1)
        for page in range(n_pages):
            used = min(size, count - page * size)
            for number, panel in enumerate(panels):
                for artist in [*panel.lines, *panel.texts]:
                    artist.remove()
                panel.set_visible(number < used)
                panel.xaxis.set_visible(number + _PAGE_COLUMNS >= used)
            self._draw(panels[:used], page * size)
            where = f"page {page + 1:,} of {n_pages:,}"
            figure.suptitle(f"{axes.literal(title)} ({where})", y=0.965, fontsize="medium")
            yield figure

    def bundle(self, ax: Axes, title: str) -> Figure:
        """All the curves on one pair of axes."""
        faint = float(np.clip(2.5 / np.sqrt(self.curves["series"].nunique()), 0.06, 0.8))
        for group, rows in self.curves.groupby("group"):
            points, style = rows[["price", "y"]].to_numpy(), axes.style(group)
            lines = np.split(points, np.flatnonzero(np.diff(rows["series"])) + 1)
            looks = {"colors": style["color"], "linestyles": style["linestyle"], "alpha": faint}
            ax.add_collection(LineCollection(lines, linewidths=0.8, **looks), autolim=False)
        self._scale([ax])
        self.scales.label(ax)
        heading(ax, title)
        if len(self.names) > 1:
            entries = {name: legend_key(i, marker="") for i, name in enumerate(self.names)}
            axes.legend(ax, entries, title=self.legend, **BESIDE)
        return axes.get_axes(ax)[0]

    @property
    def _headroom(self) -> float:
        """The inches above a panel that its title and its lines take."""
        return (22 + _LINE * max(map(len, self.lines))) / 72

    def _grid(
        self, figure: Figure, rows: int, columns: int, count: int, margins: Sequence[float]
    ) -> list[Axes]:
        """Panels that share scales. The margins are left, right, bottom and top, in inches."""
        (width, height), (left, right, bottom, top) = figure.get_size_inches(), margins
        tall = (height - bottom - top) / rows - self._headroom
        grid = figure.add_gridspec(rows, columns, wspace=0.1, hspace=self._headroom / tall)
        grid.update(left=left / width, right=1 - right / width, bottom=bottom / height)
        grid.update(top=1 - (top + self._headroom) / height)
        panels: list[Axes] = []
        for place in range(count):
            first = panels[0] if panels else None
            ax = figure.add_subplot(grid[place], sharex=first, sharey=first)
            ax.spines[["top", "right"]].set_visible(False)
            shown = {"labelleft": not place % columns, "labelbottom": place + columns >= count}
            ax.tick_params("both", labelsize="small", **shown)
            panels.append(ax)
        x, y = (left + width - right) / 2 / width, (bottom + height - top) / 2 / height
        figure.supxlabel(
            axes.literal(self.scales.x), x=x, y=(bottom - 0.55) / height, size="medium"
        )
        figure.supylabel(axes.literal(self.scales.y), x=(left - 0.7) / width, y=y, size="medium")
        return panels

    def _scale(self, panels: Sequence[Axes]) -> None:
        price, y = self.answers["price"], self.answers["y"]
        top = np.fmin(self.curves["y"].max(), 3 * y.max())
        for panel in panels:
            panel.update_datalim([(price.min(), y.min()), (price.max(), y.max())])
            panel.autoscale_view()
            self.scales.apply(panel, price, np.append(y, top))

    def _draw(self, panels: Sequence[Axes], first: int) -> None:
        """Fill the axes with the panels from `first` on."""
        answers, curves = (
            frame[frame["panel"].between(first, first + len(panels) - 1)]
            for frame in (self.answers, self.curves)
        )
        for (panel, group), rows in answers.groupby(["panel", "group"]):
            marks = axes.style(group, linestyle="", markersize=4, markeredgewidth=0)
            panels[panel - first].plot(*_points(rows, "y"), zorder=4, **marks)
        for (panel, group, _), rows in curves.groupby(["panel", "group", "series"]):
            ax, line = panels[panel - first], axes.style(group, marker="")
            ax.plot(*_points(rows, "y"), linewidth=1.3, zorder=3, **line)
            if "typical" in rows:
                ax.plot(*_points(rows, "typical"), "--", color=GREY, linewidth=1)
        most = max(map(len, self.lines))
        for ax, title, lines in zip(panels, self.titles[first:], self.lines[first:], strict=False):
            # The end of a long name is kept too, since identifiers often share their start.
            title = title if len(title) <= _LONGEST_TITLE else f"{title[:9]}…{title[-16:]}"
            heading(ax, title, y=1, pad=6 + _LINE * most)
            for number, (group, text) in enumerate(lines, 1):
                color = "0.25" if group is None else axes.style(group)["color"]
                place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
                offset = (0, 4 + _LINE * (most - number))
                ax.annotate(
                    axes.literal(text), (0, 1), offset, color=color, size=_TEXT_SIZE, **place
                )

    def _entries(self) -> dict[Any, Any]:
        entries = {name: legend_key(number) for number, name in enumerate(self.names)}
        if "typical" in self.curves:
            entries["Typical"] = legend_key(0, color=GREY, marker="", linewidth=1, linestyle="--")
        return entries


def _rule(panels: Sequence[Axes]) -> None:
    """Give a page's panels a faint grid in place of inner ticks, which are slow to draw."""
    first = panels[0]
    to_panel = first.transData + first.transAxes.inverted()
    across = to_panel.transform([(x, 1) for x in first.get_xticks()])[:, 0]
    down = to_panel.transform([(1, y) for y in first.get_yticks()])[:, 1]
    lines = [[(x, 0), (x, 1)] for x in across] + [[(0, y), (1, y)] for y in down]
    for number, ax in enumerate(panels):
        grid = LineCollection(
            lines, colors="0.92", linewidths=0.6, transform=ax.transAxes, zorder=0
        )
        ax.add_collection(grid, autolim=False)
        ax.patch.set_visible(False)
        ax.tick_params(labelbottom=True)
        ax.yaxis.set_visible(not number % _PAGE_COLUMNS)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_label_coords(0, 0)  # Otherwise room is measured for a label on every page.


def _points(rows: pd.DataFrame, column: str) -> tuple[Array, Array]:
    return rows["price"].to_numpy(), rows[column].to_numpy()
