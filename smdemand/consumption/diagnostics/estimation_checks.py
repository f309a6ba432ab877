"""`check`: what the estimation and the design say against a fit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from smdemand.consumption.diagnostics.influence_checks import (
    decisive_subjects,
    small_errors,
    wild_answers,
)
from smdemand.consumption.diagnostics.residual_checks import ResidualChecks
from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.people import people_of
from smdemand.core.estimate import no_maximum
from smdemand.core.inference import cluster_codes
from smdemand.core.variables import group_codes
from smdemand.mixed.residuals import FittedRows
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import first_rows
from smdemand.numerics.parallel import check_seed
from smdemand.report.checkup import Checkup, Finding
from smdemand.report.prose import counted, in_words

_MOST_INTEGRATION_ERROR = 0.1
_FEW_SUBJECTS = 15
_FEW_FOR_LARGE_SAMPLE_THEORY = 40
_RARE = 5
_WIDE_INTERVAL = 10
_TESTS = "Every test and interval."


def diagnose(res: MixedResults, seed: int | None) -> Checkup:
    """Run every check that this fit allows."""
    check_seed(seed)
    # Findings of one severity keep this order, which starts with what most often misleads.
    has_data, found = res.model.has_data, {}
    if has_data:
        found["wild answers"] = wild_answers(res)
    found["convergence"] = _convergence(res)
    if has_data and res.converged:
        found |= {"standard errors": small_errors(res), "influence": decisive_subjects(res)}
    if has_data:
        found["rare levels"] = _rare_levels(res)
    found |= {"sample size": _few_subjects(res), "integration": _integration(res)}
    if res.model.spec.curve.falls:
        found["Pmax"] = _pmax(res)
    if has_data and res.converged:
        found |= ResidualChecks(res, seed).checks()
    found |= {"boundaries": _boundaries(res), "rows left out": _left_out(res)}
    findings = [finding for some in found.values() for finding in some]
    if not res.model.has_data:
        message = "Residuals and zeros were not checked, since remove_data() discarded the rows."
        findings.append(Finding("no_data", "note", message, "Check before removing the data."))
    return Checkup(findings, found)


def _convergence(res: MixedResults) -> Iterator[Finding]:
    if res.converged:
        return
    spec = res.model.spec
    ways = [
        f"fix {name}, as in {name}=2" for name, shape in spec.shapes.items() if shape.absorbed_by
    ]
    ways += ["drop correlations with '||' or a random effect from re="] * bool(spec.blocks)
    ways += ["drop a term or merge rare levels", "raise maxiter"]
    yield Finding(
        "convergence",
        "problem",
        no_maximum(res.estimate.iterations, res.estimate.least_determined)
        + " Do not report its estimates. Its residuals were not checked.",
        f"One at a time: {'; '.join(ways)}.",
        "Every number.",
    )


def _boundaries(res: MixedResults) -> Iterator[Finding]:
    layout = res.model.layout
    if facts := layout.boundaries(res.estimate.params)[1]:
        yield Finding(
            "boundary",
            "caution",
            f"The random effects are on a boundary: {'; '.join(facts)}. The data cannot tell "
            "that many kinds of variation apart, and the other standard errors take it as known.",
            "Drop an effect whose SD is zero from re=, or drop correlations with '||'. "
            "If the coefficients hardly move, report the simpler model.",
            "The SDs and correlations, which have no intervals there.",
        )
    for name, shape in layout.spec.shapes.items():
        if limit := layout.limits.get(name):
            yield Finding(limit.name, "note", limit.finding, limit.advice)
        elif shape.absorbed_by and res.converged:
            lower, upper = res.conf_int().loc[name]
            if upper > _WIDE_INTERVAL * lower:
                yield Finding(
                    f"{name}_uncertain",
                    "note",
                    f"The data say little about {name} (95% interval {lower:.3g} to {upper:.3g}), "
                    f"and {shape.absorbed_by} trades off against it.",
                    f"Report alpha_star, Pmax and Omax, which depend less on {name}; or fix it.",
                    f"{name}, {shape.absorbed_by} and ev.",
                )


def _integration(res: MixedResults) -> Iterator[Finding]:
    error = res.integration_error
    if error <= _MOST_INTEGRATION_ERROR or not res.converged:
        return
    size = "an unknown amount" if np.isnan(error) else f"about {error:.2g}"
    advice = "Use fewer random effects, or make them uncorrelated with '||'."
    yield Finding(
        "integration",
        "caution",
        f"The log-likelihood is off from its true integral by {size}.",
        "Fit with integration='adaptive', the default." if res.model._laplace else advice,
        "AIC and likelihood-ratio tests, and less so the estimates.",
    )


def _few_subjects(res: MixedResults) -> Iterator[Finding]:
    subjects, cluster = res.n_groups, res.inference.cluster
    if subjects is not None and subjects < _FEW_SUBJECTS:
        yield Finding(
            "few_subjects",
            "note",
            f"With {subjects} subjects, the SDs and correlations of the random effects are "
            "imprecise, and maximum likelihood makes the SDs somewhat too small.",
            "Keep re= simple, and read the SDs' intervals as rough.",
            "The SDs and correlations, and population quantities.",
        )
    units, noun = res.model.spec.n_units, res._unit_name
    if cluster and res.model.has_data and cluster in res.model.variables.source:
        units, noun = int(cluster_codes(res.model, cluster).max() + 1), "cluster"
    if units >= _FEW_FOR_LARGE_SAMPLE_THEORY:
        return
    if not res.use_t:
        message = f"With {counted(units, noun)}, z tests give too many false positives."
        yield Finding(
            "small_sample", "caution", message, "Fit with use_t=True, the default.", _TESTS
        )
    elif res.cov_type != "nonrobust" and units < _FEW_SUBJECTS:
        message = f"Sandwich errors from {counted(units, noun)} are unstable, and often too small."
        advice = "Compare with the default errors of a fit with re=, and report the larger."
        yield Finding("small_sample", "caution", message, advice, _TESTS)


def _left_out(res: MixedResults) -> Iterator[Finding]:
    counts = res.model.spec.counts
    if counts.positive_after_zero:
        share = counts.positive_after_zero / (counts.rows + counts.after_zero)
        yield Finding(
            "positive_after_zero",
            "caution" if share > 0.01 else "note",
            f"stop_at_zero left out {counted(counts.positive_after_zero, 'positive answer')} "
            f"({share:.1%} of all) given after a zero, so not everyone's first zero was final.",
            "Refit with stop_at_zero=False and compare; screen() shows who reverses.",
            "Breakpoints, and forecasts at high prices, where those answers count as zeros.",
        )
    stopped = blank = 0
    if res.model.has_data:
        stopped = int(people_of(res).asked.stopped.sum())
        blank = min(counts.missing, stopped)
    if stopped and not res.model.spec.options.stop_at_zero:
        yield Finding(
            "stop_rule",
            "note",
            f"The task seems to have stopped after a zero, leaving {counted(stopped, 'price')} "
            "unasked. They count as zeros in means and forecasts, but not in the likelihood.",
            "Say in the paper how the task ended.",
            "Observed means, forecasts and population metrics.",
        )
    if counts.missing > blank:
        yield Finding(
            "missing",
            "note",
            f"The fit left out {counted(counts.missing - blank, 'row')} with a missing value.",
            "If a blank means that nothing was bought, make it 0.",
            "Forecasts, which fill a missing answer from the person's own curve.",
        )


def _rare_levels(res: MixedResults) -> Iterator[Finding]:
    model, covariates, rare = res.model, Covariates(res.model), []
    for name in covariates.parts:
        if covariates.levels(name) and name not in covariates.moved_by_price:
            pairs = pd.DataFrame({"level": covariates.column(name).array, "unit": model.units})
            sizes = pairs.drop_duplicates()["level"].value_counts(sort=False)
            # A level that every subject has is not rare, however few the subjects.
            for level, size in sizes[(sizes < _RARE) & (sizes < model.spec.n_units)].items():
                rare.append(f"{name} {checks.listing([level])} ({counted(size, res._unit_name)})")
    if rare:
        yield Finding(
            "rare_level",
            "caution",
            f"Little data stands behind {in_words(sorted(rare), 6)}. Such a coefficient depends "
            "on single answers and on the assumed normal shape.",
            "Merge the level with another, or leave its rows out and say so.",
            "That level's coefficients and metrics, and joint tests of its factor.",
        )


def _pmax(res: MixedResults) -> Iterator[Finding]:
    spec, curve = res.model.spec, res.model.spec.curve
    covariates = Covariates(res.model)
    if not res.converged:
        return
    if res.model.has_data:
        names = [name for name in covariates.parts if name not in covariates.moved_by_price]
        rows = first_rows(group_codes(res.model.variables.frame, names))
        values = FittedRows(res).typical.take(rows).values
    else:
        # Without the rows, only the shape can be tried, on a curve that falls.
        values = [[np.log(100.0)], [1.0], *(res._shapes[shape.name] for shape in curve.shapes)]
    pmax = curve.measures(values)["pmax"]

    def whose(mask: np.ndarray) -> str:
        if len(mask) == 1:
            return "the typical curve"
        return (
            f"{mask.sum():,} of the {len(mask):,} typical curves (one for each covariate pattern)"
        )

    undefined = pmax.reason != ""
    if undefined.any():
        yield Finding(
            "pmax_undefined",
            "caution",
            f"Pmax and Omax are undefined for {whose(undefined)}: {pmax.reason[undefined][0]}.",
            "Report the observed Pmax and Omax from observed()"
            + (", or use a larger k or equation='simplified'." if curve.has_k else "."),
            "Pmax, Omax and Qmax at the typical level.",
        )
    elif res.model.has_data and (beyond := pmax.value > spec.x_range[2]).mean() > 0.1:
        yield Finding(
            "pmax_extrapolated",
            "note",
            f"Pmax lies above the highest price, {spec.x_range[2]:g}, for {whose(beyond)}, "
            "so it rests on the equation's shape rather than on data.",
            "Say so when you report it, and add higher prices to the next study.",
            "Pmax, Omax and Qmax at the typical level.",
        )
