"""`check`: what the estimation, the estimates and the answers say against a choice fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.fitting.accuracy import NOISY_ERRORS, allowed_error
from smdemand.choices.measures.contrasts import Contrasts, Setting
from smdemand.choices.measures.probabilities import Predictor
from smdemand.choices.text.facts import NO_PANEL
from smdemand.core.estimate import no_maximum
from smdemand.numerics import checks
from smdemand.report.checkup import Checkup, Finding
from smdemand.report.prose import counted, in_words

_FEW_PEOPLE = 40
_SMALL_SHARE, _SMALL_CLASS, _LOW_ENTROPY = 0.05, 25, 0.6
_WRONG_SIGN_SHARE = 0.05  # A normal price coefficient is noted if this share of people like price.
_ERROR_RATIO = 1.25  # Robust standard errors this many times the reported ones are noted.
_SHARE_GAP, _SHARE_Z = 0.02, 3.5  # A fitted share misses if by this much, and by so many errors.
_MANY_NON_TRADERS, _LEAST_TASKS = 0.05, 4
_LEAST_ERROR = 0.1  # An integration error below this is of no account.
_AFFECTS = {
    "convergence": "Every estimate.",
    "starts": "Every estimate, and any comparison by AIC or BIC.",
    "boundary": "Standard errors, and tests of that parameter.",
    "infinite": "Those coefficients, and values in money or importance that rest on them.",
    "integration": "Estimates, AIC and likelihood-ratio tests.",
    "noisy_errors": "Standard errors, p-values and intervals.",
    "no_panel": "The SDs or classes, which a panel tells far better.",
    "small_sample": "P-values and intervals.",
    "small_class": "That class's coefficients, and the choice of the number of classes.",
    "price_effect": "wtp and welfare.",
    "price_sign": "wtp, welfare, and forecasts of a change in price.",
    "dependence": "Standard errors, p-values and intervals.",
    "shares": "Forecasts of shares, elasticities and welfare.",
}


def diagnose(fit: ChoiceFit, price: str | None) -> Checkup:
    """Run every check that this fit allows."""
    problem, spec = fit._problem, fit._problem.spec
    found = {
        "convergence": _convergence(fit),
        "boundaries": _boundaries(fit),
        "integration": _integration(fit),
        "sample size": _people(fit),
    }
    if spec.classes:
        found["classes"] = _classes(fit)
    usual = {"price", "cost"} & set(spec.quantities()[0]) or spec.numeraire is not None
    if fit.converged and (price is not None or usual):
        found["price"] = _price(fit, spec.price_column(price))
    if problem.has_data and fit.converged:
        found["standard errors"] = _dependence(fit)
        found |= {"shares": _shares(fit), "non-traders": _non_traders(fit)} if spec.alt else {}
    findings = [each for some in found.values() for each in some]
    findings = [replace(each, affects=_AFFECTS.get(each.name, "")) for each in findings]
    if not problem.has_data:
        message = "The answers were not checked, since remove_data() discarded the rows."
        findings.append(Finding("no_data", "note", message, "Check before removing the data."))
    return Checkup(findings, found)


def _convergence(fit: ChoiceFit) -> Iterator[Finding]:
    spec, (n_best, n_starts) = fit._problem.spec, fit._problem.starts
    if not fit.converged:
        ways = ["use fewer classes"] * bool(spec.classes) + ["drop a nest"] * bool(spec.nests)
        ways += ["make fewer coefficients random"] * bool(spec.random)
        ways += ["drop a term or merge rare levels", "raise maxiter"]
        message = no_maximum(fit.estimate.iterations, fit.estimate.least_determined)
        advice = f"One at a time: {'; '.join(ways)}."
        yield Finding("convergence", "problem", f"{message} Do not report its estimates.", advice)
    elif n_best == 1 and (n_starts > 1 or spec.classes):
        yield Finding(
            "starts",
            "caution",
            f"Only one of {counted(n_starts, 'start')} reached this maximum, so there may be a "
            "higher one.",
            f"Fit with starts={min(max(4 * n_starts, 40), 1000)} and another seed, and see that "
            "llf does not rise.",
        )


def _boundaries(fit: ChoiceFit) -> Iterator[Finding]:
    if facts := fit._problem.layout.boundary(fit._theta, fit.estimate.held)[1]:
        yield Finding(
            "boundary",
            "caution",
            f"The maximum is on a boundary: {'; '.join(facts)}. The data show no such variation "
            "or nest, and the other standard errors take that as known.",
            "Drop that coefficient from random=, the correlation, or the nest. If the coefficients "
            "hardly move, report the simpler model.",
        )
    if fit._infinite.any():
        names = checks.listing(np.array(fit.model.exog_names)[fit._infinite], 6)
        yield Finding(
            "infinite",
            "caution",
            f"There is no finite estimate of {names}, because a class always or never does "
            "something, such as opting out.",
            "Describe that class by what it does, and do not report those numbers. Or use fewer "
            "classes, or put the term in shared=.",
        )


def _integration(fit: ChoiceFit) -> Iterator[Finding]:
    problem = fit._problem
    weight = problem.tasks.weights.mean() if problem.has_data else 1.0
    allowed = max(2 * allowed_error(problem.rule, fit.n_groups), _LEAST_ERROR) * weight
    if fit.converged and fit.integration_error > allowed:
        yield Finding(
            "integration",
            "caution",
            f"The log-likelihood is off from its true integral by about "
            f"{fit.integration_error:.2g}, which can move the estimates, and any AIC or "
            "likelihood-ratio test.",
            "Raise draws=, or leave it out so that the fit chooses.",
        )
    for note in (note for note in fit.estimate.notes if note.startswith(NOISY_ERRORS)):
        message, advice = note.split(". ", 1)
        yield Finding("noisy_errors", "caution", f"{message}.", advice)


def _people(fit: ChoiceFit) -> Iterator[Finding]:
    spec = fit._problem.spec
    if spec.has_tastes and not spec.keys.id:
        message, advice = NO_PANEL.split(". ", 1)
        yield Finding("no_panel", "caution", f"{message}.", advice)
    if fit.n_groups < _FEW_PEOPLE and not fit.use_t:
        message = f"With only {fit.n_groups} people, z tests give too many false positives."
        yield Finding("small_sample", "caution", message, "Fit with use_t=True.")


def _classes(fit: ChoiceFit) -> Iterator[Finding]:
    summary = fit._class_summary
    sizes = summary.shares * fit.n_groups
    small = np.flatnonzero((summary.shares < _SMALL_SHARE) | (sizes < _SMALL_CLASS))
    if len(small):
        listed = (f"class {k + 1} ({summary.shares[k]:.1%}, or {sizes[k]:.0f})" for k in small)
        yield Finding(
            "small_class",
            "caution",
            f"Few people are in {in_words(listed)}. Such a class may not recur in another sample.",
            "Compare with a fit that has one class fewer.",
        )
    if summary.entropy < _LOW_ENTROPY:
        yield Finding(
            "entropy",
            "note",
            f"The entropy is {summary.entropy:.2f}, so many people's class is uncertain.",
            "Do not assign people to classes. Use membership= or class_profiles to describe them.",
        )


def _price(fit: ChoiceFit, price: str) -> Iterator[Finding]:
    problem, contrasts = fit._problem, Contrasts(fit._problem, None)
    if contrasts.summaries[price].levels:
        return
    money = -contrasts.slopes(price, contrasts.settings(price) or [Setting({})]).swapaxes(0, 1)
    for fault in fit._faults_at(money, contrasts.centre, 0.05):
        if fault.unsure.any():
            state = "is positive" if fault.wrong_sign.any() else "is not told from zero"
            yield Finding(
                "price_effect",
                "caution",
                f"The effect of {price} {state}{fault.where}, so there is no willingness to pay or "
                "welfare to report from it.",
                "Report coefficients or importance. See that price is not tied to a quality that "
                "the formula leaves out.",
            )
    utility, spec = problem.spec.utility, problem.spec
    for row in np.flatnonzero(utility.signs == 0):
        if spec.coding.names[column := spec.random[row]] == price:
            by_class = fit._theta[problem.layout.places]
            sds = [max(np.linalg.norm(utility.factor(own)[row]), 1e-300) for own in by_class]
            share = fit._class_summary.shares @ special.ndtr(by_class[:, column] / sds)
            if share > _WRONG_SIGN_SHARE:
                yield Finding(
                    "price_sign",
                    "caution",
                    f"The normal coefficient of {price} says that {share:.0%} of people prefer to "
                    "pay more, and it leaves welfare with no mean.",
                    f"Use random={{{price!r}: '-lognormal'}}.",
                )


def _dependence(fit: ChoiceFit) -> Iterator[Finding]:
    if (
        fit.cov_type != "nonrobust"
        or not fit._problem.spec.keys.id
        or fit._problem.spec.keys.weights
    ):
        return
    ratios = (fit.bsejhj / fit.bse).dropna()
    if ratios.empty:
        return
    if ratios.median() > _ERROR_RATIO:
        size = f"typically {ratios.median():.1f}"
    elif not fit._problem.spec.has_tastes and (most := _largest_ratio(fit)) > _ERROR_RATIO * (
        1 + np.sqrt(len(ratios) / fit.n_groups)  # What chance alone gives the largest.
    ):
        size = f"up to {most:.1f}"
    else:
        return
    yield Finding(
        "dependence",
        "caution",
        f"Standard errors that are robust by person are {size} times those reported. A person's "
        "answers are more alike than the model allows.",
        "Fit with cov_type='HC0', or let tastes vary with random= or classes=.",
    )


def _largest_ratio(fit: ChoiceFit) -> float:
    """The largest ratio of a robust to a usual standard error, over all contrasts.

    People may differ in only one taste, such as that for one product over another.
    """
    free, influence = ~fit.estimate.at_bound, fit.estimate.influence
    assert influence is not None
    usual = fit.estimate.cov[np.ix_(free, free)]
    whitened = np.linalg.solve(np.linalg.cholesky(usual), influence[:, free].T)
    return float(np.linalg.norm(whitened, 2))


def _shares(fit: ChoiceFit) -> Iterator[Finding]:
    problem = fit._problem
    sets, tasks, labels = problem.sets, problem.tasks, [e.label for e in problem.alternatives.each]
    if not labels:
        return
    codes, labels = pd.factorize(sets.labels(str(problem.spec.alt)), sort=True)
    gaps = fit.model.endog - Predictor(problem, fit._theta, "population").rows(sets)
    by_person = np.zeros((fit.n_groups, len(labels)))
    np.add.at(
        by_person, (sets.person, codes), gaps * tasks.weights[sets.task] / tasks.weights.sum()
    )
    gap, error = by_person.sum(axis=0), by_person.std(axis=0) * np.sqrt(fit.n_groups)
    missed = np.flatnonzero(np.abs(gap) > np.maximum(_SHARE_GAP, _SHARE_Z * error))
    if len(missed):
        listed = (f"{labels[k]} by {-100 * gap[k]:+.1f}" for k in missed)
        yield Finding(
            "shares",
            "caution",
            f"The fitted shares of {problem.spec.alt} miss the observed ones, in points of "
            f"percentage: {in_words(listed)}.",
            "Give the alternatives constants, if they have none. Before a forecast, use calibrate.",
        )


def _non_traders(fit: ChoiceFit) -> Iterator[Finding]:
    problem = fit._problem
    sets, tasks = problem.sets, problem.tasks
    picked = sets.labels(str(problem.spec.alt)).iloc[tasks.base].groupby(tasks.person)
    always = picked.first()[(picked.nunique() == 1) & (tasks.n_tasks >= _LEAST_TASKS)]
    if len(always) > _MANY_NON_TRADERS * fit.n_groups:
        counts = always.astype(object).value_counts()
        listed = in_words((f"{count:,} {label}" for label, count in counts.items()), 6)
        yield Finding(
            "non_traders",
            "note",
            f"{len(always) / fit.n_groups:.0%} of people picked the same {problem.spec.alt} in "
            f"every task ({listed}). Their answers say little about the attributes.",
            "Report it. Random constants or latent classes allow for such people; or refit "
            "without them and compare.",
        )
