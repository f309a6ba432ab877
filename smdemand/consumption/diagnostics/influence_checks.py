"""`check`: whether a few answers or subjects, or the model's errors, decide a conclusion."""

from collections.abc import Iterator

import numpy as np

from smdemand.consumption.fitting.wild import wild_sentence
from smdemand.core.variables import group_index
from smdemand.mixed.results import MixedResults
from smdemand.numerics.arrays import Array, first_rows
from smdemand.report.axes import group_label
from smdemand.report.checkup import Finding
from smdemand.report.prose import in_words

ENOUGH_FOR_SANDWICH = 30
"""With fewer subjects, robust errors are too unstable to advise."""
_ERROR_RATIO = 1.3  # Robust errors this many times the reported ones, beyond chance, are a finding.
_CHANCE = 3.0  # Their ratio's own standard error counts this many times.
_DECISIVE = 1.0  # A subject who moves a term by this many standard errors may decide its test.
_SLIGHT, _MANY = 0.02, 15  # That needs so many subjects who each move it by more than this.


def wild_answers(res: MixedResults) -> Iterator[Finding]:
    """Answers that are far above everyone's."""
    if sentence := wild_sentence(res.model):
        yield Finding(
            "wild_answer",
            "caution" if res.converged else "problem",
            sentence,
            "Correct a slip of entry. Otherwise refit with cap=, or without that row, and say so.",
            "The mean and the forecast at that price, and possibly every estimate.",
        )


def small_errors(res: MixedResults) -> Iterator[Finding]:
    """Terms that vary from subject to subject more than their standard errors allow."""
    if res.cov_type != "nonrobust" or res.model.spec.n_units < ENOUGH_FOR_SANDWICH:
        return
    terms, squares = _terms(res), _shifts(res) ** 2
    # The sum of the squared shifts is the robust variance over the reported one.
    ratios, noise = squares.sum(axis=0), np.sqrt(len(squares) * squares.var(axis=0))
    if (off := (ratios > _ERROR_RATIO**2) & (ratios - _CHANCE * noise > 1)).any():
        names = in_words([res.params.index[i] for i in terms[off]], 4)
        yield Finding(
            "small_errors",
            "caution",
            f"Robust errors are up to {np.sqrt(ratios[off].max()):.1f} times the reported ones.",
            "Give that part of the model a random effect, or fit with cov_type='HC0'.",
            f"The tests and intervals of {names}, and their contrasts.",
        )


def decisive_subjects(res: MixedResults) -> Iterator[Finding]:
    """Subjects who alone move a term by more than its standard error."""
    model, shifts = res.model, np.abs(_shifts(res))
    # Among a few subjects each is decisive, which other findings say.
    shifts *= (shifts > _SLIGHT).sum(axis=0) >= _MANY
    if not model.spec.blocks or not (shifts > _DECISIVE).any():
        return
    groups, largest = model.spec.blocks[0].groups, shifts.max(axis=1)
    found = np.argsort(-largest, kind="stable")[: (largest > _DECISIVE).sum()]
    labels = group_index(model.variables.frame, groups, first_rows(model.units)[found])
    terms = _terms(res)[(shifts > _DECISIVE).any(axis=0)]
    yield Finding(
        "influential_subjects",
        "caution",
        f"Leaving out one subject would move a coefficient by about {largest.max():.1f} standard "
        f"errors ({':'.join(groups)} {in_words(map(group_label, labels), 6)}).",
        "Look at them with plot('subjects', subjects=[...]), and refit without them.",
        f"The estimates and tests of {in_words([res.params.index[i] for i in terms], 4)}.",
    )


def _terms(res: MixedResults) -> Array:
    """The coefficients that a paper tests: those of covariates."""
    is_term = [
        p.role == "coefficient" and p.column != "Intercept" and p.parts != ("sigma",)
        for p in res.model.parameters
    ]
    return np.flatnonzero(is_term & ~res.estimate.at_bound)


def _shifts(res: MixedResults) -> Array:
    """How far each subject moves each of those, in its standard errors."""
    return res._influence()[:, _terms(res)] / res.bse.to_numpy()[_terms(res)]
