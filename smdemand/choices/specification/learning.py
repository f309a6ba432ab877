"""A model's options, checked against its data and turned into a specification."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.data.blanks import complete_tasks
from smdemand.choices.data.choice_sets import ChoiceSets, Keys
from smdemand.choices.data.panel import Tasks
from smdemand.choices.data.responses import Response
from smdemand.choices.specification import arguments
from smdemand.choices.specification.arguments import Options
from smdemand.choices.specification.centring import Centring
from smdemand.choices.specification.classes import Classes, shared_names
from smdemand.choices.specification.coding import Coding, Term, names_of, split
from smdemand.choices.specification.indicators import KINDS, Indicator
from smdemand.choices.specification.nests import learn_nests
from smdemand.choices.specification.reference_values import summarise
from smdemand.choices.specification.structure import Income, Specification, formulas_of, positive
from smdemand.core.design import Design, check_rank
from smdemand.core.habits import chosen_rows
from smdemand.core.variables import Variables, as_frame, gather, names_in, parse
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_USUAL_ALT = ("alt", "alternative")


def learn(
    formula: str, data: Any, scope: Mapping[str, Any], options: Options, subset: Any, missing: str
) -> tuple[Specification, ChoiceSets, Tasks]:
    """The specification, with the data as choice sets and as numbers."""
    latent, data = list(options.latent), as_frame("data", data)
    measured = arguments.measurement(options.indicators, latent)
    expression, terms = split(formula, latent)
    response = Response(expression, options.ranked, options.worst)
    named_alt = [options.alt] if options.alt else [n for n in _USUAL_ALT if n in data.columns][:1]
    variables = _variables(formula, data, scope, options, response, named_alt, list(measured))
    sets = _choice_sets(chosen_rows(variables, subset, "drop"), options.keys)
    sets = _with_lacking(sets, terms, named_alt)
    dropped: list[str] = []
    if checks.one_of("missing", missing, ["raise", "drop", "none"]) == "drop":
        sets, dropped = _without_blanks(sets, terms, options, response, list(measured))
    response.read(sets)
    normal = [key for key, distribution in options.random.items() if distribution == "normal"]
    coding, x = Coding.learn(terms, sets, latent, normal)
    coding = replace(coding, notes=[*dropped, *coding.notes])
    numeraire = arguments.numeraire(coding, options.wtp_space)
    random, signs, n_joint = arguments.random_columns(
        coding, options.random, options.correlated, numeraire
    )
    designs = [
        _design(f"latent[{name!r}]", text, sets, "person")[0]
        for name, text in options.latent.items()
    ]
    _check_latent(coding, x, random, designs, measured, sets)
    answers = sets.once("indicators", measured, "person", blanks=True).frame
    scale = None if options.scale is None else _design("scale", options.scale, sets, "task")[0]
    classes = None
    if options.classes > 1:
        shared = shared_names(options.shared, coding, random, n_joint)
        membership = _design("membership", options.membership or "~ 1", sets, "person")
        classes = Classes.learn(options.classes, *membership, shared)
    n_logs = len(options.elasticity) + (len(scale.names) - 1 if scale else 0)
    alt = options.alt or _find_alt(sets, list(coding.design.levels), named_alt)
    others = [scale, classes.membership if classes else None]
    spec = Specification(
        formula=formula,
        response=response,
        keys=sets.keys,
        alt=alt,
        coding=coding,
        random=random,
        signs=signs,
        n_correlated=n_joint,
        numeraire=numeraire,
        structural=designs,
        indicators=[_indicator(answers[name], *measured[name]) for name in measured],
        incomes=[_income(key, name, coding, sets) for key, name in options.elasticity.items()],
        scale=scale,
        nests=learn_nests(options.nests, alt, sets),
        classes=classes,
        summaries=summarise(sets, [coding.design, *designs, *filter(None, others)], latent),
        multiplier_centres=np.zeros(n_logs),
        multiplier_sds=np.ones(n_logs),
        covariate_sds=np.ones(sum(len(design.names) - 1 for design in designs)),
        centring=Centring(np.zeros(0), np.zeros(0)),
    )
    return _standardised(spec, sets, spec.tasks(sets, observed=True, x=x))


def _variables(
    formula: str,
    data: pd.DataFrame,
    scope: Mapping[str, Any],
    options: Options,
    response: Response,
    alt: list[str],
    indicators: list[str],
) -> Variables:
    """Every column that the model uses."""
    keys = options.keys
    others = {f"latent[{name!r}]": text for name, text in options.latent.items()}
    others |= {} if options.scale is None else {"scale": options.scale}
    others |= {} if options.membership is None else {"membership": options.membership}
    for argument, text in others.items():
        if used := [name for name, _ in names_in(argument, text) if name in options.latent]:
            raise ValueError(f"{argument} uses the latent {used[0]!r}. It takes only columns.")
    columns = {
        "id": checks.names("id", keys.id),
        "task": keys.task,
        "alt": alt,
        "worst": checks.names("worst", response.worst),
        "weights": checks.names("weights", keys.weights),
        "indicators": indicators,
        "elasticity": list(options.elasticity.values()),
    }
    formulas, left = formulas_of(formula, keys, list(options.latent)) | others, response.expression
    formulas["formula"] += f" + `{left}`" if left in data else f" + {{{left}}}"
    return gather(data, formulas, columns, scope)


def _choice_sets(variables: Variables, keys: Keys) -> ChoiceSets:
    sets = ChoiceSets(variables, keys)
    if keys.outside and not 0 < sets.outside.sum() < len(sets.outside):
        raise ValueError(
            f"outside={keys.outside!r} is true of {'every' if sets.outside.any() else 'no'} row. "
            "Check its spelling; pandas reads a level called 'None' as blank."
        )
    return sets


def _without_blanks(
    sets: ChoiceSets, terms: list[Term], options: Options, response: Response, indicators: list[str]
) -> tuple[ChoiceSets, list[str]]:
    """The tasks that have all that this model needs, and a note on the others."""
    of_people = filter(None, [options.membership, *options.latent.values()])
    per_person = [name for text in of_people for name, _ in names_in("formula", text)]
    per_person += options.elasticity.values()
    per_task = [name for name, _ in names_in("scale", options.scale or "1")]
    has_tastes = options.random or options.latent or options.classes > 1
    (per_person if has_tastes else per_task).extend(checks.names("weights", options.weights))
    per_row = [*names_of(terms), *checks.names("alt", options.alt)]
    return complete_tasks(
        sets,
        response,
        per_row=per_row,
        per_task=per_task,
        per_person=per_person,
        indicators=indicators,
    )


def _with_lacking(sets: ChoiceSets, terms: list[Term], named_alt: list[str]) -> ChoiceSets:
    """The sets, knowing which attributes some alternatives never have."""
    names = [name for name in names_of(terms) if name in sets.frame]
    blank = [name for name in names if sets.frame[name][~sets.outside].hasnans]
    if not blank:
        return sets
    factors = [name for name in names if not pd.api.types.is_numeric_dtype(sets.frame[name])]
    alt = _find_alt(sets, factors, named_alt)
    return sets if alt is None else sets.with_lacking(alt, blank)


def _check_latent(
    coding: Coding,
    x: Array,
    random: list[int],
    designs: list[Design],
    measured: Mapping[str, tuple[int, str]],
    sets: ChoiceSets,
) -> None:
    for k, name in enumerate(coding.latent):
        own = [j for j, column in enumerate(coding.columns) if column.latent == name]
        alone = any(not any(np.array_equal(x[:, j], x[:, r]) for r in random) for j in own)
        arguments.check_identified(
            name,
            sum(which == k for which, _ in measured.values()),
            len(designs[k].names) > 1,
            [coding.names[j] for j in own],
            alone and len(sets.task_rows) > len(sets.person_rows),
        )


def _standardised(
    spec: Specification, sets: ChoiceSets, tasks: Tasks
) -> tuple[Specification, ChoiceSets, Tasks]:
    """Standardise the covariates. Centring those of the scale parts it from the coefficients."""
    centres = tasks.logs.mean(axis=0) * (np.arange(tasks.logs.shape[1]) >= len(spec.incomes))
    logs, covariates = tasks.logs.std(axis=0), tasks.covariates.std(axis=0)
    tasks = replace(
        tasks, logs=(tasks.logs - centres) / logs, covariates=tasks.covariates / covariates
    )
    spec = replace(spec, multiplier_centres=centres, multiplier_sds=logs, covariate_sds=covariates)
    return replace(spec, centring=Centring.learn(spec.utility, tasks)), sets, tasks


def _design(argument: str, formula: str, sets: ChoiceSets, per: str) -> tuple[Design, Variables]:
    """A design by person or by task, whose first column is the intercept, and its rows."""
    variables = sets.once(argument, [name for name, _ in names_in(argument, formula)], per)
    if not hasattr(parsed := parse(argument, formula), "lhs") and "1" not in map(str, parsed):
        formula += " + 1"
    design, matrix = Design.learn(argument, formula, variables)
    design.check_row_by_row(variables, matrix)
    check_rank(argument, matrix, design.names)
    return design, variables


def _indicator(answers: pd.Series, latent: int, kind: str) -> Indicator:
    name, given = str(answers.name), answers.dropna().infer_objects()
    if given.nunique() < 2:
        raise ValueError(
            f"The indicator {name!r} has {'the same' if len(given) else 'no'} answer for everyone, "
            "so it measures nothing. Drop it."
        )
    return KINDS[kind].learn(name, latent, given)


def _income(key: str, variable: str, coding: Coding, sets: ChoiceSets) -> Income:
    """Every column that holds `key` shares the factor, as price and price:female do."""
    columns = [j for j, column in enumerate(coding.columns) if key in column.variables]
    values = positive("elasticity", variable, sets.once("elasticity", [variable], "person").frame)
    if values.min() == values.max():
        raise ValueError(f"{variable!r} in elasticity is the same for everyone. Drop elasticity=.")
    columns = columns or coding.find("elasticity", key)
    return Income(key, variable, float(np.median(values)), columns)


def _find_alt(sets: ChoiceSets, factors: list[str], usual: list[str]) -> str | None:
    """The column in the opt-out's condition, one called "alt", or else the first factor."""
    marks = [name for name in sets.keys.in_outside if name in factors]
    candidates = [*marks, *usual, *factors, *sets.keys.in_outside]
    inside = sets.frame[~sets.outside]
    usable = (name for name in candidates if name in inside and not inside[name].hasnans)
    return next(filter(sets.varies_in_tasks, usable), None)
