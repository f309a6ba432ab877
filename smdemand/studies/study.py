"""What a kind of model supplies, so that its studies can be simulated and refitted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smdemand.studies.estimands import Estimates
from smdemand.studies.hypotheses import Testable


class Study(ABC):
    """A design with a true model, and a model to analyse it by. It pickles, for workers."""

    n_people: int
    cells: int
    """The number of people in one complete round of the between-subject conditions."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Any:
        """New people's answers, in whatever form is quickest to fit."""

    @abstractmethod
    def table(self, draw: Any) -> pd.DataFrame:
        """A draw as a table."""

    @abstractmethod
    def analyse_with(self, changes: Mapping[str, Any], example: pd.DataFrame | None) -> None:
        """Settle the analysis: the true model, with these arguments of it or of `fit` changed.

        `example` is one edited table, if the studies are edited. Otherwise all have the same rows.
        """

    @abstractmethod
    def fit(self, draw: Any) -> Any:
        """The analysis of a draw."""

    @abstractmethod
    def fit_table(self, table: pd.DataFrame) -> Any:
        """The analysis of an edited table."""

    @abstractmethod
    def testable(self) -> Testable:
        """What can be tested in the analysis."""

    @abstractmethod
    def true_values(self, example: Estimates | None) -> pd.Series:
        """The true value of each parameter that means the same in these estimates, or else in the
        analysis."""

    @abstractmethod
    def least_people(self) -> int:
        """The fewest people that the analysis can be tried on."""

    def share_negative(self, draw: Any) -> float:
        """The share of a draw's answers that fell below zero, and were recorded as zero."""
        return 0.0
