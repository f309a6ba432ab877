"""The printed names of a choice fit's parameters."""

import re

from smdemand.choices.fit_base import ChoiceFit
from smdemand.core.parameters import Parameter
from smdemand.report.labels import SYMBOLS, Terms, words


def terms_of(fit: ChoiceFit) -> Terms:
    """The names of the terms in all the fit's formulas."""
    return Terms(fit._problem.spec.designs)


def parameter_names(fit: ChoiceFit) -> dict[str, str]:
    """The label of each parameter, also under its name within one class."""
    spec, layout, terms = fit._problem.spec, fit._problem.layout, terms_of(fit)
    names = {parameter.name: _label(parameter, terms) for parameter in layout.one.parameters}
    names |= {f"eta_{each.key}": f"income exponent of {terms(each.key)}" for each in spec.incomes}
    names |= {f"lambda_{nest}": f"{SYMBOLS['lambda']} of nest {nest}" for nest in spec.nests}
    for each in spec.indicators:
        for parameter in each.parameters():
            what = re.sub(r"(\d+)$", r" \1", parameter.column or "residual SD")
            names[parameter.name] = f"{words(each.name)}: {what}"
    for covariance in spec.covariances:
        effects = list(map(terms, covariance.effects))
        pairs = zip(*covariance.pairs, strict=True)
        labels = [f"SD of {effect}" for effect in effects]
        labels += [f"correlation of {effects[i]} and {effects[j]}" for i, j in pairs]
        names |= {p.name: text for p, text in zip(covariance.parameters(), labels, strict=True)}
    own = [parameter.name for parameter in layout.parameters]
    for number, places in enumerate(layout.places, 1):
        for parameter, place in zip(layout.one.parameters, places, strict=True):
            names.setdefault(own[place], f"class {number}: {names[parameter.name]}")
    for number, places in enumerate(layout.member_slots, 2):
        for place in places:
            column = layout.parameters[int(place)].column or ""
            column = terms(column).replace("Intercept", "intercept")
            names[own[place]] = f"membership of class {number}: {column}"
    return names


def _label(parameter: Parameter, terms: Terms) -> str:
    if not parameter.column:
        return words(parameter.name)
    part = {"utility": "", "scale": "ln scale"}.get(parameter.parts[0], words(parameter.parts[0]))
    return f"{part}: " * bool(part) + terms(parameter.column)
