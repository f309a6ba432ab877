"""Willingness to pay against a latent variable."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.measures.uncertainty import Uncertainty
from smdemand.choices.measures.wtp import Valuation
from smdemand.numerics import checks
from smdemand.report import axes
from smdemand.report.labels import coded

_REACH = 3.0  # The axis spans this many residual SDs to each side of the expected latent value.
_PEOPLE = 600  # The number of simulated people.


def plot_wtp(
    fit: ChoiceFit,
    latent: str | None,
    price: str | None,
    attributes: list[str],
    at: Mapping[str, Any] | None,
    alpha: float,
    rng: np.random.Generator,
    given: list[Axes],
) -> Figure:
    """A panel for each attribute level: the typical value, its interval, and simulated people."""
    spec, theta = fit._problem.spec, fit._theta
    if not spec.coding.latent:
        raise ValueError("plot_wtp needs a model with a latent variable. Use wtp() for a table.")
    latent = checks.one_of("latent", latent or spec.coding.latent[0], spec.coding.latent)
    valuation = Valuation(fit, price, at)
    grid = valuation.contrasts.grid
    if len(grid) > 1 or latent in grid:
        raise ValueError(f"at must give one value of each variable, and none of {latent!r}.")
    centre, n_random = valuation.contrasts.centre(theta)[0], len(spec.random)
    own = n_random + spec.coding.latent.index(latent)
    line = centre[own] + np.linspace(-_REACH, _REACH, 41)
    table = Valuation(fit, price, {**(at or {}), latent: line}).table(
        "typical", Uncertainty(fit, alpha)
    )
    table = table.replace([np.inf, -np.inf], np.nan)
    if table["estimate"].isna().all():
        raise ValueError(table["reason"].iloc[0])
    nodes = np.tile(centre[:, None], _PEOPLE)
    nodes[[*range(n_random), own]] += rng.standard_normal((n_random + 1, _PEOPLE))
    people = np.divide(*valuation.ratios(theta)[0].sides(nodes[None]))[0]

    pairs = [(row.label, row.attribute) for row in valuation.rows]
    for name in attributes:
        checks.one_of("attributes", name, dict.fromkeys(each for pair in pairs for each in pair))
    shown = [j for j, pair in enumerate(pairs) if set(pair) & set(attributes)]
    curves = table[["estimate", "lower", "upper"]].to_numpy().reshape(len(line), len(pairs), 3)
    moving = np.flatnonzero(~(np.ptp(curves[..., 0], axis=0) <= 1e-9)).tolist()
    shown = shown or moving or list(range(len(pairs)))
    figure, panels = axes.get_panels(len(shown), size=(3.6, 3.4), share=True, given=given)
    colour = axes.PALETTE[0]
    for j, ax in zip(shown, panels, strict=True):
        ax.axhline(0, color="0.8", linewidth=0.8)
        entries: dict[str, Any] = {}
        if n_random:
            entries["Simulated people"] = ax.scatter(
                nodes[own], people[j], 5, "0.6", alpha=0.5, linewidths=0
            )
        band = ax.fill_between(line, *curves[:, j, 1:].T, color=colour, alpha=0.25, linewidth=0)
        entries["Typical person"] = ax.plot(line, curves[:, j, 0], color=colour)[0]
        entries[f"{100 * (1 - alpha):g}% interval"] = band
        title = axes.literal(coded(pairs[j][0]))
        ax.set(title=title, xlabel=axes.literal(latent), xlim=line[[0, -1]])
        if ax is panels[0]:
            axes.legend(ax, entries, fontsize="small")
    # A price coefficient near zero gives a few people values that would flatten everything else.
    low, high = np.quantile(people[shown], [0.005, 0.995])
    low, high = min(low, np.nanmin(curves[:, shown])), max(high, np.nanmax(curves[:, shown]))
    for ax in panels if high > low else ():
        ax.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
    label = f"Willingness to pay, in units of {axes.literal(valuation.price)}"
    if given:
        panels[0].set_ylabel(label)
    else:
        figure.supylabel(label, fontsize="medium")
    return figure
