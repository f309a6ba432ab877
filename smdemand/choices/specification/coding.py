"""The utility formula as columns, coded so that only differences within a task count."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.parser import DefaultFormulaParser

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.core.design import Design, check_rank
from smdemand.core.variables import names_in, parse
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

type Term = tuple[str, ...]
"""A term's factors, each as formula text. The intercept has none."""


def _factors(term: Any) -> Term:
    quotes = {"lookup": "`{}`", "python": "{{{}}}", "literal": "{}"}
    return tuple(quotes[f.eval_method.value].format(f.expr) for f in term.factors if f.expr != "1")


def join(terms: Iterable[Term]) -> str:
    """A formula with these terms and no others."""
    return " + ".join(["0", *(":".join(term) or "1" for term in terms)])


def names_of(terms: Iterable[Term]) -> list[str]:
    """Every name in these terms, once."""
    return list(dict.fromkeys(_names(factor for term in terms for factor in term)))


def _names(factors: Iterable[str]) -> list[str]:
    return [name for factor in factors for name, _ in names_in("formula", factor)]


def split(formula: Any, latent: Sequence[str]) -> tuple[str, list[Term]]:
    """The response and the utility's terms. An intercept is there only if it was written."""
    names_in("formula", formula if isinstance(formula, str) else parse("formula", formula))
    parsed: Any = Formula(formula, _parser=DefaultFormulaParser(include_intercept=False))
    sides = [parsed.lhs, parsed.rhs] if hasattr(parsed, "lhs") else [[], []]
    response = [factor.expr for term in sides[0] for factor in term.factors]
    terms = [_factors(term) for term in sides[1]]
    if len(response) != 1 or not terms:
        raise ValueError(
            f"formula={formula!r} needs the column that marks the choice on its left and the "
            "utility on its right, as in 'chosen ~ product + price'."
        )
    for term in terms:
        used = [factor for factor in term if set(_names([factor])) & set(latent)]
        if len(used) > 1 or (used and used[0].strip("`") not in latent):
            raise ValueError(
                f"The term {':'.join(f.strip('`{}') for f in term)!r} is not linear in one latent "
                f"variable. A latent variable enters by name, as in 'price:{latent[0]}'."
            )
    return response[0], terms


def observed_part(terms: Iterable[Term], latent: Sequence[str]) -> str:
    """A formula that names every variable of the terms but the latent ones."""
    return join((f,) for term in terms for f in term if f.strip("`") not in latent)


@dataclass(frozen=True)
class Column:
    """One column of the utility."""

    name: str
    place: int
    """Its position in the design's matrix."""
    term: str
    variables: list[str]
    latent: str | None
    """The latent variable that multiplies it."""
    sd: float = 1.0
    """Its SD within tasks. Dividing by this makes its coefficient of order one."""


@dataclass(frozen=True)
class Coding:
    """The utility's design, with the columns of it that are estimated."""

    design: Design
    columns: list[Column]
    latent: list[str]
    notes: list[str]
    determined: list[int]
    """Random columns that the others determine. Only their SDs can be estimated."""

    @classmethod
    def learn(
        cls, terms: list[Term], sets: ChoiceSets, latent: list[str], normal: list[str]
    ) -> tuple[Coding, Array]:
        """The coding, and its matrix with each latent variable at 1.

        `normal` names the terms and columns that have normal coefficients.
        """
        names = [name for name in names_of(terms) if name in sets.frame and name not in latent]
        sets.require(names)
        if sets.keys.outside:
            # The first factor is coded in full, so it should be the one that names the products.
            coded = sorted(terms, key=lambda t: not set(_names(t)) <= set(sets.keys.in_outside))
            margins = []
        else:
            varying = set(filter(sets.varies_in_tasks, names))
            parts = [tuple(f for f in t if not varying & set(_names([f]))) for t in terms]
            margins = [(), *(p for p, t in zip(parts, terms, strict=True) if p and p != t)]
            coded = margins + terms
        inside = sets.variables.take(~sets.outside)
        filled = _filled(inside.frame, sets.partial)
        inside = replace(inside, frame=filled.assign(**dict.fromkeys(latent, 1.0)))
        design, partial = Design.learn("formula", join(coded), inside)
        design.check_row_by_row(inside, partial)
        columns = []
        for term in parse("formula", design.formula):
            factors = _factors(term)
            if any(set(factors) <= set(margin) for margin in margins):
                continue
            label, used = str(term) if factors else "Intercept", _names(factors)
            if not design.terms[label]:
                raise _never_varies(label)
            enters = next((name for name in latent if name in used), None)
            columns += [
                Column(design.names[j], j, label, used, enters) for j in design.terms[label]
            ]
        if not columns:
            raise _never_varies("1")
        matrix = _with_outside(partial, sets)
        for column in columns:
            matrix[_lacks(sets.frame, column, sets.partial), column.place] = 0.0
        columns, notes, determined = _identify(columns, matrix, sets, normal)
        notes += [
            f"{name} is always blank for {checks.listing(labels)}, so it adds nothing there."
            for name, labels in sets.partial.items()
        ]
        coding = cls(design, columns, latent, notes, determined)
        return coding, matrix[:, [column.place for column in columns]]

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [column.name for column in self.columns]

    def matrix(self, sets: ChoiceSets) -> Array:
        """The columns on any data, with each latent variable at 1 and zeros for the opt-out."""
        sets.require(n for n in self.design.variables if n in sets.frame and n not in self.latent)
        return _with_outside(self.on(sets.frame[~sets.outside], sets.variables.context), sets)

    def on(self, frame: Any, context: Any) -> Array:
        """The columns on rows that are not opt-outs. One that uses a blank attribute is 0."""
        used = [name for name in self.design.variables if name in frame and name not in context]
        blank = [name for name in used if name not in self.latent and frame[name].hasnans]
        filled = _filled(frame, blank, self.design.levels)
        matrix = self.design.matrix(filled.assign(**dict.fromkeys(self.latent, 1.0)), context)
        matrix = matrix[:, [column.place for column in self.columns]]
        for j, column in enumerate(self.columns if blank else ()):
            matrix[_lacks(frame, column, blank), j] = 0.0
        return matrix

    def find(self, argument: str, key: str) -> list[int]:
        """The columns of a term, or the one column, that `key` names."""
        found = [j for j, column in enumerate(self.columns) if key in (column.term, column.name)]
        if not found:
            known = dict.fromkeys([*(column.term for column in self.columns), *self.names])
            raise ValueError(
                f"{argument} has {key!r}, which is not a term or column of the formula. "
                f"{checks.suggestion(key, known)}"
            )
        return found


def _filled(frame: Any, names: Iterable[str], levels: Any = None) -> Any:
    """The frame with a value that any formula can take in each blank of these columns."""
    filled = {}
    for name in names:
        given = frame[name].dropna()
        known = (levels or {}).get(name) or (levels or {}).get(f"C({name})") or [1.0]
        # The median leaves a spline's knots and a centre about where the given values put them.
        stand_in = given.sort_values().iloc[len(given) // 2] if len(given) else known[0]
        column = frame[name] if len(given) else frame[name].astype(object)
        filled[name] = column.where(column.notna(), stand_in).infer_objects()
    return frame.assign(**filled)


def _lacks(frame: Any, column: Column, names: Iterable[str]) -> Array:
    """The rows on which a column uses a blank among these names."""
    return frame[[name for name in names if name in column.variables]].isna().to_numpy().any(axis=1)


def _with_outside(matrix: Array, sets: ChoiceSets) -> Array:
    full = np.zeros((len(sets.outside), matrix.shape[1]))
    full[~sets.outside] = matrix
    return full


def _never_varies(name: str) -> ValueError:
    return ValueError(
        f"{name!r} never varies within a task, so it cannot affect a choice. Drop it, or interact "
        f"it with something that does, as in 'price:{name}'."
    )


def _identify(
    columns: list[Column], matrix: Array, sets: ChoiceSets, normal: list[str]
) -> tuple[list[Column], list[str], list[int]]:
    """The columns to estimate, notes on the others, and the places of the determined ones.

    What cancels within tasks gets a reference level, and any other dependence is refused.
    """
    columns, notes = _without_empty(columns, matrix, sets)
    matrix = matrix[:, [column.place for column in columns]]
    centred = sets.centred(matrix)
    sds = np.sqrt((centred**2).mean(axis=0))
    for j in np.flatnonzero(sds <= 1e-13 * np.abs(matrix).max(axis=0)):
        if matrix[:, j].any() or columns[j].name == columns[j].term:
            raise _never_varies(columns[j].name)
        check_rank("formula", matrix[:, [j]], [columns[j].name])
    centred /= sds * np.sqrt(len(centred))
    # For the rank, a latent variable is any value that differs from person to person.
    rng = np.random.default_rng(0)
    for name in sorted({column.latent for column in columns if column.latent}):
        stand_in = rng.standard_normal(len(sets.person_rows))[sets.person, None]
        centred[:, [column.latent == name for column in columns]] *= stand_in
    triangle: Any = np.linalg.qr(centred, mode="r")
    terms = [column.term for column in columns]
    # An error component, such as one for two modes that each have a constant, is tried last.
    components = [j for j, term in enumerate(terms) if term in normal and terms.count(term) == 1]
    order = sorted(range(len(terms)), key=lambda j: (j in components, terms.count(terms[j]) > 1))
    determined = []
    while True:
        part: Any = np.linalg.qr(triangle[:, order], mode="r")
        dependent = np.flatnonzero(np.abs(np.diag(part)) < 1e-9)
        if not len(dependent):
            break
        k = dependent[0]
        if order[k] in components:
            determined.append(order.pop(k))
            continue
        involved = np.abs(np.linalg.solve(part[:k, :k], part[:k, k])) > 1e-6
        own = [j for j in np.array(order[:k])[involved] if terms[j] == terms[order[k]]]
        if not own:
            break
        order.remove(own[0])
        notes.append(f"{columns[own[0]].name} is a reference level: it cancels within tasks.")
    check_rank("formula", triangle[:, order], [columns[j].name for j in order])
    if sets.keys.outside and not _spans(triangle, centred, sets):
        notes.append(
            "The products have no constant against the opt-out. For one, write '~ 1 + ...'."
        )
    kept = sorted(order + determined)
    places = sorted(kept.index(j) for j in determined)
    return [replace(columns[j], sd=float(sds[j])) for j in kept], notes, places


def _without_empty(
    columns: list[Column], matrix: Array, sets: ChoiceSets
) -> tuple[list[Column], list[str]]:
    """Leave out an attribute's column for an alternative in which it is always 0 or blank."""
    empty = [column for column in columns if not matrix[:, column.place].any()]
    used = {column.term for column in columns if column not in empty}

    def is_attribute(name: str) -> bool:
        numeric = name in sets.frame and pd.api.types.is_numeric_dtype(sets.frame[name])
        return name in sets.partial or (numeric and sets.varies_in_tasks(name))

    dropped = [
        column
        for column in empty
        if column.term in used and len(column.variables) > 1
        if any(map(is_attribute, column.variables))
    ]
    notes = [f"{column.name} is left out: it is 0 on every row." for column in dropped]
    return [column for column in columns if column not in dropped], notes


def _spans(triangle: Array, centred: Array, sets: ChoiceSets) -> bool:
    """Whether the columns can move every product against the opt-out at once."""
    constant = sets.centred(sets.outside[:, None].astype(float))[:, 0]
    explained = np.linalg.lstsq(triangle.T, centred.T @ constant, rcond=1e-9)[0]
    return bool(explained @ explained > (1 - 1e-6) * (constant @ constant))
