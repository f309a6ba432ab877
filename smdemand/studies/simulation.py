"""`simulate`, and the kind of study that a source and its keywords describe."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.choices.model import ChoiceModel
from smdemand.choices.results import ChoiceResults
from smdemand.consumption.simulation import simulator
from smdemand.consumption.simulation.schedule import Factors
from smdemand.core.results import Results
from smdemand.numerics import checks
from smdemand.numerics.parallel import check_seed
from smdemand.studies.choice_study import DESIGN_KEYWORDS, MODEL_KEYWORDS, ChoiceStudy
from smdemand.studies.demand_study import DemandStudy
from smdemand.studies.study import Study


def _is_choice(source: Any, keywords: Mapping[str, Any]) -> bool:
    is_stated = not isinstance(source, Results)
    return isinstance(source, ChoiceResults | ChoiceModel) or (is_stated and "task" in keywords)


def check_study(function: Callable[..., Any], source: Any, keywords: Mapping[str, Any]) -> None:
    """Refuse a pilot that did not converge, and a keyword that no part of the study takes."""
    if isinstance(source, Results) and not source.converged and function is not simulate:
        raise ValueError(
            f"source is a fit that did not converge, so its estimates are no truth to plan on. Fit "
            f"a simpler pilot, or pass {function.__name__} stated parameters."
        )
    if not _is_choice(source, keywords):
        simulator.check_keywords(function, keywords)
        return
    known = [*MODEL_KEYWORDS, *DESIGN_KEYWORDS]
    for name in (name for name in keywords if name not in known):
        own = [each for each in inspect.signature(function).parameters if each != name]
        raise TypeError(
            f"{name}= is not an argument of {function.__name__} for a choice model. "
            f"{checks.suggestion(name, dict.fromkeys(known + own))}"
        )


def study_of(source: Any, data: Any, scope: Mapping[str, Any] | None, **keywords: Any) -> Study:
    """The study that the arguments of `simulate` describe."""
    kind = ChoiceStudy if _is_choice(source, keywords) else DemandStudy
    return kind(source, data, scope, **keywords)


def simulate(
    source: Any,
    data: Any = None,
    *,
    n: int | None = None,
    prices: Any = None,
    between: Factors | None = None,
    within: Factors | None = None,
    params: Any = None,
    whole: bool = False,
    after_zero: str = "drop",
    details: bool = False,
    seed: int | None = None,
    **model: Any,
) -> pd.DataFrame:
    """Simulate one study: new people, and their answers.

    Parameters
    ----------
    source : dict, Series or a fit
        Parameters, named as in a fit's `params`; or a fit, which also gives the model and the rows.
        A choice model that is not fitted serves too, with `params`.
    data : DataFrame, optional
        The design: a row for each answer, or a row for each person to cross with `prices`. For
        choices, a row for each alternative of each task; without an id column, everyone does all.
    n : int, optional
        The number of people in all. With `data` or a fit, its people serve as patterns, in their
        own proportions. If `re` nests people in something larger, n counts those.
    prices : list of float, optional
        The prices that each person meets in each condition.
    between : dict, optional
        Factors that people are dealt to in turn, as in `{"group": ["control", "treated"]}`.
        The first level is the reference. Repeat a level to give it more people.
    within : dict, optional
        Factors whose every level each person meets, keeping their random effects.
    params : dict, optional
        Values to use in place of those of `source`, or for terms that a fit lacks.
    whole : bool
        Round the answers to whole numbers.
    after_zero : {"drop", "zero", "missing"}
        With `stop_at_zero=True`, what becomes of the rows after a series' first zero.
    details : bool
        Add each row's `true_q0` and `true_alpha`, or the parts of a cross-price curve.
    seed : int, optional
        The same seed gives the same data.
    **model
        Arguments of `demand`, such as `re`, `censor`, `cap` and `stop_at_zero`. `formula` is
        "y ~ price" unless given. For the parameters of a cross-price curve, these are arguments of
        `cross_price`; with `task=` and `formula=`, arguments of `choice`.

    Returns
    -------
    DataFrame
        Long data. An answer below `censor` or below zero is 0, and one above `cap` is `cap`.

    Examples
    --------
    Simulate 40 people in two groups, where the treatment raises ln alpha by 0.5.

    >>> import smdemand as smd
    >>> truth = {"q0_Intercept": 2.5, "alpha_Intercept": -4.6, "alpha_group[T.treated]": 0.5}
    >>> truth |= {"sd_q0": 0.5, "sigma": 1.0}
    >>> design = {"prices": [0, 1, 2, 4, 8], "between": {"group": ["control", "treated"]}}
    >>> data = smd.simulate(truth, n=40, alpha="~ group", re="q0 | id", k=2, seed=1, **design)
    >>> len(data), list(data.columns)
    (200, ['id', 'group', 'price', 'y'])

    Simulate 50 people who each make two choices.

    >>> import pandas as pd
    >>> design = pd.DataFrame({"task": [1, 1, 2, 2], "price": [2, 4, 5, 3]})
    >>> smd.simulate({"price": -1}, design, n=50, formula="chosen ~ price", task="task").shape
    (200, 4)
    """
    design = {"n": n, "between": between, "params": params}
    recording = {"prices": prices, "within": within, "whole": whole, "after_zero": after_zero}
    recording["details"], scope = details, capture_context(1)
    if not _is_choice(source, model):
        return simulator.simulate(source, data, scope, seed=seed, **design, **recording, **model)
    usual = inspect.signature(simulate).parameters
    given = {name: value for name, value in recording.items() if value is not usual[name].default}
    check_study(simulate, source, model | given)
    study = ChoiceStudy(source, data, scope, **design, **model)
    return study.table(study.draw(np.random.default_rng(check_seed(seed))))
