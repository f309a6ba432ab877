"""What every plot shares: axes, colours, log scales that show zero, and literal labels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy import matplotlib
lazy from matplotlib import pyplot, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.legend import Legend

from smdemand.core.markup import latex_text
from smdemand.numerics import checks
from smdemand.report.labels import level_text, words

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MOST_PANELS = 100
_MARKERS = "os^Dv"
_LINES = ("-", "--", ":", "-.")
_MOST_TICKS = 8


def get_axes(ax: Axes | None = None) -> tuple[Figure, Axes]:
    """The caller's axes and their figure, or new ones."""
    if ax is None:
        figure, panels = get_panels(1, size=(6.4, 4.4))
        return figure, panels[0]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    return ax.figure.figure, ax  # a subfigure's `figure` is the whole figure


def given_axes(ax: Any) -> list[Axes]:
    """The caller's `ax` as a list: none, one or several."""
    if ax is None:
        return []
    some = np.ravel(np.asarray(ax, dtype=object)) if np.iterable(ax) else [ax]
    return [get_axes(one)[1] for one in some]


def get_panels(
    count: int,
    *,
    size: tuple[float, float] = (3.4, 2.8),
    share: bool = False,
    given: Sequence[Axes] = (),
    columns: int | None = None,
) -> tuple[Figure, list[Axes]]:
    """The `given` axes, or a new figure with a near-square grid of panels of `size` inches."""
    if given:
        if len(given) < count:
            raise ValueError(
                f"This figure has {count} panels, and ax has {len(given)}. Pass a list with one "
                "Axes for each, or ask for fewer."
            )
        return get_axes(given[0])[0], list(given[:count])
    checks.count("The number of panels", count, most=MOST_PANELS)
    columns = columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    panels: list[Axes] = []
    for place in range(count):
        first = panels[0] if share and panels else None
        panels.append(figure.add_subplot(rows, columns, place + 1, sharex=first, sharey=first))
        panels[-1].spines[["top", "right"]].set_visible(False)
    return figure, panels


def style(number: int, **changes: Any) -> dict[str, Any]:
    """The `color`, `marker` and `linestyle` of a group. No two of the first 140 are alike."""
    return {
        "color": PALETTE[number % len(PALETTE)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "linestyle": _LINES[number // len(PALETTE) % len(_LINES)],
    } | changes


def log_scale(ax: Axes, axis: str, values: Any) -> None:
    """Make the "x" or "y" axis logarithmic over `values`, with a place for zero if they hold it.

    The axis is linear from zero to the smallest positive value. Pass the data rather than a
    curve that decays without end. Limits follow whatever is drawn, before or after this call.
    """
    checks.one_of("axis", axis, ["x", "y"])
    values = np.asarray(values, dtype=float)
    positive = values[np.isfinite(values) & (values > 0)]
    low, high = (positive.min(), positive.max()) if len(positive) else (1.0, 1.0)
    set_scale = ax.set_xscale if axis == "x" else ax.set_yscale
    line = ax.xaxis if axis == "x" else ax.yaxis
    if len(positive) and not (values <= 0).any():
        set_scale("log")
        ticks = _round_numbers(low, high)
    else:
        # Below a millionth of the top, a value is rounding error and would squeeze the rest.
        low = max(low, high * 1e-6)
        gap = max(0.3, 0.1 * math.log10(high / low))
        set_scale("symlog", linthresh=low, linscale=gap)
        ticks = [0.0, *(tick for tick in _round_numbers(low, high) if tick >= 0.75 * low)]
    line.set_major_locator(ticker.FixedLocator(ticks))
    line.set_major_formatter(ticker.FuncFormatter(lambda value, _: plain_number(value)))
    line.set_minor_locator(ticker.NullLocator())
    ax.autoscale_view()


def plain_number(value: float) -> str:
    """A number without an exponent or trailing zeros, such as 0.005 or 20,000."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value + 0.0, precision=6, fractional=False, trim="-")


def literal(text: Any) -> str:
    """Users' text for a title, label or tick, so that matplotlib does not read it as maths."""
    if matplotlib.rcParams["text.usetex"]:
        return latex_text(str(text))
    return str(text).replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else str(text)


def group_label(key: Any) -> str:
    """A group's name, from one label or a tuple of them. It is not yet `literal`."""
    return ", ".join(map(level_text, key if isinstance(key, tuple) else [key]))


def titles_of(labels: pd.DataFrame) -> list[str]:
    """A title for each row. A level that is not text is given with its factor's name."""
    return [
        ", ".join(
            value if isinstance(value, str) else f"{words(name)} {level_text(value)}"
            for name, value in row.items()
        )
        for row in labels.to_dict("records")
    ] or [""]


def legend(ax: Axes, entries: Mapping[Any, Any], *, title: Any = None, **options: Any) -> Legend:
    """A legend from users' labels to artists. `options` go to matplotlib's `legend`."""
    title = None if title is None else literal(title)
    options = {"frameon": False, "title": title} | options
    # The labels are set afterwards, since matplotlib hides those that start with an underscore.
    box = ax.legend(list(entries.values()), ["-"] * len(entries), **options)
    for text, key in zip(box.get_texts(), entries, strict=True):
        text.set_text(literal(group_label(key)))
    return box


def _round_numbers(low: float, high: float) -> list[float]:
    """The densest legible ticks from `low` to `high`, continued for two decades each way."""
    decades = range(math.floor(math.log10(low)) - 2, math.ceil(math.log10(high)) + 3)
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [float(f"{step}e{decade}") for decade in decades for step in steps]
        inside = sum(low <= tick <= high for tick in ticks)
        if inside <= _MOST_TICKS:
            break
    return ticks[:: max(1, math.ceil(inside / _MOST_TICKS))]
