"""The paragraph that lets a reader repeat a choice analysis."""

from typing import Any

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.specification.structure import Specification
from smdemand.choices.text.facts import model_name
from smdemand.choices.text.names import parameter_names, terms_of
from smdemand.report import prose
from smdemand.report.columns import not_finite
from smdemand.report.labels import Terms, words
from smdemand.report.prose import Methods, counted, in_words

_DISTRIBUTIONS = {0: "normal", 1: "log-normal", -1: "negative log-normal"}
_DEFINITIONS = [
    "Where there is a price, willingness to pay is the change in price that offsets a change in an "
    "attribute.",
    "An attribute's relative importance is its range of utility over the levels shown, as a share "
    "of the sum of those ranges.",
]


def describe(fit: ChoiceFit) -> Methods:
    """The model, the measures and the estimation, in a paragraph each."""
    spec, terms = fit._problem.spec, terms_of(fit)
    model = [*_utility(fit, terms), *_tastes(spec, terms), *_classes(fit, terms)]
    estimation = [
        *prose.estimation(fit),
        *_search(fit),
        prose.inference(fit, "participant" if spec.keys.id else "task"),
        prose.software(),
    ]
    return Methods.of(call(fit), model + _latent(spec, terms), _DEFINITIONS, estimation)


def call(fit: ChoiceFit) -> str:
    """Python that repeats the fit, on a frame called `data`."""
    problem, fitting = fit._problem, {}
    default_cov = "HC0" if problem.spec.keys.weights else "nonrobust"
    given: dict[str, tuple[Any, Any]] = {
        "constraints": (fit.estimate.held, {}),
        "cov_type": (fit.cov_type, default_cov),
        "use_t": (fit.use_t, False),
        "starts": (problem.starts[1], 1),
        "seed": (problem.rule.seed, 0),
    }
    fitting = {name: value for name, (value, default) in given.items() if value != default}
    if fit.cov_type == "cluster":
        fitting["cov_kwds"] = {"groups": fit.inference.cluster or "the clusters' column"}
    keywords = problem.spec.keywords() | problem.rule.keywords()
    arguments = [repr(problem.spec.formula), "data", *(f"{k}={v!r}" for k, v in keywords.items())]
    options = ", ".join(f"{name}={value!r}" for name, value in fitting.items())
    return f"smdemand.choice({', '.join(arguments)}).fit({options})"


def _utility(fit: ChoiceFit, named: Terms) -> list[str]:
    spec, coding = fit._problem.spec, fit._problem.spec.coding
    people = f" from {counted(fit.n_groups, 'participant')}" if spec.keys.id else ""
    terms = in_words(dict.fromkeys(named(column.term) for column in coding.columns), 50)
    sentences = [
        f"The answers to {counted(fit.nobs, 'choice task')}{people} were analysed by a "
        f"{model_name(spec)} (Train, 2009), with utility linear in {terms}."
    ]
    sentences += prose.reference_levels(named)
    if spec.keys.outside:
        sentences.append("The opt-out had a utility of zero.")
    if spec.response.ranked:
        sentences.append("Each ranking was treated as successive choices, from the best down.")
    if spec.response.worst:
        sentences.append(
            "The worst alternative was treated as a choice among the rest, on negated utilities."
        )
    if spec.numeraire is not None:
        price = named(coding.names[spec.numeraire])
        sentences.append(f"The model was in willingness-to-pay space, in units of {price}.")
    if nests := [f"{name} ({in_words(labels)})" for name, labels in spec.nests.items()]:
        sentences.append(
            f"The {'nests were' if len(nests) > 1 else 'nest was'} {in_words(nests)}; utilities in "
            "a nest were divided by its lambda, which lay above 0 and at most 1."
        )
    sentences += [
        f"The effect of {named(income.key)} varied as a power of {words(income.variable)} "
        "over its median."
        for income in spec.incomes
    ]
    if spec.scale:
        terms = in_words(map(named, list(spec.scale.terms)[1:]))
        sentences.append(f"The log of the utility's scale was linear in {terms}.")
    if spec.keys.weights:
        sentences.append(f"The log-likelihood was weighted by {words(spec.keys.weights)}.")
    return sentences + prose.for_readers(coding.notes, named.names)


def _tastes(spec: Specification, named: Terms) -> list[str]:
    if not spec.random:
        return []
    names = [named(spec.coding.names[j]) for j in spec.random]
    kinds = [
        f"{in_words((n for n, own in zip(names, spec.signs, strict=True) if own == sign), 50)} "
        f"({_DISTRIBUTIONS[sign]})"
        for sign in dict.fromkeys(spec.signs)
    ]
    unit = "participants, and not between their tasks" if spec.keys.id else "tasks"
    sentences = [f"Random coefficients on {in_words(kinds)} varied between {unit}."]
    if spec.n_correlated > 1:
        which = (
            "All"
            if spec.n_correlated == len(names)
            else f"Those on {in_words(names[: spec.n_correlated], 50)}"
        )
        sentences.append(f"{which} were correlated.")
    elif len(names) > 1:
        sentences.append("They were independent.")
    return sentences


def _classes(fit: ChoiceFit, named: Terms) -> list[str]:
    if not (classes := fit._problem.spec.classes):
        return []
    summary, terms = fit._class_summary, list(map(named, classes.membership.terms))[1:]
    shares = in_words((f"{share:.1%}" for share in summary.shares), classes.count)
    sentences = [
        f"There were {classes.count} classes, with shares of {shares} and a relative "
        f"entropy of {summary.entropy:.2f}."
    ]
    if terms:
        sentences.append(f"Membership followed a multinomial logit in {in_words(terms, 50)}.")
    if classes.shared:
        shared = map(parameter_names(fit).get, classes.shared, classes.shared, strict=True)
        sentences.append(f"All classes shared {in_words(shared, 50)}.")
    return [*sentences, "The sample size in BIC was the number of participants."]


def _latent(spec: Specification, named: Terms) -> list[str]:
    sentences = []
    for k, (name, design) in enumerate(zip(spec.coding.latent, spec.structural, strict=True)):
        measures = (
            f"{words(each.name)} ({each.kind})" for each in spec.indicators if each.latent == k
        )
        terms = list(map(named, design.terms))[1:]
        structure = f"linear in {in_words(terms, 50)}, with" if terms else "given"
        sentences.append(
            f"The latent variable {name} was {structure} a standard normal error, and was measured "
            f"by {in_words(measures, 50)}."
        )
    return sentences


def _search(fit: ChoiceFit) -> list[str]:
    problem, held = fit._problem, fit.estimate.held
    (n_best, n_starts), names = problem.starts, parameter_names(fit)
    sentences = prose.held(fit, names)
    if n_starts > 1:
        sentences.append(f"Of {n_starts} starting points, {n_best} reached this maximum.")
    if problem.rule.simulated or n_starts > 1:
        sentences.append(f"The seed was {problem.rule.seed}.")
    sentences += prose.boundary(problem.layout.boundary(fit._theta, held)[1], names)
    if infinite := [names[name] for name in not_finite(fit)]:
        sentences.append(f"There was no finite estimate of {in_words(infinite)}.")
    return sentences
