"""Figures of each group's curve: demand, expenditure, elasticity and the chance of a zero."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.stats import qmc
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from scipy.interpolate import PchipInterpolator

from smdemand.consumption.fitting.rows import price_levels
from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.groups import Curves, Groups
from smdemand.consumption.measures.people import people_of
from smdemand.consumption.measures.quantities import interval_kind
from smdemand.consumption.text.names import Names
from smdemand.core.design import two_sides
from smdemand.core.parameters import critical_value, interval
from smdemand.core.variables import group_codes
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows
from smdemand.report import axes, curve_plots
from smdemand.report.curve_plots import Layers, Scales, draw_reference, legend_key, price_grid
from smdemand.report.labels import words
from smdemand.report.raw_plot import MOST_GROUPS, MOST_IN_A_PANEL, in_panels

_MOST_DEFAULT_GROUPS = 12
_POINTS = 120
_BAND_POINTS = 24
_BAND_DRAWS = 512
_LEAST_CHANCE = 1e-12
_VAST = 1e4  # A band whose edges are usually this many times apart would only hide the rest.
By = str | Sequence[str] | None


def demand(
    res: MixedResults,
    ax: Any,
    *,
    by: By = None,
    at: Any = None,
    level: str | None = None,
    weights: str = "proportional",
    which: str | None = None,
    data: str | None = None,
    alpha: float | None = 0.05,
    panels: bool | str | None = None,
    log_price: bool = True,
    log_consumption: bool = True,
) -> Figure:
    """Consumption against price."""
    view = GroupView(res, by, at, level, weights, data, alpha)
    if which is None:
        which = "mean" if view.groups.level == "population" else "curve"
    checks.one_of("which", which, ["mean", "curve", "mean_positive"])
    return view.draw(ax, panels, which, scales_of(res, log_price, log_consumption))[0]


def expenditure(
    res: MixedResults,
    ax: Any,
    *,
    by: By = None,
    at: Any = None,
    level: str | None = None,
    weights: str = "proportional",
    data: str | None = None,
    alpha: float | None = 0.05,
    panels: bool | str | None = None,
    log_price: bool = True,
) -> Figure:
    """Price times mean consumption."""
    view = GroupView(res, by, at, level, weights, data, alpha)
    return view.draw(ax, panels, "expenditure", scales_of(res, log_price, False, y="Expenditure"))[
        0
    ]


def elasticity(
    res: MixedResults,
    ax: Any,
    *,
    by: By = None,
    at: Any = None,
    level: str = "typical",
    weights: str = "proportional",
    alpha: float | None = 0.05,
    panels: bool | str | None = None,
    log_price: bool = True,
) -> Figure:
    """The slope of log consumption on log price. An own-price one is -1 at the level's Pmax."""
    view = GroupView(res, by, at, level, weights, "none", alpha)
    falls = res.model.spec.curve.falls
    label = "Elasticity" if falls else "Cross-price elasticity (above 0: a substitute)"
    figure, drawn = view.draw(ax, panels, "elasticity", scales_of(res, log_price, False, y=label))
    for each in drawn:
        draw_reference(each, -1.0 * falls, "Unit elasticity (Pmax)" * (falls and each is drawn[0]))
        if falls:
            each.set_ylim(min(each.get_ylim()[0], -1.15), None)
    return figure


def prob_zero(
    res: MixedResults,
    ax: Any,
    *,
    by: By = None,
    at: Any = None,
    level: str | None = None,
    weights: str = "proportional",
    data: str | None = None,
    alpha: float | None = 0.05,
    panels: bool | str | None = None,
    log_price: bool = True,
) -> Figure:
    """The chance of a zero, or of an answer below `censor`."""
    view = GroupView(res, by, at, level or "population", weights, data, alpha)
    scales = scales_of(res, log_price, False, y="Probability of zero")
    figure, drawn = view.draw(ax, panels, "prob_zero", scales)
    for each in drawn:
        draw_reference(each, 0.5)
        each.set_ylim(-0.03, 1.03)
    return figure


def scales_of(res: MixedResults, log_x: bool, log_y: bool, *, y: str | None = None) -> Scales:
    """Axes named for the formula's two sides."""
    return Scales.of(two_sides(res.model.formula), res.model.spec.curve.falls, log_x, log_y, y)


def default_factors(covariates: Covariates, fixed: Any = ()) -> list[str]:
    """The model's factors, for as long as their combinations fit on one figure."""
    chosen: list[str] = []
    count = 1
    for name, parts in covariates.parts.items():
        if name not in fixed and name not in covariates.moved_by_price and parts != {"sigma"}:
            size = len(covariates.levels(name) or ())
            if size and count * size <= (_MOST_DEFAULT_GROUPS if chosen else MOST_GROUPS):
                chosen, count = [*chosen, name], count * size
    return chosen


def check_groups(count: int) -> None:
    """Refuse more groups than a legend can hold."""
    if count > MOST_GROUPS:
        raise ValueError(
            f"by and at make {count:,} groups; a plot takes {MOST_GROUPS}. "
            "Choose a few values, as in at={'age': [20, 40]}."
        )


class GroupView:
    """The groups of one figure, with their data."""

    def __init__(
        self,
        res: MixedResults,
        by: By,
        at: Any,
        level: str | None,
        weights: str,
        data: str | None,
        alpha: float | None,
    ) -> None:
        self.res, self.covariates = res, Covariates(res.model)
        self.data = (
            data if data is None else checks.one_of("data", data, ["all", "average", "none"])
        )
        self.alpha = alpha if alpha is None else checks.number("alpha", alpha, above=0, below=1)
        chosen = self.covariates.chosen(at)
        names = checks.names("by", by)
        if by is None and all(len(values) == 1 for values in chosen.values()):
            names = default_factors(self.covariates, chosen)
        if level == "subject":
            raise ValueError("level='subject' has its own figure: use kind='subjects'.")

        def groups(level: str) -> Groups:
            return Groups.of(res, self.covariates, names, chosen, level, weights)

        self.groups = groups(level or "population")
        if level is None and self.groups.why_undefined("mean"):
            self.groups = groups("typical")
        self.labels = self.groups.grid.labels
        check_groups(len(self.labels))
        self.names = list(self.labels.itertuples(index=False, name=None)) or [""]
        self.titles = axes.titles_of(self.labels)

    def layers(self, which: str, scales: Scales) -> Layers:
        """One kind of prediction for every group, with the data that it describes."""
        if reason := self.groups.why_undefined(which):
            raise ValueError(f"There is no curve of {which!r} to plot. {reason}")
        zeros = bool(self.res.model.spec.counts.zeros)
        return Layers(self._curves(which, scales), *self._observed(which), zeros)

    def draw(
        self, ax: Any, panels: bool | str | None, which: str, scales: Scales
    ) -> tuple[Figure, list[Axes]]:
        """The figure and its panels."""
        given, layers = axes.given_axes(ax), self.layers(which, scales)
        outer = self._panel_columns(panels, given)
        inner = [name for name in self.labels if name not in outer]
        panel_of, style_of = (self._codes(columns) for columns in (outer, inner))
        crowded = style_of.max() >= MOST_IN_A_PANEL or which in ("expenditure", "prob_zero")
        if self.data == "average" or (self.data is None and crowded):
            layers = layers._replace(answers=None)
        curves, wide = _without_vast_bands(layers.curves, which)
        layers = layers._replace(curves=curves)
        titles = axes.titles_of(self.labels[outer].iloc[first_rows(panel_of)])
        keyed = not len(self.labels.columns)
        points = f"; points: {layers.in_sentence}" * bool(layers.average and not keyed)
        points = f" ({wide} too wide to draw)" * bool(wide) + points
        figure, drawn = curve_plots.group_panels(
            titles, given, scales, self.heading(which) + points
        )
        for group, (place, number) in enumerate(zip(panel_of, style_of, strict=True)):
            curve, averages, answers = (
                frame if frame is None else frame[frame["group"] == group] for frame in layers[:3]
            )
            if answers is not None:
                curve_plots.draw_answers(
                    drawn[place], answers, number, len(answers) * len(self.names) // len(drawn)
                )
            shade = 0.2 if style_of.max() < MOST_IN_A_PANEL else 0.1
            curve_plots.draw_curve(drawn[place], curve, number, shade)
            if averages is not None:
                curve_plots.draw_averages(drawn[place], averages, axes.style(number))
        entries: dict[Any, Any] = {}
        if inner:
            keys = self.labels[inner].iloc[first_rows(style_of)].itertuples(index=False, name=None)
            marks = {"marker": ""} if layers.averages is None else {}
            entries = {key: legend_key(number, **marks) for number, key in enumerate(keys)}
        elif keyed and layers.averages is not None:
            entries = {"Model": legend_key(0, marker="")}
            entries[textwrap.fill(layers.average, 20)] = legend_key(0, linestyle="")
            if layers.answers is not None:
                entries["Answers"] = legend_key(0, linestyle="", alpha=0.25, mew=0)
        extent = self.res.model.spec.x_range, layers.extent(scales.log_y)
        title = ", ".join(map(words, inner)) or None
        curve_plots.finish_panels(drawn, scales, *extent, entries, title, shared=not given)
        return figure, drawn

    def heading(self, which: str, *, alone: bool = True) -> str:
        """What the curves are. Unless it is `alone`, nothing is said that another fit may lack."""
        spec = self.res.model.spec
        who = "buyer" if spec.family.mixture and alone else Names(self.res).subject
        level = "Population" if self.groups.level == "population" else f"Typical {who}"
        if not spec.blocks and alone:
            level = "Pooled fit"
        what = {"mean": " mean", "curve": "'s curve", "mean_positive": " mean among buyers"}
        parts = [level + what.get(which, "")]
        if alone and not self.res.converged:
            parts.append("NOT CONVERGED")
        elif self.alpha is not None:
            parts.append(f"{100 * (1 - self.alpha):g}% band")
        return ", ".join(parts)

    def _panel_columns(self, panels: bool | str | None, given: Sequence[Axes]) -> list[str]:
        """The columns whose groups get a panel each. The others are told apart by colour."""
        columns = list(self.labels.columns)
        if isinstance(panels, str):
            if panels not in columns:
                raise ValueError(
                    f"panels={panels!r} is not one of the figure's factors. Add it to by=."
                )
            return [panels]
        if not in_panels(panels, len(self.labels), given):
            return []
        first, *others = sorted(columns, key=lambda name: -self.labels[name].nunique())
        few = self._codes(others).max() < MOST_IN_A_PANEL and len(given) != len(self.labels)
        return [first] if few and panels is None else columns

    def _codes(self, columns: Sequence[str]) -> Array:
        """Each group's combination of these columns, numbered in the order of the groups."""
        return pd.factorize(group_codes(self.labels, columns))[0]

    def _curves(self, which: str, scales: Scales) -> pd.DataFrame:
        count = len(self.labels)
        price = price_grid(self.res.model.spec.x_range, _POINTS, scales.log_x)

        def at(prices: Array) -> Any:
            def function(curves: Curves) -> Array:
                return curves.at(np.arange(count), np.tile(prices, (count, 1)), which)

            return function

        kind = interval_kind(self.res.model.spec.curve, which)
        columns = {"y": at(price)(self.groups.fitted)}
        if self.alpha is not None and self.res.converged:
            if self.groups.level == "population" and self.res.model.spec.blocks:
                lower, upper = self._smooth_band(at, price, columns["y"], kind)
            elif which == "elasticity":
                lower, upper = self._drawn_band(at(price))
            else:
                _, errors, df = self.groups.infer(at(price))
                margin = critical_value(self.alpha, df) * errors
                lower, upper = interval(columns["y"], margin, kind)
            columns |= {"lower": lower, "upper": upper}
        where = {"group": np.repeat(np.arange(count), len(price)), "price": np.tile(price, count)}
        return pd.DataFrame(where | {name: values.ravel() for name, values in columns.items()})

    def _smooth_band(self, at: Any, price: Array, y: Array, kind: str) -> tuple[Array, Array]:
        """A population's band: costly but smooth, so found at some prices and interpolated.

        A chance averaged over normal effects has a normal's tails, so its band is on that scale.
        """
        assert self.alpha is not None
        # A hurdle moves fastest next to price zero.
        knots = np.unique([1, *np.linspace(0, len(price) - 1, _BAND_POINTS).round().astype(int)])
        rough, errors, df = self.groups.infer(lambda curves: at(price[knots])(curves.roughly()))
        z = special.ndtri(np.clip(y, _LEAST_CHANCE, 1 - _LEAST_CHANCE))
        density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        unit = {"positive": y, "probability": density}.get(kind, np.ones_like(y))
        with np.errstate(all="ignore"):
            relative = (
                critical_value(self.alpha, df)
                * errors
                / (rough if kind == "positive" else unit[:, knots])
            )
        # Where the value is all but zero its error is rounding, so a neighbour's serves.
        lost = ~np.isfinite(relative) | ((kind == "probability") & (np.abs(z[:, knots]) > 6))
        relative = (
            pd.DataFrame(relative).mask(lost).bfill(axis=1).ffill(axis=1).fillna(0).to_numpy()
        )
        margin = PchipInterpolator(knots, relative, axis=1)(np.arange(len(price)))
        return interval(special.ndtr(z) if kind == "probability" else y, margin * unit, kind)

    def _drawn_band(self, function: Callable[[Curves], Array]) -> tuple[Array, Array]:
        """Percentiles over the estimates' sampling distribution, with k on its log scale.

        Elasticity has a trough, where the delta method's band would pinch shut and then balloon.
        """
        assert self.alpha is not None
        res, parameters = self.res, self.res.model.parameters
        own = {part.name for part in res.model.spec.curve.parts}
        about_curve = [
            p.role in ("coefficient", "shape") and own.issuperset(p.parts) for p in parameters
        ]
        moved, params = np.flatnonzero(about_curve), res.estimate.params
        cov = res.inference.cov[np.ix_(moved, moved)]
        values, vectors = np.linalg.eigh(cov)
        normal = special.ndtri(qmc.Sobol(len(moved), seed=0).random(_BAND_DRAWS))
        widen = critical_value(self.alpha, res.inference.df[moved].min())
        widen = widen / critical_value(self.alpha, np.inf)
        shifts = np.zeros((_BAND_DRAWS, len(params)))
        shifts[:, moved] = widen * normal @ (vectors * np.sqrt(np.abs(values))).T
        drawn = interval(params, shifts, np.array([p.kind for p in parameters]))[1]
        with np.errstate(all="ignore"):
            curves = [function(self.groups.curves(row)) for row in drawn]
        lower, upper = np.quantile(curves, [self.alpha / 2, 1 - self.alpha / 2], axis=0)
        return lower, upper

    def _observed(self, which: str) -> tuple[pd.DataFrame | None, pd.DataFrame | None, str]:
        """Each group's average at each price, its answers, and the average's name."""
        model = self.res.model
        if self.data == "none" or (self.data is None and not model.has_data):
            return None, None, ""
        people = people_of(self.res)
        asked, person = people.asked.known(), people.person[people.known]
        table, price, y = asked.table, asked.price, asked.y
        family, group = model.spec.family, np.zeros(len(y), dtype=np.intp)
        # A number held at a chosen value has no rows of its own, unless it is a design's level.
        if len(self.labels.columns):
            keys = pd.MultiIndex.from_frame(self.labels.astype(object))
            group = keys.get_indexer(pd.MultiIndex.from_frame(table[keys.names].astype(object)))
        zero, y = family.is_zero(y), family.recorded(y)
        y = {"expenditure": price * y, "prob_zero": zero * 1.0}.get(which, y)
        # The points describe the same people as the curve does.
        left_out = None
        if which == "mean_positive" or (which == "curve" and family.of_buyers != family.on_curve):
            left_out = zero
        elif family.mixture and self.groups.level == "typical":
            left_out = (np.bincount(asked.series, ~zero) == 0)[asked.series]
        answers = pd.DataFrame({"group": group, "price": price, "y": y, "at": price_levels(price)})
        answers = answers.assign(person=person)[
            group >= 0 if left_out is None else (group >= 0) & ~left_out
        ]
        if answers.empty:
            return None, None, ""
        # Each person counts once at a price, since their own answers are not independent.
        own = answers.groupby(["group", "at", "person"])["y"].mean().groupby(["group", "at"])
        if which == "curve":
            averages, name = own.median().to_frame().assign(error=np.nan), "median"
        else:
            averages = own.mean().to_frame().assign(error=own.sem())
            name = "share ± SE" if which == "prob_zero" else "mean ± SE"
        name = f"Observed {name}" + " of buyers" * (left_out is not None)
        name += ", 0 once stopped" * bool(asked.stopped.any() and left_out is not zero)
        return averages.rename_axis(["group", "price"]).reset_index(), answers, name


def _without_vast_bands(curves: pd.DataFrame, which: str) -> tuple[pd.DataFrame, int]:
    """The curves, and the number of bands that were blanked."""
    if "lower" not in curves or which in ("elasticity", "prob_zero"):
        return curves, 0
    upper, lower = curves["upper"], curves["lower"]
    is_wide = (lower >= 0) & (upper > _VAST * lower) & (upper > 10 * curves["y"].max())
    vast = is_wide.groupby(curves["group"]).transform("mean") > 0.5
    blanked = curves.assign(lower=lower.mask(vast), upper=upper.mask(vast))
    return blanked, curves["group"][vast].nunique()
