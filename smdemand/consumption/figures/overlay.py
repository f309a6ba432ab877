"""`plot_fits`: the curves of several fits, over the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from smdemand.consumption.figures.group_figures import GroupView, scales_of
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.report import axes, curve_plots
from smdemand.report.tables import named_results

_MOST_FITS = 14
_KINDS = {
    "demand": None,
    "expenditure": "Expenditure",
    "prob_zero": "Probability of zero",
}


def plot_fits(
    results: Any,
    kind: str = "demand",
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    level: str | None = None,
    alpha: float | None = None,
    log_price: bool = True,
    log_consumption: bool = True,
    ax: Any = None,
) -> Figure:
    """Draw the curves of several demand or cross-price fits over their data.

    Parameters
    ----------
    results : list or dict of results
        The fits, 14 at most. A dict's keys name them in the legend. Fits to the same answers share
        one set of points, and otherwise each has its own.
    kind : {"demand", "expenditure", "prob_zero"}
        Consumption, spending, or the chance of a zero.
    by : str or list of str, optional
        Factors that every fit has. Each of their groups gets a panel.
    at : dict, optional
        Values of covariates that every fit has, as in `metrics`.
    level : {"population", "typical"}, optional
        The mean curve, which is the default if every fit has one, or the typical subject's.
    alpha : float, optional
        The significance level of the confidence bands. By default there are none.
    log_price, log_consumption : bool
        Whether the axis is logarithmic. Spending and chances are always on a linear axis.
    ax : Axes or list of Axes, optional
        Where to draw, with one for each panel. By default, on a new figure.

    Returns
    -------
    Figure
        The matplotlib figure.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("alcohol").query("id <= 40")
    >>> fits = {f"k = {k}": smd.demand("y ~ price", data, k=k, re="id").fit() for k in (1.5, 3)}
    >>> [text.get_text() for text in smd.plot_fits(fits).axes[0].get_legend().get_texts()]
    ['k = 1.5', 'k = 3', 'Observed mean ± SE']
    """
    y_label = _KINDS[checks.one_of("kind", kind, _KINDS)]
    logs = checks.flag("log_price", log_price), checks.flag("log_consumption", log_consumption)
    fits, given = named_results(results)[0], axes.given_axes(ax)
    checks.count("The number of results", len(fits), most=_MOST_FITS)
    for fit in fits.values():
        if not isinstance(fit, MixedResults):
            raise TypeError(
                f"results must be demand or cross-price fits, but it holds {checks.described(fit)}"
            )

    def views_at(level: str | None) -> list[GroupView]:
        names = checks.names("by", by)
        return [
            GroupView(fit, names, at, level, "proportional", None, alpha) for fit in fits.values()
        ]

    views = views_at(level)
    if len({view.groups.level for view in views}) > 1:
        views = views_at("typical")
    first = views[0]
    if any(view.names != first.names for view in views):
        raise ValueError(
            f"The fits do not have the same groups of by={by!r}. Choose some with at=."
        )
    which = (
        {"population": "mean", "typical": "curve"}[first.groups.level] if y_label is None else kind
    )
    scales = scales_of(first.res, logs[0], logs[1] and y_label is None, y=y_label)
    layers = [view.layers(which, scales)._replace(answers=None) for view in views]
    with_data = [each for each in layers if each.averages is not None]
    shared = all(each.same_averages(with_data[0]) for each in with_data)
    names = [name + ", NOT CONVERGED" * (not fit.converged) for name, fit in fits.items()]
    entries = {
        name: curve_plots.legend_key(i, **{"marker": ""} if shared else {})
        for i, name in enumerate(names)
    }
    title = first.heading(which, alone=False)
    if with_data and shared:
        entries[with_data[0].average] = curve_plots.legend_key(0, color="black", linestyle="")
    elif with_data:
        title += f"; points: {with_data[0].in_sentence}"

    figure, panels = curve_plots.group_panels(first.titles, given, scales, title)
    for group, panel in enumerate(panels):
        for number, each in enumerate(layers):
            curve_plots.draw_curve(panel, each.curves[each.curves["group"] == group], number, 0.12)
        for number, each in enumerate(layers):
            if each.averages is not None and not (shared and each is not with_data[0]):
                looks = axes.style(0, color="black") if shared else axes.style(number)
                curve_plots.draw_averages(
                    panel, each.averages[each.averages["group"] == group], looks
                )
    prices = np.concatenate([fit.model.spec.x_range for fit in fits.values()])
    extent = np.concatenate([each.extent(scales.log_y) for each in layers])
    curve_plots.finish_panels(panels, scales, prices, extent, entries, None, shared=not given)
    return figure
