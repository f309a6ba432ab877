"""Simulate a study and fit it, many times over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from smdemand.numerics import parallel
from smdemand.studies.hypotheses import Testable
from smdemand.studies.study import Study

type Fit = Mapping[str, Any] | Callable[[pd.DataFrame], Any] | None
type Edit = Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame] | None


@dataclass(frozen=True)
class Outcome:
    """What one simulated study gave."""

    value: Any = None
    failure: str | None = None
    at_limit: bool = False
    share_negative: float = 0.0


class Refitter:
    """One design's studies, each analysed as `fit` says. It pickles, for workers."""

    def __init__(self, study: Study, fit: Fit, edit: Edit) -> None:
        if not (fit is None or callable(fit) or isinstance(fit, Mapping)):
            raise TypeError(
                f"fit must be a dict of arguments of the model, or a function of the data, "
                f"not {fit!r:.60}."
            )
        if not (edit is None or callable(edit)):
            raise TypeError(f"edit must be a function of (data, rng), not {edit!r:.60}.")
        self.study, self.edit = study, edit
        self.function = fit if callable(fit) else None
        if not callable(fit):
            rng = np.random.default_rng(0)
            study.analyse_with(
                fit or {}, None if edit is None else self._table(study.draw(rng), rng)
            )

    def run(
        self,
        extract: Callable[[Any], Any],
        nrep: int,
        *,
        seed: int | None,
        n_jobs: int | None,
        progress: bool,
        label: str,
    ) -> list[Outcome]:
        """`extract` of each study's fit. A study that fails says why."""
        job = partial(self._one, extract)
        outcomes = parallel.replicate(
            job, nrep, seed=seed, n_jobs=n_jobs, progress=progress, label=label
        )
        if all(outcome.failure for outcome in outcomes):
            raise ValueError(
                f"None of the {nrep:,} simulated studies could be fitted. "
                f"{failures(outcomes).index[0]}"
            )
        return outcomes

    def testable(self) -> Testable | None:
        """What can be tested in the fitted model; None if a function does the fitting."""
        return None if self.function else self.study.testable()

    def _one(self, extract: Callable[[Any], Any], rng: np.random.Generator) -> Outcome:
        try:
            draw = self.study.draw(rng)
            fitted = self._fit(draw, rng)
            if not getattr(fitted, "converged", True):
                return Outcome(failure="The fit did not converge.")
            value = extract(fitted)
        except (ValueError, ArithmeticError) as error:
            return Outcome(failure=str(error) or type(error).__name__)
        at_limit = getattr(fitted, "at_limit", False)
        return Outcome(value, None, at_limit, self.study.share_negative(draw))

    def _fit(self, draw: Any, rng: np.random.Generator) -> Any:
        if self.function is None and self.edit is None:
            return self.study.fit(draw)
        return (self.function or self.study.fit_table)(self._table(draw, rng))

    def _table(self, draw: Any, rng: np.random.Generator) -> pd.DataFrame:
        table = self.study.table(draw)
        table = table if self.edit is None else self.edit(table, rng)
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"edit must return the DataFrame, not {table!r:.60}.")
        return table


def failures(outcomes: list[Outcome]) -> pd.Series:
    """How many studies failed for each reason, the commonest first."""
    reasons = pd.Series([outcome.failure for outcome in outcomes], dtype=object, name="reason")
    return reasons.value_counts()


def notes(outcomes: list[Outcome]) -> list[str]:
    """What a reader of the results should know of how the studies went."""
    done = [outcome for outcome in outcomes if outcome.failure is None]
    lines = [f"{count:,} failed: {reason}" for reason, count in failures(outcomes)[:3].items()]
    if at_limit := np.mean([outcome.at_limit for outcome in done]):
        lines.append(f"{at_limit:.1%} of fits are at a limit: k infinite, or a sharp breakpoint.")
    if negative := np.mean([outcome.share_negative for outcome in done]):
        lines.append(
            f"{negative:.1%} of answers were drawn below zero and recorded as 0, which the "
            "simulating model's likelihood does not allow for."
        )
    return lines
