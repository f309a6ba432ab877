"""Whether one choice model is a special case of another."""

import numpy as np

from smdemand.choices.fitting.problem import Problem
from smdemand.choices.specification.structure import Specification
from smdemand.core.hypotheses import NotNested
from smdemand.numerics import checks


def _distributions(spec: Specification) -> dict[str, int]:
    return {spec.coding.names[j]: sign for j, sign in zip(spec.random, spec.signs, strict=True)}


def bounded_constraints(full: Problem, restricted: Problem) -> int:
    """How many SDs `restricted` sets to zero, and lambdas to 1. Raises if it is not nested."""
    _check_classes(full, restricted)
    larger, smaller = _distributions(full.spec), _distributions(restricted.spec)
    odd = [name for name, sign in smaller.items() if larger.get(name, sign) != sign]
    known = {parameter.name for parameter in full.layout.one.parameters}
    odd += [p.name for p in restricted.layout.one.parameters if p.name not in known]
    odd = [name for name in odd if name in smaller or not _spanned(name, full, restricted)]
    nests = full.spec.nests
    odd += [n for n, own in restricted.spec.nests.items() if set(nests.get(n, own)) != set(own)]
    if odd:
        raise NotNested(f"this one has no match for {checks.listing(odd)}")
    prices = [each.spec.keywords().get("wtp_space") for each in (full, restricted)]
    if prices[0] != prices[1] and (set(prices) & set(smaller) or full.spec.classes):
        raise NotNested("only one of the two is in willingness-to-pay space, and its price varies")
    return _n_bounded(full) - _n_bounded(restricted)


def _n_bounded(problem: Problem) -> int:
    """The number of lambdas and random coefficients. To share an SD puts it on no boundary."""
    return len(problem.spec.random) * problem.layout.n_classes + len(problem.spec.nests)


def _check_classes(full: Problem, restricted: Problem) -> None:
    larger, smaller = full.spec.classes, restricted.spec.classes
    if full.layout.n_classes != restricted.layout.n_classes:
        raise ValueError(
            "No likelihood-ratio test holds between numbers of classes, since its statistic has no "
            "chi-square distribution. Compare them by BIC."
        )
    if larger and smaller:
        free = {p.name for p in restricted.layout.one.parameters} - set(smaller.shared)
        odd = sorted(free & set(larger.shared))
        odd += [name for name in smaller.membership.names if name not in larger.membership.names]
        if odd:
            raise NotNested(f"the classes of this one do not differ in {checks.listing(odd)}")


def _spanned(name: str, full: Problem, restricted: Problem) -> bool:
    """Whether a column is a linear combination of `full`'s, as a dose is of its dummies."""
    names = restricted.spec.coding.names
    if name not in names or not full.sets.frame.index.equals(restricted.sets.frame.index):
        return False
    place = names.index(name)
    latent = restricted.spec.coding.columns[place].latent
    alike = [column.latent == latent for column in full.spec.coding.columns]
    centred = full.sets.centred(
        np.column_stack([restricted.tasks.x[:, place], full.tasks.x[:, alike]])
    )
    centred /= np.linalg.norm(centred, axis=0)
    weights = np.linalg.lstsq(centred[:, 1:], centred[:, 0], rcond=None)[0]
    return bool(np.linalg.norm(centred[:, 1:] @ weights - centred[:, 0]) < 1e-8)
