"""Log-likelihoods of simpler models, and the measures of fit that follow from them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from smdemand.choices.data.choice_sets import MOST_LABELS
from smdemand.choices.data.panel import Tasks
from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.fitting.integration_rule import Rule
from smdemand.choices.fitting.person_likelihood import ChoiceLikelihood
from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array
from smdemand.numerics.optimize import maximize


def fit_statistics(fit: ChoiceFit) -> pd.DataFrame:
    """See `ChoiceResults.fit_statistics`."""
    problem, sample = fit._problem, fit._problem.sample
    tasks, shares, choices = problem.tasks, np.nan, fit.llf
    if problem.spec.alt:
        shares = _constants_only(tasks, pd.factorize(problem.sets.labels(problem.spec.alt))[0])
    if problem.spec.indicators:
        alone = replace(problem.one_class(centred=False), indicators=[])
        choices = alone(fit._theta, derivatives=False).value
    table = pd.DataFrame(
        {"ll_zero": sample.equal_shares, "ll_shares": shares, "llf": [fit.llf, choices]},
        index=["model", "choices"],
    )
    table.loc["model", ["ll_zero", "ll_shares"]] += sample.marginal_answers
    table["rho2_zero"] = 1 - table["llf"] / table["ll_zero"]
    table["rho2_shares"] = 1 - table["llf"] / table["ll_shares"]
    whole = {"aic": fit.aic, "bic": fit.bic, "parameters": fit.df_modelwc}
    return table.assign(**{name: [value, np.nan] for name, value in whole.items()}).T


def _constants_only(tasks: Tasks, labels: Array) -> float:
    """The log-likelihood of a logit with only a constant for each label."""
    if tasks.ranks is not None:
        if labels.max() > MOST_LABELS:
            return np.nan
        dummies = replace(tasks, x=np.eye(labels.max() + 1)[labels, 1:]).stages
        exact = Rule.choose("auto", None, 0)
        logit = ChoiceLikelihood(Utility.plain(labels.max()), [], dummies, exact)
        return maximize(logit, np.zeros(labels.max())).value
    # Iterative scaling serves any number of labels.
    wins = np.bincount(labels[tasks.base], tasks.weights, labels.max() + 1)
    odds, value = wins / np.bincount(labels), -np.inf
    for _ in range(2000):
        totals = np.bincount(tasks.task, odds[labels])
        last, value = value, special.xlogy(wins, odds).sum() - tasks.weights @ np.log(totals)
        if value - last < 1e-11 * abs(value):
            break
        odds = wins / np.bincount(labels, (tasks.weights / totals)[tasks.task])
    return float(value)
