"""Blocks of random effects on the data: their columns and their covariances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.design import DESIGN_SCHEMA, Design
from smdemand.core.schema import Schema
from smdemand.core.variables import Variables, group_codes
from smdemand.integration.covariance import Covariance
from smdemand.mixed.random_terms import RandomTerms
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Term:
    """A part's intercept, a slope, or a factor's levels."""

    part: str
    design: Design
    skip: int
    """1 if the design's intercept is there only to give a factor a reference level."""

    @property
    def labels(self) -> list[str]:
        """What follows the part in each effect's name."""
        return [
            "" if name == "Intercept" else f"_{name}" for name in self.design.names[self.skip :]
        ]


@dataclass(frozen=True)
class Block:
    """Effects that share a grouping and a covariance."""

    terms: list[Term]
    correlated: bool
    groups: list[str]
    suffix: str = ""

    @property
    def parts(self) -> list[str]:
        """The part that each effect moves."""
        return [term.part for term in self.terms for _ in term.labels]

    def covariance(self, renamed: Mapping[str, str] | None = None) -> Covariance:
        """The covariance of the effects, with some parts perhaps under other names."""
        renamed = renamed or {}
        effects = [renamed.get(t.part, t.part) + label for t in self.terms for label in t.labels]
        return Covariance(tuple(effects), self.correlated, self.suffix)

    def matrix(self, frame: pd.DataFrame, context: Mapping[str, Any]) -> Array:
        """Each effect's weight in each row."""
        return np.hstack([t.design.matrix(frame, context)[:, t.skip :] for t in self.terms])


def formulas_of(specs: Sequence[RandomTerms]) -> dict[str, str]:
    """The slopes' expressions as one formula, for finding their variables."""
    expressions = [expression for spec in specs for _, expression in spec.terms if expression]
    return {"re": " + ".join(expressions)} if expressions else {}


def learn_blocks(specs: Sequence[RandomTerms], variables: Variables) -> list[Block]:
    """The blocks, outermost first. One whose names are taken ends them with its group."""
    blocks: list[Block] = []
    taken: set[str] = set()
    sizes = [group_codes(variables.frame, spec.groups).max() for spec in specs]
    for spec in (specs[i] for i in np.argsort(sizes, kind="stable")):
        terms: list[Term] = []
        for part, expression in spec.terms:
            skip = int(bool(expression) and spec.correlated and any(t.part == part for t in terms))
            formula = f"~ {skip} + {expression}" if expression else "~ 1"
            design, matrix = Design.learn("re", formula, variables)
            design.check_row_by_row(variables, matrix)
            terms.append(Term(part, design, skip))
        block = Block(terms, spec.correlated, spec.groups)
        effects = block.covariance().effects
        blocks.append(
            replace(block, suffix=f"_{spec.groups[-1]}") if taken & set(effects) else block
        )
        taken.update(effects)
    return blocks


TERM_SCHEMA = Schema(Term, "part skip", design=DESIGN_SCHEMA)
BLOCK_SCHEMA = Schema(Block, "correlated groups suffix", terms=[TERM_SCHEMA])
