"""The model that a simulation draws from: stated parameters, or a fit's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.fitting.nonbuyers import curve_terms, formula_of
from smdemand.consumption.fitting.options import ConsumptionOptions, CrossOptions, DemandOptions
from smdemand.consumption.simulation.schedule import plain_formula
from smdemand.core.parameters import RANGES
from smdemand.core.variables import Variables
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.results import MixedResults
from smdemand.mixed.specification import Counts, Specification
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

# Under other values of these, a fit's numbers would describe other curves.
_BOUND_TO_FIT = ("formula", "equation", "k", "alpha_link", "log_price", "price_offset")


@dataclass(frozen=True)
class Truth:
    """A model with values for its parameters."""

    layout: MixedLayout
    params: Array

    @classmethod
    def of(
        cls,
        options: ConsumptionOptions,
        variables: Variables,
        stated: Mapping[str, Any],
        fit: MixedResults | None,
    ) -> Truth:
        """The model on these rows, with the `stated` parameters and then the fit's."""
        stated = dict(stated)
        if fit is None:
            spec = blank_specification(options, variables)
            limits, known = _stated_limits(spec, stated), {}
            stated = {name: value for name, value in stated.items() if name not in limits}
        else:
            spec, known = _inherited(fit.model.spec, options, variables), fit.params.to_dict()
            limits = list(fit.model.layout.limits)
        layout = MixedLayout(spec, limits)
        return cls(layout, _values(layout, stated, known))


def _stated_limits(spec: Specification, stated: Mapping[str, Any]) -> list[str]:
    """The shapes that are stated as infinite, or whose limit's own parameters are stated."""
    plain = {parameter.name for parameter in MixedLayout(spec).parameters}
    return [
        name
        for name, shape in spec.shapes.items()
        if shape.limit
        and (
            stated.get(name) == shape.limit.value == np.inf
            or any(p.name in stated.keys() - plain for p in MixedLayout(spec, [name]).parameters)
        )
    ]


def _stated_nonbuyers(options: ConsumptionOptions, stated: Mapping[str, Any]) -> Any:
    """A stated model has the part only if its parameters name it."""
    own = [name for name in stated if str(name).startswith("nonbuyers_")]
    return bool(own) and (
        "~ 1" if own == ["nonbuyers_Intercept"] else formula_of(curve_terms(options))
    )


def options_for(
    fit: MixedResults | None, model: Mapping[str, Any], stated: Mapping[str, Any]
) -> ConsumptionOptions:
    """The simulating model's options, with all that a fit learnt from its answers made explicit."""
    if fit is None:
        is_cross = any(str(name).startswith(("qalone_", "intercept_")) for name in stated)
        options = (CrossOptions if is_cross else DemandOptions)("y ~ price").changed(model)
        if getattr(options, "k", None) == "range":
            raise ValueError("k='range' comes from answers, and there are none yet. Give a number.")
        if options.nonbuyers == "auto":
            options = replace(options, nonbuyers=_stated_nonbuyers(options, stated))
        return replace(options, formula=plain_formula(options))
    spec = fit.model.spec
    learnt = spec.options.with_constants(spec.constants)
    options = learnt.changed({"formula": plain_formula(spec.options)}).changed(model)
    bound = [name for name in _BOUND_TO_FIT if name in model]
    if options.curve.scale != spec.curve.scale:
        bound += [name for name in ("censor", "zeros", "rounding") if name in model]
    if bound:
        raise ValueError(
            f"{bound[0]}={model[bound[0]]!r} would change what the fit's parameters mean. "
            "Simulate from stated parameters instead, or refit with it."
        )
    return options


def blank_specification(options: ConsumptionOptions, variables: Variables) -> Specification:
    """The specification of a model on rows that have no answers yet."""
    if not options.sides(variables)[1].any():
        raise ValueError("Every price is 0. Give at least one price above zero.")
    counts = Counts(len(variables.frame))
    return Specification.learn(options, variables, counts)[0]


def _inherited(
    fitted: Specification, options: ConsumptionOptions, variables: Variables
) -> Specification:
    """The fit's designs, with their levels, centres and knots, wherever the formula is the same."""
    same_effects = options.re == fitted.options.re
    if options.formulas == fitted.options.formulas and same_effects:
        return replace(fitted, options=options)
    spec = blank_specification(options, variables)
    kept = {p: d for p, d in fitted.designs.items() if options.formulas.get(p) == d.formula}
    same_effects &= options.random_terms == fitted.options.random_terms
    blocks = fitted.blocks if same_effects else spec.blocks
    return replace(spec, designs=spec.designs | kept, blocks=blocks)


def _values(layout: MixedLayout, stated: dict[str, Any], known: dict[str, float]) -> Array:
    names = [parameter.name for parameter in layout.parameters]
    needs = f"Its parameters are {checks.listing(names, 50)}."
    for name in stated:
        if name not in names:
            hint = ""
            if not layout.spec.blocks and name in [f"sd_{part}" for part in layout.spec.parts]:
                hint = " Pass re='id' for random effects."
            elif name in layout.spec.curve.absorbable:
                hint = " Its k is already set, by k= or by the fit."
            raise ValueError(f"The model has no parameter {name!r}.{hint} {needs}")
    given = known | stated
    if missing := [name for name in names if name not in given]:
        hint = " For the limit curve, give k as math.inf." if "k" in missing else ""
        where = " in params=" if known else ""
        raise ValueError(f"Give a value for {checks.listing(missing, 50)}{where}.{hint} {needs}")
    for parameter in layout.parameters:
        value, (low, high) = (
            checks.number(parameter.name, given[parameter.name]),
            RANGES[parameter.kind],
        )
        if not low <= value <= high:
            raise ValueError(f"{parameter.name} is {value}; it must be from {low} to {high}.")
    return np.array([given[name] for name in names], dtype=float)


def stated_parameters(argument: str, values: Any) -> dict[str, Any]:
    """Parameters by name, from a dict or a Series."""
    if not isinstance(values, Mapping | pd.Series):
        fit = "a fitted model or " * (argument == "source")
        raise TypeError(
            f"{argument} must be {fit}a dict of parameters by name, not {checks.described(values)}"
        )
    return dict(values.items())
