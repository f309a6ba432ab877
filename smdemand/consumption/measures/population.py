"""The metrics of a population's calibrated curve."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import special
from scipy.stats import qmc
lazy from scipy.interpolate import CubicSpline

from smdemand.consumption.measures.calibration import NUDGE, Calibration
from smdemand.consumption.measures.corrections import link_of
from smdemand.numerics.arrays import Array

CALIBRATED = {
    "q0": "q0",
    "pmax": "pmax",
    "pmax_expected": "pmax",
    "omax": "omax",
    "omax_expected": "omax",
    "qmax": "qmax",
    "breakpoint": "breakpoint",
}
"""The metrics that calibration changes, and what each is on the calibrated curve."""
# Steps in log price: between the model's own values, the draws' search, and the estimate's.
_MODEL_STEP, _DRAW_STEP, _FINE_STEP = 0.4, 0.025, 0.001
_BEYOND = 7.0  # A breakpoint is sought this far above the highest log price.
_DRAWS, _MOST_COMPONENTS = 1024, 32
_STILL_RISING = "spending is highest at the highest price offered, so its peak was not reached"
_NOTHING_SPENT = "nothing was bought at any price"
QUIT_ALREADY = "the chance of a zero is above one half even at the lowest prices"
NEVER_QUIT = "the chance of a zero never rises through one half"

type Locator = Callable[[Array, Array], Array]
"""From log prices and curves over them, each curve's log price of interest."""


def calibrated_metrics(calibration: Calibration, names: Sequence[str]) -> tuple[Array, Array]:
    """Versions by groups by metrics, and the reason for any NaN."""
    wanted, n = {CALIBRATED[name] for name in names}, len(calibration.entries)
    found: dict[str, tuple[Array, Array]] = {}
    # A formula that uses price may not hold below the prices offered.
    free = calibration.groups.model.spec.x_range[0] * bool(calibration.groups.parts_moved_by_price)
    with np.errstate(all="ignore"):
        if "q0" in wanted:
            found["q0"] = (
                calibration.at(np.full((n, 1), free), "mean")[..., 0],
                calibration.reasons("mean"),
            )
        if wanted & {"pmax", "omax", "qmax"}:
            found |= _peaks(calibration)
        if "breakpoint" in wanted:
            found["breakpoint"] = _breakpoints(calibration)
    versions, reasons = zip(*(found[CALIBRATED[name]] for name in names), strict=True)
    return np.stack(versions, axis=2), np.column_stack(reasons)


def _peaks(calibration: Calibration) -> dict[str, tuple[Array, Array]]:
    def highest(log_price: Array, means: Array) -> Array:
        return log_price[(means * np.exp(log_price)).argmax(axis=-1)]

    price, _, top = _search(calibration, "mean", highest)
    spent = price[0] * calibration.at(np.nan_to_num(price[0], nan=1.0)[:, None], "mean")[..., 0]
    cases = [np.isnan(price[0]), spent[0] == 0, np.isclose(price[0], top)]
    own = calibration.reasons("mean")
    reasons = np.select(cases, [own, _NOTHING_SPENT, _STILL_RISING], own)
    price, spent = (np.where(np.any(cases, axis=0), np.nan, each) for each in (price, spent))
    return {"pmax": (price, reasons), "omax": (spent, reasons), "qmax": (spent / price, reasons)}


def _breakpoints(calibration: Calibration) -> tuple[Array, Array]:
    def half(log_price: Array, shares: Array) -> Array:
        after = np.where((shares >= 0.5).any(axis=-1), (shares >= 0.5).argmax(axis=-1), -1)
        low, high = (
            np.take_along_axis(shares, (after - back)[..., None], -1)[..., 0] for back in (1, 0)
        )
        step = (log_price[after] - log_price[after - 1]) * (high - 0.5) / (high - low)
        return log_price[after] - np.where(after > 0, step, 0.0)

    price, bottom, top = _search(calibration, "prob_zero", half)
    if np.isclose(price[0], top).any() and link_of(calibration.groups, "prob_zero").uses_model:
        further, _, furthest = _search(calibration, "prob_zero", half, _BEYOND)
        price, top = np.where(np.isclose(price[0], top), further, price), furthest
    cases = [np.isclose(price[0], bottom), np.isclose(price[0], top)]
    reasons = np.select(cases, [QUIT_ALREADY, NEVER_QUIT], calibration.reasons("prob_zero"))
    return np.where(np.any(cases, axis=0), np.nan, price), reasons


def _search(
    calibration: Calibration, which: str, locate: Locator, beyond: float = 0.0
) -> tuple[Array, Array, Array]:
    """Versions of the price that `locate` finds for each group, and the ends of its search."""
    n, (_, lowest, highest) = len(calibration.entries), calibration.groups.model.spec.x_range
    # The model's curve is smooth and costly, so a spline stands for it.
    nodes = _steps(np.log([lowest, highest * np.exp(beyond)]), _MODEL_STEP)
    model = calibration.model(np.arange(n), np.tile(np.exp(nodes), (n, 1)), which)
    prices, ends = np.full(model.shape[:2], np.nan), np.full((2, n), np.nan)
    for group in np.flatnonzero(
        np.isfinite(model).all(axis=(0, 2)) & ~calibration.is_empty
    ).tolist():
        knots = (
            np.log(own[own > 0]) if ((own := calibration.prices(group)) > 0).sum() > 1 else nodes
        )
        knots, spline = (
            np.append(knots, knots[-1] + beyond),
            CubicSpline(nodes, model[:, group], axis=1),
        )
        fine, coarse = _steps(knots, _FINE_STEP), _steps(knots, _DRAW_STEP)
        first = CubicSpline(nodes, model[:1, group], axis=1)(fine)
        centre = locate(fine, calibration.corrected(group, np.exp(fine), which, first))[0]
        versions = calibration.corrected(group, np.exp(coarse), which, spline(coarse))
        if np.isfinite(versions).all():
            moves = _sensitivity(versions, lambda curves, x=coarse: locate(x, curves))  # type: ignore[misc]
            prices[:, group] = np.exp(centre + NUDGE * np.append(0.0, moves))
            ends[:, group] = np.exp(knots[[0, -1]])
    return prices, ends[0], ends[1]


def _sensitivity(versions: Array, locate: Callable[[Array], Array]) -> Array:
    """How a price moves with each source of error, scaled to its SD over the sampling distribution.

    Observed curves are bumpy, so a peak jumps between prices where a derivative would not show it.
    """
    sources, sizes, shapes = np.linalg.svd(
        (versions[1:] - versions[0]) / NUDGE, full_matrices=False
    )
    # The sign of a component is arbitrary, and must not change the draws.
    signs = np.where(shapes @ np.sqrt(np.arange(1, shapes.shape[1] + 1)) < 0, -1.0, 1.0)
    size = min(len(sizes), _MOST_COMPONENTS)
    draws = _normal_draws()[:, :size] * signs[:size]
    found = locate(versions[0] + draws * sizes[:size] @ shapes[:size])
    slopes = (found - found.mean()) @ draws
    return sources[:, :size] @ slopes * found.std() / (np.linalg.norm(slopes) + 1e-300)


@cache
def _normal_draws() -> Array:
    return special.ndtri(qmc.Sobol(_MOST_COMPONENTS, seed=0).random(_DRAWS))


def _steps(knots: Array, longest: float) -> Array:
    """The knots, with even steps between them that are no longer than this."""
    between = [
        np.linspace(a, b, int(np.ceil((b - a) / longest)), endpoint=False)
        for a, b in pairwise(knots)
    ]
    return np.concatenate([*between, knots[-1:]])
