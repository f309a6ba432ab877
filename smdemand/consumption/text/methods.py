"""The paragraph that lets a reader repeat an analysis."""

import math
from dataclasses import fields
from typing import Any

from smdemand.consumption.text.definitions import definitions
from smdemand.consumption.text.names import Names
from smdemand.core.design import two_sides
from smdemand.mixed.blocks import Block
from smdemand.mixed.results import MixedResults
from smdemand.report import prose
from smdemand.report.columns import not_finite
from smdemand.report.labels import SYMBOLS, substituted, words
from smdemand.report.prose import Methods, counted, in_words

_INFINITY = "float('inf')"


def describe(res: MixedResults, subject: str | None = None) -> Methods:
    """The model, the data, the metrics and the estimation, in a paragraph each."""
    spec, counts, names = res.model.spec, res.model.spec.counts, Names(res, subject)
    model = [
        _equation(res),
        *_shapes(res),
        *_predictors(res, names),
        *(_block(res, block, names) for block in spec.blocks),
        *_independence(res),
        *prose.held(res, names.in_text),
    ]
    zeros = spec.family.sentences(counts.zeros, counts.capped, counts.rows)
    data = [*_rows(res, names), *zeros, *_nonbuyers(res)]
    data += prose.for_readers(spec.notes, names.in_text)
    estimation = [
        *prose.estimation(res),
        "That is the likelihood of the transformed answers." * (not spec.curve.scale.has_density),
        *_boundaries(res, names),
        prose.inference(res, names.subject if spec.blocks or spec.family.mixture else "row"),
        *_exceptions(res, names),
        prose.software(),
    ]
    return Methods.of(call(res), model, data, definitions(res, names.subject), estimation)


def call(res: MixedResults) -> str:
    """Python that repeats the fit, on a frame called `data`."""
    options = res.model.spec.options
    chosen = {field.name: getattr(options, field.name) for field in fields(options)[1:]}
    defaults = {field.name: field.default for field in fields(options)}
    given = {name: value for name, value in chosen.items() if value != defaults[name]}
    given = {name: given[name] for name in (*options.random_parts, *given) if name in given}
    fitting: dict[str, Any] = {}
    if res.model._laplace:
        fitting["integration"] = "laplace"
    if res.cov_type != "nonrobust":
        fitting["cov_type"] = res.cov_type
    if res.cov_type == "cluster":
        fitting["cov_kwds"] = {"groups": res.inference.cluster or "the clusters' column"}
    if not res.use_t:
        fitting["use_t"] = False
    arguments = [repr(options.formula), "data", *_keywords(given)]
    held = [repr({name: float(value) for name, value in res.estimate.held.items()})]
    method, first = ("fit_constrained", held) if res.estimate.held else ("fit", [])
    model = f"smdemand.{options.function}({', '.join(arguments)})"
    return f"{model}.{method}({', '.join([*first, *_keywords(fitting)])})"


def _keywords(values: dict[str, Any]) -> list[str]:
    plain = {name: v.item() if hasattr(v, "item") else v for name, v in values.items()}
    shown = {name: getattr(v, "__name__", repr(v)) for name, v in plain.items()}
    return [f"{name}={_INFINITY if v == math.inf else shown[name]}" for name, v in plain.items()]


def _names(res: MixedResults) -> dict[str, str]:
    """What each part's predictor is."""
    parts = res.model.spec.parts | res.model.layout.renamed
    return {name: substituted(part.predictor_label, SYMBOLS) for name, part in parts.items()}


def _equation(res: MixedResults) -> str:
    spec = res.model.spec
    curve, (y, price) = spec.curve, two_sides(spec.options.formula)
    kind = "nonlinear mixed-effects model" if spec.blocks else "pooled nonlinear regression"
    whose = "price" if curve.falls else "another good's price"
    named = ", ".join(filter(None, [curve.citation or f"the {curve.name} equation", curve.form]))
    # A column's name is given only where it says something.
    y, price = (f" ({words(name)})" * (name not in ("y", "x", "price")) for name in (y, price))
    return (
        f"Consumption Q{y} was modelled against {whose} P{price} by a {kind} with "
        f"{substituted(named, SYMBOLS)}, and {spec.family.name} errors on {curve.scale.symbol}."
    )


def _shapes(res: MixedResults) -> list[str]:
    """How each shape was found. `prose.held` tells of those that were held."""
    curve = res.model.spec.curve
    sentences = [substituted(text, SYMBOLS) for text in curve.sentences(res._shapes)]
    held = {i for i, shape in enumerate(curve.shapes) if shape.name in res.estimate.held}
    return [text for i, text in enumerate(sentences) if i not in held]


def _predictors(res: MixedResults, names: Names) -> list[str]:
    spec, parts = res.model.spec, _names(res)
    by_terms: dict[tuple[str, ...], list[str]] = {}
    for part, design in spec.designs.items():
        if terms := tuple(names.terms(term) for term in design.terms if term != "Intercept"):
            by_terms.setdefault(terms, []).append(parts[part])
    entered = in_words(parts[part.name] for part in spec.curve.parts)
    sentences = [f"The curve's parameters entered as {entered}."]
    for terms, own in by_terms.items():
        sentences.append(f"There were fixed effects on {in_words(own)} for {in_words(terms, 50)}.")
    return sentences + prose.reference_levels(names.fixed)


def _block(res: MixedResults, block: Block, names: Names) -> str:
    parts = _names(res)
    intercepts = [parts[term.part] for term in block.terms if term.labels == [""]]
    effects = [f"on {in_words(intercepts)}"] * bool(intercepts)
    for term in block.terms:
        if term.labels != [""]:
            variable = in_words(names.terms(t) for t in term.design.terms if t != "Intercept")
            each_level = term.design.factors and not term.skip
            what = "each level" if each_level else "the effect"
            effects.append(f"for {what} of {variable} on {parts[term.part]}")
    group = " within ".join(map(names.group, reversed(block.groups)))
    if len(block.parts) == 1:
        return f"Each {group} had a normal random effect {effects[0]}."
    kind = "correlated" if block.correlated else "uncorrelated"
    return f"Each {group} had {kind} normal random effects {in_words(effects)}."


def _independence(res: MixedResults) -> list[str]:
    blocks = res.model.spec.blocks
    if not blocks:
        return ["There were no random effects: the likelihood treats the answers as independent."]
    return ["These sets of effects were independent of each other."] * (len(blocks) > 1)


def _rows(res: MixedResults, names: Names) -> list[str]:
    spec = res.model.spec
    counts, (low, _, high) = spec.counts, spec.x_range
    subjects = f" from {counted(spec.n_units, names.subject)}" if spec.blocks else ""
    sentences = [
        f"The fit used {counts.rows:,} answers{subjects}, at prices from {low:g} to {high:g}."
    ]
    if spec.options.stop_at_zero:
        sentences.append(
            f"Each series of prices was used up to and including its first "
            f"{spec.family.zero_name}, which left out {counted(counts.after_zero, 'later answer')} "
            f"({counts.positive_after_zero:,} positive). The later prices counted as zeros in "
            "observed means and in population values."
        )
    if counts.missing:
        sentences.append(
            f"The fit left out {counted(counts.missing, 'row')} with a missing value or no answer."
        )
    return sentences


def _nonbuyers(res: MixedResults) -> list[str]:
    spec = res.model.spec
    if not spec.family.mixture:
        return []
    parts = in_words(substituted(part.label, SYMBOLS) for part in spec.curve.parts)
    return [
        f"So the typical values of {parts} are those of buyers, whereas population means of "
        "consumption include everyone.",
    ]


def _boundaries(res: MixedResults, names: Names) -> list[str]:
    layout, held = res.model.layout, res.estimate.held
    facts = layout.boundaries(res.estimate.params)[1]
    sentences = [limit.sentence for limit in layout.limits.values()]
    sentences += prose.boundary((f for f in facts if f.split(" is ")[0] not in held), names.in_text)
    if res.converged and (infinite := set(not_finite(res))):
        parts = (_names(res)[p.parts[0]] for p in layout.parameters if p.name in infinite)
        sentences.append(
            f"Some probability was 0 or 1 at the maximum, so some coefficients of "
            f"{in_words(dict.fromkeys(parts))} had no finite estimate."
        )
    return sentences


def _exceptions(res: MixedResults, names: Names) -> list[str]:
    """The terms whose standard errors or degrees of freedom are not as for the others."""
    spec, sentences = res.model.spec, []
    if not res.converged or res.cov_type != "nonrobust":
        return []
    if res.use_t and len({tuple(block.groups) for block in spec.blocks}) > 1:
        inner = names.group(spec.blocks[-1].groups[-1])
        sentences.append(
            f"A term that varied within a {names.subject}, on a parameter with a random effect for "
            f"each {inner}, took G and its degrees of freedom from that level."
        )
    terms: dict[str, dict[str, None]] = {}
    for parameter in (res.model.parameters[i] for i in res.inference.clustered):
        design, part = spec.designs[parameter.parts[0]], parameter.parts[0]
        place = design.names.index(parameter.column or "Intercept")
        term = next(name for name, columns in design.terms.items() if place in columns)
        terms.setdefault(part, {})[names.terms(term)] = None
    if terms:
        mixture = spec.family.mixture and spec.family.mixture.name
        which = [
            f"all coefficients of {_names(res)[part]}"
            if part == mixture
            else f"the effect of {in_words(own)} on {_names(res)[part]}"
            for part, own in terms.items()
        ]
        sentences.append(
            f"The exceptions were {in_words(which)}. No random effect stood for their variation, "
            f"so their standard errors were clustered by {names.subject}, with a small-sample "
            "correction (Bell and McCaffrey, 2002)"
            + " and Satterthwaite's degrees of freedom" * res.use_t
            + "."
        )
    return sentences
