"""Q0, alpha, Pmax and the other metrics of a fit: by group, for the population, or by subject."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.measures.calibration import Calibration, inferred
from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.expected_peak import AT_EDGE, ExpectedPeak
from smdemand.consumption.measures.groups import Curves, Groups, Inferred
from smdemand.consumption.measures.people import people_of
from smdemand.consumption.measures.population import (
    CALIBRATED,
    NEVER_QUIT,
    QUIT_ALREADY,
    calibrated_metrics,
)
from smdemand.consumption.measures.price_search import HalfQuit, closed_breakpoint
from smdemand.curves.curve import Curve
from smdemand.curves.measures import Measure
from smdemand.integration.rules import hermite
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

EXPECTED_METRICS = ("pmax_expected", "omax_expected")
NEVER = "nonbuyers"
BUYERS = "among buyers"
NOT_A_BUYER = "of a typical person who would buy at none of the prices offered"
SURE = "this share is known, or on its boundary, so it has no standard error"
NEVER_BUYS = "this series is that of someone who never buys"
_PEAK = ("pmax", "omax", "qmax")
_PERSISTENCE = ("alpha_star", "ev", "ev_star")
_MEAN_NODES = 12
_NO_BUYERS = "nobody in this group buys"
_NO_ZEROS = "this model gives zeros no probability: fit it with censor= or zeros="

type Part = Callable[[Curves], dict[str, Measure]]


def metrics_table(
    results: MixedResults,
    *,
    by: str | Sequence[str] | None,
    at: Any,
    level: str,
    metrics: str | Sequence[str] | None,
    weights: str,
    calibrate: bool,
    extrapolate: bool,
    alpha: float,
) -> pd.DataFrame:
    """See `ConsumptionResults.metrics`."""
    alpha = checks.number("alpha", alpha, above=0, below=1)
    covariates, names = Covariates(results.model), metric_names(results, metrics)
    by, at = checks.names("by", by), covariates.chosen(at)
    groups = Groups.of(results, covariates, by, at, level, weights)
    own = covariates.observed(by, at) if checks.flag("calibrate", calibrate) else None
    measured = Metrics(groups, names, own, extrapolate=checks.flag("extrapolate", extrapolate))
    estimate, errors, df = measured.infer()
    curve = results.model.spec.curve
    kinds = [
        "probability" if name == NEVER else "real" if curve.is_signed(name) else "positive"
        for name in names
    ]
    columns = {
        "metric": np.array(names),
        "extrapolated": measured.extrapolated,
        "note": measured.notes,
    }
    found = estimate, np.where(measured.at_bound, np.nan, errors), df
    return groups.table(found, columns, np.array(kinds), measured.reasons, alpha)


def metric_names(results: MixedResults, metrics: str | Sequence[str] | None) -> list[str]:
    """The metrics asked for, checked; by default, all that this kind of model has."""
    curve, family = results.model.spec.curve, results.model.spec.family
    known = curve.metrics
    if curve.falls:
        known += ("breakpoint", *EXPECTED_METRICS * (family.of_buyers != family.on_curve))
    known += (NEVER,) * bool(family.mixture)
    if metrics is None:
        return list(known)
    names = [checks.one_of("metrics", name, known) for name in checks.names("metrics", metrics)]
    if not names:
        raise ValueError(f"metrics is empty. Choose from {checks.listing(known)}.")
    return list(dict.fromkeys(names))


class Metrics:
    """Groups by metrics. A population's are calibrated within the groups of any `own`."""

    def __init__(
        self,
        groups: Groups,
        names: Sequence[str],
        own: Sequence[str] | None = None,
        *,
        extrapolate: bool = False,
    ) -> None:
        self.groups, self.names, self.spec = groups, np.array(names), groups.model.spec
        curve = self.spec.curve
        self.is_calibrated = np.isin(
            names, [name for name in CALIBRATED if name != "q0" or not curve.needs_positive_price]
        )
        wanted = own is not None and bool(self.is_calibrated.any())
        self.calibration = Calibration.of(groups, own or [], wanted)
        self.is_calibrated &= self.calibration is not None
        self._model = ModelMetrics(groups, self.names[~self.is_calibrated].tolist(), extrapolate)
        shape = (len(groups.fitted), len(names))
        self.values, self.reasons = np.empty(shape), np.empty(shape, dtype=object)
        for place, found in zip(
            np.flatnonzero(~self.is_calibrated), self._model.measure(groups.fitted), strict=True
        ):
            self.values[:, place], self.reasons[:, place] = found.value, found.reason
        if self.calibration:
            own_columns = self.is_calibrated
            self._versions, self.reasons[:, own_columns] = calibrated_metrics(
                self.calibration, self.names[own_columns].tolist()
            )
            self.values[:, own_columns] = self._versions[0]
        self.at_bound = np.isin(self.reasons, [SURE, AT_EDGE, NEVER_BUYS]) & ~np.isnan(self.values)
        """True for a value that has no standard error."""
        self.at_bound &= (self.reasons != AT_EDGE) | np.isin(names, ["pmax", "pmax_expected"])

    def infer(
        self,
        then: Callable[[Array], Array] = np.asarray,
        df_of: Callable[[Array], Array] = np.asarray,
    ) -> Inferred:
        """A function of the table, with its errors and degrees of freedom.

        `then` treats each metric alike, keeps any leading axes, and leaves the metrics second.
        `df_of` does the same for the degrees of freedom of calibrated metrics.
        """
        found = []
        if not self.is_calibrated.all():
            found.append(self.groups.infer(lambda curves: then(self._model(curves))))
        if self.calibration:
            with np.errstate(all="ignore"):
                df = np.broadcast_to(self.calibration.df()[:, None], self._versions.shape[1:])
                found.append(inferred(then(self._versions), df_of(df)))
        order = np.argsort(np.argsort(self.is_calibrated, kind="stable"))
        estimate, errors, df = (
            np.concatenate(parts, axis=1)[:, order] for parts in zip(*found, strict=True)
        )
        return estimate, errors, df

    @property
    def extrapolated(self) -> Array:
        """True for a metric that belongs to a price beyond those offered."""
        lowest, _, highest = self.spec.x_range
        price = np.where(np.isin(self.names, ["q0", "breakpoint"]), self.values, np.nan)
        price[:, self.names == "q0"] = np.where(self.is_calibrated[self.names == "q0"], 0.0, np.nan)
        for peak in (_PEAK, EXPECTED_METRICS):
            if (some := np.isin(self.names, peak) & ~self.is_calibrated).any():
                price[:, some] = self._model.found(self.groups.fitted)[peak[0]].value[:, None]
        beyond = (
            self.calibration.is_beyond(price)
            if self.calibration
            else (price < lowest) | (price > highest)
        )
        is_of_curve = ~np.isin(self.names, [NEVER, "breakpoint"])
        return (beyond | np.outer(self._never_buys, is_of_curve)) & ~np.isnan(self.values)

    @property
    def _never_buys(self) -> Array:
        """Whether a hurdle's own random effect has each typical person quit at every price offered.

        The curve is then carried over from people whose effects are far from typical.
        """
        curves, family = self.groups.fitted, self.spec.family
        if self.groups.level != "typical" or "zeros" not in self.spec.varying:
            return np.zeros(len(curves), dtype=bool)
        predictors, ends = curves.predictors, self.spec.x_range[::2]
        least = np.minimum(*(family.log_odds(predictors.given(np.float64(end))) for end in ends))
        return np.bincount(curves.group, curves.weights * least) > 0

    @property
    def notes(self) -> Array:
        """Groups by metrics: whom each describes, where that is not everyone."""
        everyone = np.isin(
            self.names,
            [NEVER, *CALIBRATED, self.spec.curve.parts[0].name]
            if self.groups.level == "population"
            else [NEVER],
        )
        of_buyers = ~everyone & bool(self.spec.family.mixture) & (self.groups.level != "subject")
        notes = np.where(of_buyers, BUYERS, "").astype(object)
        return np.where(self._never_buys[:, None] & ~everyone, NOT_A_BUYER, notes)


class ModelMetrics:
    """The model's own metrics, as a function of curves near the fitted ones.

    Draws of the subjects' curves may be given as `fitted`, in place of their posterior means.
    """

    def __init__(
        self, groups: Groups, names: Sequence[str], extrapolate: bool, fitted: Curves | None = None
    ) -> None:
        self.groups, self.names, self.spec = groups, list(names), groups.model.spec
        self.population, self.extrapolate = groups.level == "population", extrapolate
        self.fitted = self._of_buyers(fitted or groups.fitted)
        expected = EXPECTED_METRICS + _PEAK * (groups.level != "typical")
        others = set(names) - {*expected, "breakpoint", NEVER}
        self._parts: list[Part] = [partial(_means if self.population else _one_curve, names=others)]
        if moved := sorted(
            groups.parts_moved_by_price & {part.name for part in self.spec.curve.parts}
        ):
            reason = f"the formula for {moved[0]} uses price, so there is no one curve"
            self._parts = [_undefined([*names, "pmax", "pmax_expected"], reason)]
            return
        if set(names) & set(expected):
            self._parts.append(self._expected_peak(expected))
        if "breakpoint" in names:
            self._parts.append(self._breakpoint())

    def __call__(self, curves: Curves) -> Array:
        return np.column_stack([found.value for found in self.measure(curves)])

    def found(self, curves: Curves) -> dict[str, Measure]:
        """Every measure that the work for `names` gives."""
        own = self._of_buyers(curves)
        with np.errstate(all="ignore"):
            return {name: measure for part in self._parts for name, measure in part(own).items()}

    def measure(self, curves: Curves) -> list[Measure]:
        """The measures in `names`."""
        found, never = self.found(curves) if self.names else {}, curves.never
        if self.spec.family.mixture:
            # A subject is taken for a non-buyer where that is more likely than not.
            is_subject = self.groups.level == "subject"
            none, why = (never > 0.5, NEVER_BUYS) if is_subject else (never == 1, _NO_BUYERS)
            amounts = [self.spec.curve.parts[0].name, "omax", "omax_expected"] * (
                self.groups.level != "typical"
            )
            found = {
                name: m.replaced(none, 0.0 if name in amounts else np.nan, why)
                for name, m in found.items()
            }
            found[NEVER] = Measure.unless(never).replaced(
                is_subject | (never % 1 == 0), never, SURE
            )
        return [found[name] for name in self.names]

    def _of_buyers(self, curves: Curves) -> Curves:
        if self.groups.level != "subject":
            return curves
        return replace(curves, predictors=curves.predictors.with_zero_chance(0.0))

    def _expected_peak(self, names: Sequence[str]) -> Part:
        if reason := self.groups.why_undefined("mean"):
            return _undefined(names, reason)
        groups, offered = self.groups, None
        if groups.level == "subject" and not self.extrapolate:
            keys = [name for block in self.spec.blocks for name in block.groups]
            own = people_of(groups.results).price_range(
                groups.grid.cells, list(dict.fromkeys(keys))
            )
            offered = tuple(np.resize(each, len(self.fitted)) for each in own)
        # One person's sharp breakpoint is a step, which no search should have to find.
        stepped = bool(groups.model.layout.renamed) and not self.population
        peak = ExpectedPeak(self.fitted, offered, stepped=stepped)

        def part(curves: Curves) -> dict[str, Measure]:
            price, spent, amount = peak.measures(curves)
            return dict(zip(names, (price, spent, price, spent, amount), strict=False))

        return part

    def _breakpoint(self) -> Part:
        if not self.spec.family.has_zeros:
            return _undefined(["breakpoint"], _NO_ZEROS)
        groups = self.groups
        closed = not (self.population or groups.parts_moved_by_price - {"sigma"})
        closed = closed and closed_breakpoint(self.fitted.predictors) is not None
        if not closed and (reason := groups.why_undefined("prob_zero")):
            return _undefined(["breakpoint"], reason)
        half = None if closed else HalfQuit(self.fitted)

        def part(curves: Curves) -> dict[str, Measure]:
            if half is None:
                price = closed_breakpoint(curves.predictors)
            else:
                price = np.nan_to_num(half.locate(curves)[0], nan=np.inf, posinf=np.inf)
                price = np.where(half.starts_below, 0.0, price)
            cases = [(price == 0, QUIT_ALREADY), (np.isinf(price), NEVER_QUIT)]
            return {"breakpoint": Measure.unless(price, *cases)}

        return part


def _undefined(names: Sequence[str], reason: str) -> Part:
    return lambda curves: dict.fromkeys(
        names, Measure.unless(np.zeros(len(curves)), (True, reason))
    )


def _one_curve(curves: Curves, names: set[str]) -> dict[str, Measure]:
    """At least these measures. The others are left out, since some take a search."""
    curve, values = curves.predictors.spec.curve, curves.predictors.values
    found = Curve.measures(curve, values)
    if names & set(_PERSISTENCE):
        found |= curve.persistence(np.broadcast_arrays(*values))
    return found if names <= set(found) else curve.measures(values)


def _means(curves: Curves, names: set[str]) -> dict[str, Measure]:
    """The buyers' means of the curve's parts, and of alpha_star and essential value.

    The first part is the level, which is 0 for those who never buy.
    """
    p, found = curves.predictors, dict[str, Measure]()
    curve, n_parts = p.spec.curve, len(p.spec.curve.parts)
    loadings = np.zeros((len(p), n_parts, 1)) if p.loadings is None else p.loadings[:, -n_parts:]
    for part, value, variance in zip(
        curve.parts, p.values, (loadings**2).sum(axis=2).T, strict=False
    ):
        mean = curves.average(np.exp(value + variance / 2) if part.is_log else value)
        found[part.name] = Measure.unless(mean * (1 if found else 1 - curves.never))
    if not names & set(_PERSISTENCE):
        return found
    if not curve.parts[1].is_log and "alpha" in p.spec.varying and p.loadings is not None:
        no_mean = "it has no mean, because a normal alpha can be 0 or less"
        return found | _undefined(_PERSISTENCE, no_mean)(curves)
    root = np.linalg.qr(np.dstack([loadings, 0 * loadings]).swapaxes(1, 2), mode="r")
    nodes, log_weights = hermite(_MEAN_NODES if loadings.any() else 1)
    z, weights = (
        np.reshape(np.meshgrid(nodes, nodes), (2, -1)),
        np.exp(log_weights[:, None] + log_weights).ravel(),
    )
    values = np.array(p.values[:2])[:, :, None] + np.einsum("rdp,dn->prn", root, z)
    for name, own in curve.persistence([*values, *p.values[2:]]).items():
        mean = curves.average(own.value @ weights)
        found[name] = Measure.unless(mean, (np.isnan(mean), max(own.reason.ravel())))
    return found
