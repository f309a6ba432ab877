"""Sentences about estimation and inference that hold for any kind of fit."""

import math
import platform
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy
import statsmodels

from smdemand.core.results import Results
from smdemand.core.version import __version__
from smdemand.report.labels import SYMBOLS, Terms, capitalised, substituted, words

_ADVICE = re.compile(r"(?<=\.) (?:Pass|Try|Give|wald_test_terms) .*")
_INTEGRATION = {
    "adaptive quadrature": "adaptive quadrature with error control",
    "adaptive Sobol": "adaptive quasi-Monte Carlo (Sobol) integration",
    "Laplace": "Laplace's approximation",
}


class Methods(NamedTuple):
    """The description of an analysis, and the Python that repeats it."""

    paragraphs: list[str]
    call: str

    @classmethod
    def of(cls, call: str, *paragraphs: Iterable[str]) -> Methods:
        """From the sentences of each paragraph, some of which may be empty."""
        return cls([" ".join(filter(None, sentences)) for sentences in paragraphs], call)

    def __str__(self) -> str:
        return f"{' '.join(self.paragraphs)} The call was: {self.call}"


def in_words(items: Iterable[Any], most: int = 10, *, last: str = "and") -> str:
    """Items as "a, b and c"; with semicolons if one has a comma of its own."""
    texts = list(map(str, items))
    if len(texts) > most:
        texts[most - 1 :] = [f"{len(texts) - most + 1:,} more"]
    if any(", " in text for text in texts[:-1]):
        return f"{'; '.join(texts[:-1])}; {last} {texts[-1]}"
    return f" {last} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def reference_levels(terms: Terms, tense: str = "was") -> list[str]:
    """A sentence that names the reference levels, if there are any."""
    if not (found := terms.references):
        return []
    verb = f"level {tense}" if len(found) == 1 else f"levels {'were' if tense == 'was' else 'are'}"
    return [f"The reference {verb} {in_words(found, 50)}."]


def for_readers(notes: Iterable[str], names: Mapping[str, str]) -> list[str]:
    """A summary's notes for the reader of a paper: with printed names, and no advice on code."""
    names = SYMBOLS | dict(names)
    return [capitalised(substituted(_ADVICE.sub("", note), names)) for note in notes]


def table_notes(notes: Iterable[str], terms: Terms, names: Mapping[str, str]) -> list[str]:
    """The notes below a table of parameters."""
    return [*reference_levels(terms, "is"), *for_readers(notes, names)]


def counted(number: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'s' * (int(number) != 1)}"


def estimation(res: Results) -> list[str]:
    """How the likelihood was computed and maximised."""
    method, error = res.estimate.method, res.integration_error
    how = ""
    if method != "exact":
        how = f", with the random effects integrated out by {_INTEGRATION.get(method, method)}"
        if error and not math.isnan(error):
            size = "below 0.001" if error < 0.001 else f"{error:.2g}"
            how += f" (estimated error in the log-likelihood {size})"
    outcome = f"The fit converged, with a log-likelihood of {res.llf:.2f}."
    if not res.converged:
        outcome = "The fit did NOT converge, so its estimates should not be reported."
    return [f"Estimation was by maximum likelihood{how}.", outcome]


def held(res: Results, names: Mapping[str, str]) -> list[str]:
    """A sentence on the parameters that were held, if there are any."""
    values = [f"{names[name]} at {value:g}" for name, value in res.estimate.held.items()]
    return [f"The fit held, and did not estimate, {in_words(values, 50)}."] if values else []


def boundary(facts: Iterable[str], names: Mapping[str, str]) -> list[str]:
    """A sentence on the parameters that are on a boundary, if there are any."""
    clauses = "; ".join(substituted(fact[0].lower() + fact[1:], names) for fact in facts)
    return [
        f"The maximum lay on a boundary ({clauses}), and the other standard errors hold it there."
    ] * bool(clauses)


def inference(res: Results, unit: str) -> str:
    """Where the standard errors, tests and intervals come from. `unit` is what is independent."""
    if not res.converged:
        return ""
    clusters = words(res.inference.cluster or "group")
    source = {
        "nonrobust": "came from the observed information",
        "HC0": f"were robust (sandwich) by {unit}",
        "cluster": f"were cluster-robust by {clusters}, times sqrt(C / (C - 1)) for C clusters",
    }[res.cov_type]
    if not res.use_t:
        return f"Standard errors {source}, and Wald tests and intervals were normal (z)."
    low, high = (f"{df:,.0f}" for df in (res.inference.df.min(), res.inference.df.max()))
    if res.cov_type != "cluster":
        columns = f"between-{unit} coefficients in a formula" if unit != "row" else "coefficients"
        source += f", times sqrt(G / (G - p)) for G {unit}s and p {columns}"
    return (
        f"Standard errors {source}, and Wald tests and intervals used the t distribution with "
        f"{low if low == high else f'{low} to {high}'} degrees of freedom."
    )


def software() -> str:
    """The versions in use."""
    return (
        f"The software was smdemand {__version__}, with statsmodels {statsmodels.__version__} "
        "(Seabold and Perktold, 2010), "
        f"SciPy {scipy.__version__}, NumPy {np.__version__} and Python {platform.python_version()}."
    )
