"""The figure of `fit_each`: each series' curve over its points."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from smdemand.numerics import checks
from smdemand.report import axes
from smdemand.report.curve_plots import Scales, price_grid
from smdemand.report.labels import capitalised
from smdemand.report.subject_plots import DEFAULT_PANELS, Panels, find, values_line


def plot_series(fits: Any, series: Any, ax: Any, log_price: bool, log_consumption: bool) -> Figure:
    """See `SeriesFits.plot`."""
    logs = checks.flag("log_price", log_price), checks.flag("log_consumption", log_consumption)
    given, labels, rows, curve = axes.given_axes(ax), fits._index, fits._rows, fits.equation
    most = {0: DEFAULT_PANELS, 1: len(labels)}.get(len(given), len(given))
    chosen = np.arange(min(most, len(labels))) if series is None else find("series", labels, series)
    panel = pd.Index(chosen).get_indexer(rows.series)
    answers = pd.DataFrame({"panel": panel, "group": 0, "price": rows.price, "y": rows.y})
    answers = answers[panel >= 0]
    if answers.empty:
        raise ValueError("These series have no answers to draw. Choose others with series=.")
    price = price_grid(answers["price"].to_numpy(), 120 if len(chosen) < 200 else 48, log_price)
    own = np.repeat(np.arange(len(chosen)), len(price))
    curves = pd.DataFrame({"panel": own, "group": 0, "series": own})
    y = fits._curve(chosen[:, None], price).ravel()
    curves = curves.assign(price=np.tile(price, len(chosen)), y=y)

    table, lines = fits.table.iloc[chosen], list[Any]()
    parts = [part.name for part in curve.parts]
    # A shape that all the series share is given once, in the title.
    shapes = [shape.name for shape in curve.shapes] * bool(np.isnan(fits.k))
    for row in table.to_dict("records"):
        peak = {name: row[name] for name in ("pmax", "omax") if name in row}
        texts = [capitalised(row["status"])]
        if row["status"] == "converged":
            texts = [values_line({name: row[name] for name in parts + shapes})]
            texts.append(values_line(peak | {"R²": row["r_squared"]}))
        lines.append([(None, text) for text in texts])
    keys = table.index.to_frame(index=False)
    titles = [""] if labels.names == [None] else axes.titles_of(keys)
    scales = Scales.of(fits._sides, curve.falls, *logs)
    panels = Panels(titles, lines, answers, curves, [""], None, scales)
    title = f"Least-squares fits of {len(chosen):,}"
    title += f" of {len(labels):,}" * (len(chosen) < len(labels)) + " series"
    title += "" if np.isnan(fits.k) else f", k = {fits.k:.4g}"
    return (
        panels.bundle(given[0], title)
        if len(given) == 1 < len(chosen)
        else panels.figure(given, title)
    )
