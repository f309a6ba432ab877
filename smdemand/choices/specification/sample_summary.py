"""Totals over the data, which remain when the data are removed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.data.panel import Tasks
from smdemand.choices.specification.structure import Specification
from smdemand.core.hypotheses import Incomparable
from smdemand.core.schema import Schema


@dataclass(frozen=True)
class SampleSummary:
    """Counts, baseline log-likelihoods, and checksums that tell one data set from another."""

    n_rows: int
    n_tasks: int
    n_people: int
    equal_shares: float
    """The log-likelihood of the choices if every alternative is equally likely."""
    marginal_answers: float
    """The log-likelihood of the indicators with no latent variable."""
    checksums: dict[str, int]

    @classmethod
    def of(cls, spec: Specification, sets: ChoiceSets, tasks: Tasks) -> SampleSummary:
        """The summary of the fitted data."""
        weights, answers = tasks.weights[tasks.first_task], 0.0
        for indicator, given in zip(spec.indicators, tasks.answers.T, strict=True):
            there = ~np.isnan(given)
            theta = indicator.start(given[there], weights[there], 0.0, np.array([0.0, 1.0]))
            answers += weights @ indicator.at(theta, given, np.zeros((len(given), 1))).loglike[:, 0]
        chosen = sets.frame.iloc[tasks.picks]
        return cls(
            n_rows=len(sets.frame),
            n_tasks=len(sets.sizes),
            n_people=len(sets.person_rows),
            equal_shares=float(-tasks.stages.weights @ np.log(tasks.stages.n_others + 1)),
            marginal_answers=float(answers),
            checksums={n: _checksum(chosen[n]) for n, v in spec.summaries.items() if v.attribute},
        )

    @property
    def null(self) -> float:
        """The log-likelihood of the choices and the indicators, with nothing to explain either."""
        return self.equal_shares + self.marginal_answers

    def difference(self, other: SampleSummary) -> Incomparable | None:
        """How the two sets of data differ, or None."""
        if (self.n_rows, self.n_tasks) != (other.n_rows, other.n_tasks):
            return Incomparable(
                f"one has {self.n_tasks:,} tasks in {self.n_rows:,} rows, "
                f"the other {other.n_tasks:,} in {other.n_rows:,}"
            )
        if not np.isclose(self.equal_shares, other.equal_shares, rtol=1e-10):
            return Incomparable("their choice sets or weights differ")
        if not np.isclose(self.marginal_answers, other.marginal_answers, rtol=1e-10):
            return Incomparable(
                "their indicators differ", "Keep the latent variable and its indicators in both."
            )
        for name in self.checksums.keys() & other.checksums.keys():
            if self.checksums[name] != other.checksums[name]:
                return Incomparable(f"their choices differ, or their values of {name!r} do")
        return None


SAMPLE_SCHEMA = Schema(
    SampleSummary, "n_rows n_tasks n_people equal_shares marginal_answers checksums"
)


def _checksum(column: pd.Series) -> int:
    """A hash of the counts of each value, which ignores row order, units and labels."""
    values = column.dropna()
    values = values if pd.api.types.is_numeric_dtype(values) else pd.factorize(values)[0]
    return int(pd.util.hash_array(np.unique(values, return_counts=True)[1]).sum())
